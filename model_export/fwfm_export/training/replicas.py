"""Under torchrun each process trains a replica of the model on its own rows. Every so often they are merged.

Where the replicas have each seen a feature only a few times, their changes to it add up, as they would have
in one process. Where each has seen it so often that it has settled, the changes are averaged. In between,
a replica has gone 1 − e^−a of the way to where its rows lead, and all rows together would have led 1 − e^−Σa
of it. Here a is the step size times the curvature of the loss, which the squared gradients estimate.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fwfm_export import processes
from fwfm_export.training.adagrad import PENALTY, SQUARES
from fwfm_export.training.feed import Feed
from fwfm_export.training.step import Learner

READ_PER_MERGED = (
    10  # weights that the steps read for each one that a merge sends, so that merges cost little
)
FEWEST_STEPS = 4  # between merges


class Learnt(NamedTuple):
    """Views of some weights [rows, width], and of what Adagrad keeps for each row [rows, 1].

    `penalty` is the L2 of one use of a row, and `l2` that of an epoch.
    """

    weights: Tensor
    squares: Tensor
    penalty: Tensor | float
    l2: float


class Replicas:
    """This process's learner, with the weights on which all last agreed."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        learnt = self._learnt()
        self._agreed = [torch.cat([each.weights, each.squares], 1) for each in learnt]
        # For each row: the changes to its weights and squares, then a, and 1 − e^−a.
        shapes = [(len(each), each.shape[1] + 2) for each in self._agreed]
        self._message = torch.empty(sum(rows * width for rows, width in shapes))
        pieces = torch.split(self._message, [rows * width for rows, width in shapes])
        self._reports = [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]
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
        dense = self._learner.dense
        learnt = [
            Learnt(each.table, each.state[:, SQUARES, None], each.state[:, PENALTY, None], each.l2)
            for each in self._learner.tables.values()
        ]
        for weights, squares in zip(dense.weights, dense.squares, strict=True):
            learnt.append(Learnt(weights.data.view(-1, 1), squares.view(-1, 1), 0.0, dense.l2))
        return learnt

    def _merge(self, share: float) -> None:
        """`share` is what this process has learnt since the last merge, of all processes' rows."""
        learnt = self._learnt()
        rate = self._learner.rate
        for own, agreed, report in zip(learnt, self._agreed, self._reports, strict=True):
            width = own.weights.shape[1]
            changes, gained, pull, way = report.split_with_sizes([width, 1, 1, 1], 1)
            torch.sub(own.weights, agreed[:, :width], out=changes)
            torch.sub(own.squares, agreed[:, width:], out=gained)
            penalty = torch.as_tensor(own.penalty).clamp(min=own.l2 * share)
            pull.copy_(rate * own.squares.rsqrt() * (gained + penalty) * (gained > 0))
            way.copy_(-torch.expm1(-pull))

        processes.add_up(self._message)

        for own, agreed, report in zip(learnt, self._agreed, self._reports, strict=True):
            width = own.weights.shape[1]
            changes, gained, pull, way = report.split_with_sizes([width, 1, 1, 1], 1)
            agreed[:, :width].addcmul_(changes, torch.where(way > 0, -torch.expm1(-pull) / way, 1))
            agreed[:, width:] += gained
            own.weights.copy_(agreed[:, :width])
            own.squares.copy_(agreed[:, width:])
