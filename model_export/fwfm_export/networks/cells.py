"""`Encoded` rows as tensors, and the pooling of their lists."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fwfm.encoding.encoded import Encoded


@dataclass(frozen=True)
class Cells:
    """Which rows of a table b candidates use, field-major as networks take them.

    ids         [n, b]; with lists [n·b + e], where the e members of the tails follow
    weights     [n, b], or None if all are 1
    tail_cells  [e], where each of those members belongs among the n·b cells; None without lists
    """

    ids: Tensor
    weights: Tensor | None = None
    tail_cells: Tensor | None = None

    @classmethod
    def of(cls, encoded: Encoded, device: str | torch.device = "cpu") -> Self:
        """`encoded` must have every field, and so no context."""

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=True)

        weights = None if encoded.weights is None else tensor(encoded.weights.T)
        if encoded.tails is None:
            return cls(tensor(encoded.ids.T), weights)
        b, n = encoded.ids.shape
        cells = np.arange(n * b).reshape(n, b).T.repeat(encoded.tails.lengths.ravel())
        return cls(tensor(np.concatenate([encoded.ids.T.ravel(), encoded.tails.ids])), weights, tensor(cells))

    def pool(self, rows: Tensor) -> Tensor:
        """One vector for each cell, [n, b, width], from a table's rows at `ids`."""
        if self.weights is None:
            return rows
        if self.tail_cells is not None:
            heads, tails = torch.split(rows, [self.weights.numel(), len(self.tail_cells)])
            rows = heads.index_add(0, self.tail_cells, tails).view(*self.weights.shape, -1)
        return rows * self.weights[:, :, None]
