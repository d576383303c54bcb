"""One pass over new rows that moves each weight as far as they outweigh the evidence behind it.

It is a Kalman filter. The precision of a feature's weights is taken to be its field's prior precision plus
its evidence times its field's curvature. One number for each feature is so all that must be remembered.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.examples import Examples
from fwfm_export.networks.base import Network
from fwfm_export.networks.cells import Cells
from fwfm_export.training.checkpoint import Checkpoint
from fwfm_export.training.loss import Figures, Loss
from fwfm_export.training.step import DENSE_L2

SAMPLED_ROWS, SAMPLE_BATCHES = 4096, 16
LEAST_OWN_EFFECT = 0.15  # the deviation in the logit that a new feature is allowed, even in an idle field
RIDGE = 1e-6  # bounds the weights that such an effect may take
LEAST_STEPS = 32
SMALLEST_BATCH, LARGEST_BATCH = 16, 2048
BLOCK_ROWS = 1 << 20
CLICKS_AT_ONCE = 4  # a row that counts more is learnt in several steps


@dataclass(frozen=True)
class Geometry:
    """How the loss curves, for each unit of evidence, in n fields of W weights a feature.

    bases       [n, W, W]  a feature's weights are its coordinates times these, which all have prior variance 1
    curvatures  [n, W]     along each coordinate
    dense                  for each of the network's dense weights: summed, over `evidence`
    own_variances [n]      the prior variance of a feature's own effect on the logit
    """

    bases: Tensor
    curvatures: Tensor
    own_variances: Figures
    dense: list[Tensor]
    evidence: float


def dense_weights(network: Network) -> list[Tensor]:
    return [each for each in network.parameters() if each.requires_grad and each is not network.bias]


def _logits(network: Network, cells: Cells, changes: Tensor) -> Tensor:
    """With `changes` [n, b, W] added to the cells' weights."""
    rows = network.pooled(cells)
    parts = changes.split([each.shape[2] for each in rows.values()], 2)  # type: ignore[no-untyped-call]
    return network.logits({name: each + part for (name, each), part in zip(rows.items(), parts, strict=True)})


def measure_geometry(checkpoint: Checkpoint, stored: StoredExamples, loss: Loss) -> Geometry:
    """Gradients of logits that are signed at random and weighted by √curvature square to the curvature."""
    network = checkpoint.network
    n, width = checkpoint.variances.shape
    dense = dense_weights(network)
    squares = [torch.zeros_like(each) for each in dense]
    moments = torch.zeros(n, width, width, dtype=torch.float64)
    means = torch.zeros(n, width, 1, dtype=torch.float64)
    evidence = 1e-30
    random = np.random.default_rng(0)
    sample = stored.sample(SAMPLED_ROWS)
    for batch in sample.split(math.ceil(len(sample) / SAMPLE_BATCHES)):
        changes = torch.zeros(n, len(batch), width, requires_grad=True)
        logits = _logits(network, Cells.of(batch.encoded), changes)
        _, curvature = loss.derivatives(logits.detach().double().numpy(), batch.outcomes)
        probe = torch.from_numpy(np.sqrt(curvature) * random.choice([-1, 1], len(batch)))
        slopes, *gradients = torch.autograd.grad(logits, [changes, *dense], probe.float())
        moments += slopes.double().mT @ slopes.double()
        means += slopes.double().mT @ probe[:, None]
        for square, gradient in zip(squares, gradients, strict=True):
            square += gradient.square()
        evidence += curvature.sum()
    moments /= evidence
    means /= evidence

    own_effects = torch.linalg.solve(moments + RIDGE * torch.eye(width), means)  # add 1 to every logit
    priors = (
        torch.from_numpy(checkpoint.variances).diag_embed()
        + LEAST_OWN_EFFECT**2 * own_effects @ own_effects.mT
    )
    roots = torch.linalg.cholesky(priors + RIDGE * torch.eye(width))
    curvatures, axes = torch.linalg.eigh(roots.mT @ moments @ roots)
    own_variances = (means.mT @ priors @ means).flatten().numpy().clip(min=RIDGE)
    return Geometry(
        (roots @ axes).mT.float(), curvatures.clamp(min=0).float(), own_variances, squares, evidence
    )


class Filter:
    """Changes a checkpoint's weights and evidence in place, but not its bias."""

    def __init__(self, checkpoint: Checkpoint, geometry: Geometry, loss: Loss, firmness: Figures) -> None:
        """`firmness` [m] is the share of each feature's precision, prior included, that still holds."""
        self._checkpoint = checkpoint
        self._geometry = geometry
        self._loss = loss
        self._ends = torch.tensor(checkpoint.vocabulary.sizes).cumsum(0)
        self._total_evidence = total_evidence(checkpoint)
        self._firmness = torch.from_numpy(firmness).float()
        self._evidence = torch.from_numpy(checkpoint.evidence * firmness)
        self._coordinates = torch.zeros(checkpoint.vocabulary.size, checkpoint.variances.shape[1])
        self._dense = dense_weights(checkpoint.network)
        self._dense_squares = [each.clone() for each in geometry.dense]
        self._squared_evidence = geometry.evidence

    def learn(self, stored: StoredExamples, shift: float, evidence_per_row: float) -> None:
        """`shift` is added to every logit, so that the features are not blamed for the level."""
        # All fields step at once, so a batch must be small beside what the model knows.
        safe_size = self._total_evidence / evidence_per_row / (2 * self._checkpoint.network.fields)
        for batch in _batches(stored, safe_size, self._checkpoint.options.seed):
            self._step(batch, shift)
        self._fold()

    def _step(self, batch: Examples, shift: float) -> None:
        cells = Cells.of(batch.encoded)
        touched, uses = torch.unique(cells.ids, return_inverse=True)
        coordinates = self._coordinates[touched].requires_grad_()
        changes = cells.pool(torch.nn.functional.embedding(uses, coordinates)) @ self._geometry.bases
        logits = _logits(self._checkpoint.network, cells, changes)
        surplus, curvature = self._loss.derivatives(logits.detach().double().numpy() + shift, batch.outcomes)
        pull, *dense_pulls = torch.autograd.grad(
            logits, [coordinates, *self._dense], torch.from_numpy(surplus).float()
        )

        self._evidence[touched] += torch.bincount(uses.flatten(), by_use(cells, curvature, 2))
        curvatures = self._geometry.curvatures[torch.bucketize(touched, self._ends, right=True)]
        step = pull / (self._firmness[touched, None] + self._evidence[touched, None].float() * curvatures)
        reach = (curvatures * step.square()).sum(1, keepdim=True).sqrt()  # in the logit
        self._coordinates[touched] += step / reach.clamp(min=1)  # Newton overshoots from afar

        self._total_evidence += curvature.sum()
        self._squared_evidence += curvature.sum()
        prior = DENSE_L2 * (self._checkpoint.options.l2 or 1)
        for weights, each, squares in zip(self._dense, dense_pulls, self._dense_squares, strict=True):
            squares += each.square()
            weights.data += each / (prior + squares * (self._total_evidence / self._squared_evidence))

    def _fold(self) -> None:
        checkpoint = self._checkpoint
        by_field = self._coordinates.split(checkpoint.vocabulary.sizes)  # type: ignore[no-untyped-call]
        changes = torch.cat(
            [each @ basis for each, basis in zip(by_field, self._geometry.bases, strict=True)]
        )
        tables = checkpoint.network.tables.values()
        for table, change in zip(tables, changes.split([each.shape[1] for each in tables], 1), strict=True):  # type: ignore[no-untyped-call]
            table += change
        checkpoint.evidence = self._evidence.numpy()


def total_evidence(checkpoint: Checkpoint) -> float:
    """Of all rows: a field has it all, unless it is a list or has forgotten some."""
    return float(np.add.reduceat(checkpoint.evidence, checkpoint.vocabulary.offsets).max())


def by_use(cells: Cells, amounts: Figures, power: int) -> Tensor:
    """For each of `cells.ids`, flattened: its row's amount, times its weight in its cell to `power`."""
    by_cell = torch.from_numpy(amounts)
    if cells.weights is None:
        return by_cell.repeat(len(cells.ids))
    by_cell = (by_cell * cells.weights**power).flatten()
    return by_cell if cells.tail_cells is None else torch.cat([by_cell, by_cell[cells.tail_cells]])


def _batches(stored: StoredExamples, safe_size: float, seed: int) -> Iterator[Examples]:
    random = np.random.default_rng(seed)
    for block in stored.batches(BLOCK_ROWS, random):
        pieces = np.ceil(block.outcomes.logged_clicks / CLICKS_AT_ONCE).clip(1, LEAST_STEPS).astype(np.int64)
        if pieces.max() > 1:
            divided = Examples(block.encoded, block.outcomes.scaled(1 / pieces))
            block = divided.take(random.permutation(np.arange(len(block)).repeat(pieces)))
        size = min(len(block) / LEAST_STEPS, safe_size)
        yield from block.split(int(np.clip(size, SMALLEST_BATCH, LARGEST_BATCH)))
