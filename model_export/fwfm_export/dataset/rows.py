"""Encoded rows on disk."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fwfm_export.dataset.scratch import Scratch

BLOCK_VALUES = 1 << 22

Ids = NDArray[np.int32]  # [fields, rows]
Labels = NDArray[np.uint8]


class EncodedRows:
    """Ids field by field, as networks take them. The rows are stored in random order."""

    def __init__(self, scratch: Scratch, labels: Labels, sampled_at: float) -> None:
        self._scratch = scratch
        self._starts: list[int] = []
        self.labels = labels
        self.sampled_at = sampled_at  # the share of all non-clicks that these rows hold

    def __len__(self) -> int:
        return len(self.labels)

    def weights(self) -> NDArray[np.float64]:
        """How many impressions each row stands for."""
        return np.where(self.labels, 1, 1 / self.sampled_at)

    def add_field(self, ids: NDArray[np.int32]) -> None:
        self._starts.append(self._scratch.append(ids.data).start)

    def batches(self, size: int, random: np.random.Generator | None = None) -> Iterator[tuple[Ids, Labels]]:
        """Every row once. `random` shuffles large blocks, and the rows within each."""
        block = size * max(BLOCK_VALUES // (size * len(self._starts)), 1)
        firsts = np.arange(0, len(self), block)
        for first in (random.permutation(firsts) if random else firsts).tolist():
            rows = min(block, len(self) - first)
            order = random.permutation(rows) if random else slice(None)
            ids, labels = (
                np.empty((len(self._starts), rows), np.int32),
                self.labels[first : first + rows][order],
            )
            for field, start in enumerate(self._starts):
                ids[field] = np.frombuffer(self._scratch.read(start + 4 * first, 4 * rows), np.int32)[order]
            for at in range(0, rows, size):
                yield ids[:, at : at + size].copy(), labels[at : at + size]
