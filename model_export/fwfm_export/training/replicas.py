"""Under torchrun each process trains a replica of the model on its own rows. Every so often they are merged.

Where the replicas have each seen a feature only a few times, their changes to it add up, as they would have
in one process. Where each has seen it so often that it has settled, the changes are averaged. In between,
a replica has gone 1 − e^−a of the way to where its rows lead, and all rows together would have led 1 − e^−Σa
of it. The pull a is the step size times the curvature of the loss, which the squared gradients estimate.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from fwfm.compiled import kernel
from fwfm.encoding.encoded import Floats
from fwfm_export import processes
from fwfm_export.training.adagrad import PENALTY, SQUARES
from fwfm_export.training.feed import Feed
from fwfm_export.training.step import Learner

READ_PER_MERGED = 10  # weights that the steps read for each that a merge sends, so that merges cost little
FEWEST_STEPS = 4  # between merges
LEAST_CAUTION = 0.02
GAINED, PULL, WAY = -3, -2, -1  # the columns of a report that follow a row's changes


class Learnt(NamedTuple):
    """Views of some weights [rows, width], and of each row's squared gradients and its L2 for one use.

    `l2` is a row's for a whole epoch.
    """

    weights: Floats
    squares: Floats
    penalties: Floats
    l2: float


class Replicas:
    """This process's learner, with the weights and squares on which all last agreed."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        learnt = self._learnt()
        self._agreed = [np.column_stack([each.weights, each.squares]) for each in learnt]
        sizes = [each.weights.size + len(each.weights) * -GAINED for each in learnt]
        self._message = np.empty(sum(sizes), np.float32)
        pieces = np.split(self._message, np.cumsum(sizes[:-1]))
        self._reports = [
            piece.reshape(len(each.weights), each.weights.shape[1] - GAINED)
            for piece, each in zip(pieces, learnt, strict=True)
        ]
        per_step = learner.batch_size * learner.network.values_per_row()
        self._most_steps = READ_PER_MERGED * len(self._message) / per_step

    def learn(self, feed: Feed, steps: int) -> float:
        """As `Learner.learn`, ending with a merge. Those are frequent at first, while weights change fast."""
        learner = self._learner
        loss = 0.0
        while steps:
            interval = max(min(self._most_steps, learner.steps / 2), FEWEST_STEPS)
            taken = math.ceil(steps / math.ceil(steps / interval))
            loss += learner.learn(feed.spans(taken))
            self._merge(taken * learner.batch_size / learner.all_rows)
            steps -= taken
        return loss

    def _learnt(self) -> list[Learnt]:
        learnt = []
        for table in self._learner.tables.values():
            state = table.state.numpy()
            learnt.append(Learnt(table.table.numpy(), state[:, SQUARES], state[:, PENALTY], table.l2))
        dense = self._learner.dense
        for weights, squares in zip(dense.weights, dense.squares, strict=True):
            column = weights.detach().view(-1, 1).numpy()
            learnt.append(
                Learnt(column, squares.view(-1).numpy(), np.zeros(len(column), np.float32), dense.l2)
            )
        return learnt

    def _merge(self, share: float) -> None:
        """`share` is what this process has learnt since the last merge, of all processes' rows."""
        parts = list(zip(self._learnt(), self._agreed, self._reports, strict=True))
        # Averaging slows the directions in which the loss is flat. Summing overshoots in the others, by more
        # with more replicas, but with two never so far as to diverge.
        caution = max(1 - 2 / processes.count(), LEAST_CAUTION)
        for own, agreed, report in parts:
            _report(own, agreed, report, self._learner.rate, share, caution)
        processes.add_up(torch.from_numpy(self._message))
        for own, agreed, report in parts:
            _agree(own, agreed, report)


@kernel
def _report(own: Learnt, agreed: Floats, report: Floats, rate: float, share: float, caution: float) -> None:
    rows, width = own.weights.shape
    for row in range(rows):
        for k in range(width):
            report[row, k] = own.weights[row, k] - agreed[row, k]
        gained = own.squares[row] - agreed[row, width]
        pull = 0.0
        if gained > 0:
            penalty = max(own.penalties[row], own.l2 * share)
            pull = rate * (caution * gained + penalty) / math.sqrt(own.squares[row])
        report[row, GAINED] = gained
        report[row, PULL] = pull
        report[row, WAY] = -math.expm1(-pull)


@kernel
def _agree(own: Learnt, agreed: Floats, reports: Floats) -> None:
    """`reports` is the sum of every process's."""
    rows, width = own.weights.shape
    for row in range(rows):
        factor = 1.0
        if reports[row, WAY] > 0:
            factor = -math.expm1(-reports[row, PULL]) / reports[row, WAY]
        for k in range(width):
            agreed[row, k] += factor * reports[row, k]
            own.weights[row, k] = agreed[row, k]
        agreed[row, width] += reports[row, GAINED]
        own.squares[row] = agreed[row, width]
