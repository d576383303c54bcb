"""Adagrad for tables of which a batch touches few rows.

The loss is the sum over all training rows plus l2/2 · |row|² for each row of the table, so a rare
feature is held near zero and a common one is free. Each use of a row bears an equal part of its penalty.

A row's summed squared gradients also say how well the data pin it down. Training reads each row with
noise to match, so that the model cannot lean on what it hardly knows, epoch after epoch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fwfm.compiled import kernel
from fwfm.compiled.intrinsics import prefetch

NOISE = 0.45  # of a row's standard error
NOISE_ROWS = 4093  # a prime, so that no two fields of a candidate get the same draw
FIRST_SQUARES = 1.0  # keeps the first steps small where gradients are
COMMON = 50  # uses in an epoch
SQUARES, PENALTY, LOOSE_PENALTY, SLOT = range(4)  # the columns of a table's state
AHEAD = 16  # rows fetched from memory before they are needed

Floats = NDArray[np.float32]


class DenseAdagrad:
    """For the few weights that every row uses. The bias bears no penalty."""

    def __init__(self, bias: Tensor, others: Sequence[Tensor], l2: float) -> None:
        self.weights = [*others, bias]
        self.l2 = l2
        self._penalties = [l2] * len(others) + [0.0]
        self.squares = [torch.full_like(each, FIRST_SQUARES) for each in self.weights]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float, share: float) -> None:
        """`share` is the batch's of all rows, and so of the penalty."""
        for weights, gradient, penalty, squares in zip(
            self.weights, gradients, self._penalties, self.squares, strict=True
        ):
            gradient = gradient.add(weights, alpha=penalty * share)
            weights.addcdiv_(gradient, squares.addcmul_(gradient, gradient).sqrt(), value=-rate)


class RowAdagrad:
    """In torch, for any device. Nothing here makes the host wait for it."""

    def __init__(self, table: Tensor, counts: Tensor, l2: float, random: np.random.Generator) -> None:
        """`counts` is how often an epoch uses each row."""
        self.table = table
        self.l2 = l2
        self.state = table.new_empty(len(table), 4)
        self.state[:, SQUARES] = FIRST_SQUARES
        self.state[:, PENALTY] = l2 / counts.clamp(min=1)
        self.state[:, LOOSE_PENALTY] = self.state[:, PENALTY] * (COMMON / counts).clamp(max=1)
        self.state[:, SLOT] = -1
        draws = NOISE * random.standard_normal((NOISE_ROWS, table.shape[1]), np.float32)
        self.draws = torch.from_numpy(draws - draws.mean(0)).to(table.device)
        self._sums: Tensor | None = None

    def read(self, at: Tensor, first_draw: int, per_epoch: float) -> Tensor:
        """The rows `at`, with noise."""
        return self._read(at.flatten(), first_draw, self.l2, per_epoch).view(*at.shape, -1)

    def step(self, at: Tensor, gradients: Tensor, rate: float, penalty_column: int) -> None:
        gradients = gradients.reshape(-1, self.table.shape[1]).contiguous()
        self._step(at.flatten(), gradients, rate, penalty_column)

    def _read(self, at: Tensor, first: int, prior: float, per_epoch: float) -> Tensor:
        draws = self.draws[torch.arange(first, first + len(at), device=at.device) % NOISE_ROWS]
        return self.table[at] + draws * (prior + per_epoch * self.state[at, SQUARES, None]).rsqrt()

    def _step(self, at: Tensor, gradients: Tensor, rate: float, penalty_column: int) -> None:
        self._sums = torch.zeros_like(self.table) if self._sums is None else self._sums
        rows = self.table[at]
        state = self.state[at]
        self._sums.index_put_((at,), gradients + state[:, penalty_column, None] * rows, accumulate=True)
        summed = self._sums[at]  # alike for all uses of a row, so it does not matter whose write lands
        self._sums.index_fill_(0, at.long(), 0)
        self.state[at, SQUARES] = squares = state[:, SQUARES] + summed.square().mean(1)
        self.table[at] = rows - rate * squares.rsqrt()[:, None] * summed


class CompiledRowAdagrad(RowAdagrad):
    """The same arithmetic on the CPU, without the intermediate arrays: for the models with no quick step."""

    def _read(self, at: Tensor, first: int, prior: float, per_epoch: float) -> Tensor:
        rows = self.table.new_empty(len(at), self.table.shape[1])
        table = self.table.numpy()
        state = self.state.numpy()
        _read(table, state, at.long().numpy(), self.draws.numpy(), rows.numpy(), first, prior, per_epoch)
        return rows

    def _step(self, at: Tensor, gradients: Tensor, rate: float, penalty_column: int) -> None:
        _step(
            self.table.numpy(), self.state.numpy(), at.long().numpy(), gradients.numpy(), rate, penalty_column
        )


@kernel
def _read(
    table: Floats,
    state: Floats,
    at: Any,
    draws: Floats,
    rows: Floats,
    draw: int,
    prior: float,
    per_epoch: float,
) -> None:
    width = table.shape[1]
    for use in range(len(at)):
        coming = at[min(use + AHEAD, len(at) - 1)]
        prefetch(np.int64(table.ctypes.data) + 4 * width * coming)
        prefetch(np.int64(table.ctypes.data) + 4 * width * (coming + 1) - 1)
        prefetch(np.int64(state.ctypes.data) + state.strides[0] * coming)
        row = np.uint64(at[use])
        error = np.float32(1) / np.sqrt(np.float32(prior) + np.float32(per_epoch) * state[row, SQUARES])
        for k in range(width):
            rows[use, k] = table[row, k] + error * draws[np.uint64(draw), k]
        draw = draw + 1 if draw + 1 < NOISE_ROWS else 0


@kernel
def _step(table: Floats, state: Floats, at: Any, gradients: Floats, rate: float, penalty_column: int) -> None:
    """Sums each row's gradients into those of its first use."""
    width = table.shape[1]
    slots = state.view(np.int32)
    firsts = np.empty(len(at), np.uint64)
    uses = np.empty(len(at), np.float32)
    touched = 0
    for use in range(len(at)):
        row = np.uint64(at[use])
        slot = slots[row, SLOT]
        if slot < 0:
            slots[row, SLOT], firsts[touched], uses[use] = use, use, 1
            touched += 1
        else:
            uses[np.uint64(slot)] += 1
            for k in range(width):
                gradients[np.uint64(slot), k] += gradients[use, k]
    for first in firsts[:touched]:
        row = np.uint64(at[first])
        penalty = uses[first] * state[row, penalty_column]
        squares = np.float32(0)
        for k in range(width):
            gradients[first, k] += penalty * table[row, k]
            squares += gradients[first, k] * gradients[first, k]
        state[row, SQUARES] += squares / np.float32(width)
        slots[row, SLOT] = -1
        size = np.float32(rate) / np.sqrt(state[row, SQUARES])
        for k in range(width):
            table[row, k] -= size * gradients[first, k]
