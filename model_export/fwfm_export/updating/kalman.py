"""One pass over new rows that moves each weight as far as they outweigh the evidence behind it.

It is a Kalman filter. The precision of a feature's weights is taken to be its field's prior precision plus
its evidence times its field's curvature. One number for each feature is so all that must be remembered.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.examples import Examples
from fwfm_export.networks.base import Network, gradients_of
from fwfm_export.networks.cells import Cells
from fwfm_export.progress import progress
from fwfm_export.training.checkpoint import Checkpoint
from fwfm_export.training.loss import Figures, Loss

SAMPLED_ROWS, SAMPLE_BATCHES = 4096, 16
DOUBT = 0.3  # of a weight's deviation, in a direction that the rows say little about
RIDGE = 1e-5  # bounds the weights that an own effect may take in an idle field
SHORT_VECTOR = 0.1  # bounds them likewise in FeLV
LEAST_STEPS = 32
SMALLEST_BATCH, LARGEST_BATCH = 16, 2048
LONGEST_STEP = 1.0  # of one feature, in the logit; Newton overshoots from afar
STEP_SHARES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 0)
BLOCK_ROWS = 1 << 20
CLICKS_AT_ONCE = 4  # a row that counts more is learnt in several steps


@dataclass(frozen=True)
class Geometry:
    """How the loss curves, for each unit of evidence, in n fields of W weights a feature.

    bases       [n, W, W]  turn a feature's coordinates, of prior variance 1, into its weights
    curvatures  [n, W]     along each coordinate
    dense                  for each of the network's dense weights: summed, over `evidence`
    own_effects [n, W]     the change to a feature's weights that best adds 1 to all its logits
    own_variances [n]      the prior variance of a feature's own effect on the logit
    """

    bases: Tensor
    curvatures: Tensor
    own_effects: Tensor
    own_variances: Figures
    dense: list[Tensor]
    evidence: float


def dense_weights(network: Network) -> list[Tensor]:
    return [each for each in network.parameters() if each.requires_grad and each is not network.bias]


def _logits(network: Network, cells: Cells, changes: Tensor) -> Tensor:
    """With `changes` [n, b, W] added to the cells' weights."""
    rows = network.pooled(cells)
    parts = torch.split(changes, [each.shape[2] for each in rows.values()], 2)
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
        changes = _doubts(checkpoint, batch, random).requires_grad_()
        logits = _logits(network, Cells.of(batch.encoded), changes)
        _, curvature = loss.derivatives(logits.detach().double().numpy(), batch.outcomes)
        probe = torch.from_numpy(np.sqrt(curvature) * random.choice([-1, 1], len(batch)))
        slopes, *gradients = gradients_of(logits, probe, [changes, *dense])
        moments += slopes.double().mT @ slopes.double()
        means += slopes.double().mT @ probe[:, None]
        for square, gradient in zip(squares, gradients, strict=True):
            square += gradient.square()
        evidence += curvature.sum()
    moments /= evidence
    means /= evidence

    own_effects = torch.linalg.solve(moments + RIDGE * torch.eye(width), means)
    variances = torch.from_numpy(checkpoint.variances)
    deviations = variances.sqrt().diag_embed()
    curvatures, axes = torch.linalg.eigh(deviations @ moments @ deviations)
    return Geometry(
        bases=(deviations @ axes).mT.float(),
        curvatures=curvatures.clamp(min=0).float(),
        own_effects=own_effects.flatten(1).float(),
        own_variances=(variances * means.flatten(1).square()).sum(1).numpy().clip(min=RIDGE),
        dense=squares,
        evidence=evidence,
    )


def _doubts(checkpoint: Checkpoint, batch: Examples, random: np.random.Generator) -> Tensor:
    """Noise [n, b, W] for the cells' weights, so that the curvature allows for partners that may move too.

    Without it, two fields could feed each other's growth in a direction that neither uses yet.
    """
    evidence = checkpoint.evidence[batch.encoded.ids.T, None]
    variances = checkpoint.variances[:, None]
    deviations = DOUBT * np.sqrt(variances / (1 + variances * np.sqrt(evidence)))
    noise = torch.from_numpy(deviations * random.standard_normal(deviations.shape, np.float32)).float()
    if batch.encoded.weights is not None:
        noise *= torch.tensor(batch.encoded.weights.T).sqrt()[:, :, None]
    return noise


class Filter:
    """Changes a checkpoint's weights and evidence in place, but not its bias."""

    def __init__(self, checkpoint: Checkpoint, geometry: Geometry, loss: Loss) -> None:
        self._checkpoint = checkpoint
        self._geometry = geometry
        self._loss = loss
        self._ends = torch.tensor(checkpoint.vocabulary.sizes).cumsum(0)
        self._evidence = torch.from_numpy(checkpoint.evidence)
        self._coordinates = torch.zeros(checkpoint.vocabulary.size, checkpoint.variances.shape[1])
        self._dense = dense_weights(checkpoint.network)
        self._dense_squares = [each.clone() for each in geometry.dense]
        self._squared_evidence = geometry.evidence
        # Each field has all the evidence, unless it is a list or has forgotten some.
        self._total_evidence = np.add.reduceat(checkpoint.evidence, checkpoint.vocabulary.offsets).max()

    def learn(self, stored: StoredExamples, shift: float) -> None:
        """`shift` is added to every logit, so that the features are not blamed for the level."""
        with progress("learning") as shown:
            for batch in shown.through(_batches(stored, self._checkpoint.options.seed), len(stored), len):
                self._step(batch, shift)
        by_field = torch.split(self._coordinates, list(self._checkpoint.vocabulary.sizes))
        changes = [each @ basis for each, basis in zip(by_field, self._geometry.bases, strict=True)]
        _add_to_tables(self._checkpoint.network, torch.cat(changes))

    def _step(self, batch: Examples, shift: float) -> None:
        cells = Cells.of(batch.encoded)
        touched, uses = torch.unique(cells.ids, return_inverse=True)
        coordinates = self._coordinates[touched].requires_grad_()
        weights = [coordinates, *self._dense]

        def score() -> Tensor:
            changes = cells.pool(torch.nn.functional.embedding(uses, coordinates)) @ self._geometry.bases
            return _logits(self._checkpoint.network, cells, changes).double() + shift

        logits = score()
        surplus, curvature = self._loss.derivatives(logits.detach().numpy(), batch.outcomes)
        # What the whole batch shares is the level's. Else it would pile up in a feature such as the weekday,
        # and the other weekdays would be wrong by that much when they return.
        levels_part = curvature * (surplus.sum() / (curvature.sum() + 1e-12))
        pulls = gradients_of(logits, torch.from_numpy(surplus - levels_part), weights)

        def cost(logits: Tensor) -> float:
            figures = logits.detach().numpy()
            return self._loss.total(figures, batch.outcomes) + float(levels_part @ figures)

        curvatures = self._geometry.curvatures[torch.bucketize(touched, self._ends, right=True)]
        earlier = 1 + self._evidence[touched, None].float() * curvatures
        gained = torch.bincount(uses.flatten(), by_use(cells, curvature, 2))
        self._evidence[touched] += gained
        step = pulls[0] / (earlier + gained[:, None].float() * curvatures)
        lengths = (curvatures * step.square()).sum(1, keepdim=True).sqrt()
        step /= lengths.clamp(min=LONGEST_STEP) / LONGEST_STEP
        steps = [step, *self._dense_steps(pulls[1:], curvature.sum())]

        # All fields step at once, and may overshoot together: then half the step is taken back, and so on.
        allowed = cost(logits)
        strain = float((earlier * step.square()).sum()) / 2
        taken = 0.0
        with torch.no_grad():
            for share in STEP_SHARES:
                for each, change in zip(weights, steps, strict=True):
                    each.add_(change, alpha=share - taken)
                taken = share
                if cost(score()) + share**2 * strain <= allowed:
                    break
            self._coordinates[touched] = coordinates

    def _dense_steps(self, pulls: Sequence[Tensor], evidence: float) -> Iterator[Tensor]:
        """Their curvature is measured as the pass goes, since a new feature can raise it at once."""
        self._total_evidence += evidence
        self._squared_evidence += evidence
        for weights, pull, squares in zip(self._dense, pulls, self._dense_squares, strict=True):
            prior = 1 / weights.detach().square().mean().clamp(min=RIDGE)
            squares += pull.square()
            yield pull / (prior + squares * (self._total_evidence / self._squared_evidence))


def _add_to_tables(network: Network, changes: Tensor) -> None:
    """`changes` is [m, W]."""
    tables = network.tables.values()
    for table, change in zip(
        tables, torch.split(changes, [each.shape[1] for each in tables], 1), strict=True
    ):
        table += change


def add_own_effects(checkpoint: Checkpoint, geometry: Geometry, effects: Figures) -> None:
    """Moves the logits of each feature's rows by about its entry in `effects` [m]."""
    directions = geometry.own_effects.repeat_interleave(torch.tensor(checkpoint.vocabulary.sizes), 0)
    if checkpoint.options.linear == "felv":
        # Its linear term is ⟨v, w⟩, so no one direction suits a whole field, and moving both would diverge.
        v = checkpoint.network.tables["embeddings"]
        of_w = v / (v.square().sum(1, keepdim=True) + SHORT_VECTOR**2)
        directions = torch.cat([torch.zeros_like(v), of_w], 1)
    _add_to_tables(checkpoint.network, directions * torch.from_numpy(effects).float()[:, None])


def by_use(cells: Cells, amounts: Figures, power: int) -> Tensor:
    """For each of `cells.ids`, flattened: its row's amount, times its weight in its cell to `power`."""
    by_cell = torch.from_numpy(amounts)
    if cells.weights is None:
        return by_cell.repeat(len(cells.ids))
    by_cell = (by_cell * cells.weights**power).flatten()
    return by_cell if cells.tail_cells is None else torch.cat([by_cell, by_cell[cells.tail_cells]])


def _batches(stored: StoredExamples, seed: int) -> Iterator[Examples]:
    random = np.random.default_rng(seed)
    for block in stored.batches(BLOCK_ROWS, random):
        pieces = np.ceil(block.outcomes.logged_clicks / CLICKS_AT_ONCE).clip(1, LEAST_STEPS).astype(np.int64)
        if pieces.max() > 1:
            divided = Examples(block.encoded, block.outcomes.scaled(1 / pieces))
            block = divided.take(random.permutation(np.arange(len(block)).repeat(pieces)))
        yield from block.split(int(np.clip(len(block) / LEAST_STEPS, SMALLEST_BATCH, LARGEST_BATCH)))
