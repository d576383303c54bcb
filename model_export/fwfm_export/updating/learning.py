"""Teaches a checkpoint the rows of a log: for `fwfm update`, and for those that `fwfm train` held out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.networks.cells import Cells
from fwfm_export.training.calibration import fit_shift, match_level, stored_logits
from fwfm_export.training.checkpoint import Checkpoint
from fwfm_export.training.loss import Figures, Loss, sigmoid
from fwfm_export.updating.kalman import Filter, Geometry, add_to_tables, by_use, measure_geometry
from fwfm_export.updating.level import level_variance, unexplained_variance

SUMMED_ROWS = 8192
KNOWN_EVIDENCE = 10
# A feature is common in some rows if it has this share of their clicks and evidence, within these amounts.
COMMON_SHARE, COMMON_STAKES = 0.05, (3, 20)
# A first Thursday has every row, as a campaign may, but is no excuse for any click rate.
CALENDAR = re.compile(r"(hour|day|dow|week|weekend|month)$", re.IGNORECASE)
NEWCOMER_EFFECT = (
    0.15  # a deviation in the logit that a newcomer is allowed even in a field that never mattered
)
SHIFT_PRECISION = 4.0  # keeps the level of a few rows finite
CHANGED = 4  # standard errors; more than for the level, since so many features are tested
LOOSEST_PRIOR = 0.2
LEAST_KEPT = 0.25  # of the new rows' evidence: what a surprised feature keeps of its old


@dataclass(frozen=True)
class Scored:
    """Rows, and what a model made of them before it learnt them."""

    stored: StoredExamples
    logits: Figures
    newcomers: NDArray[
        np.bool_
    ]  # [m] the features that are common in the rows and that the model hardly knew
    familiar: NDArray[np.bool_]  # the rows without any, which show what has changed for the others


def score_rows(checkpoint: Checkpoint, stored: StoredExamples) -> Scored:
    logits = stored_logits(checkpoint.network, stored)
    loss = Loss.of(stored.outcomes)
    stakes = loss.derivatives(logits, stored.outcomes)[1] + loss.targets(stored.outcomes)[0]
    is_common = sum_by_feature(stored, stakes, 1, checkpoint.vocabulary.size) >= np.clip(
        COMMON_SHARE * stakes.sum(), *COMMON_STAKES
    )
    tells_time = np.repeat(
        [bool(CALENDAR.search(field.name)) for field in checkpoint.vocabulary.fields],
        checkpoint.vocabulary.sizes,
    )
    newcomers = is_common & (checkpoint.evidence < KNOWN_EVIDENCE) & ~tells_time
    flags = torch.from_numpy(newcomers).float()[:, None]
    familiar = [cells.pool(flags[cells.ids]).sum((0, 2)) == 0 for _, cells in _cells(stored)]
    return Scored(stored, logits, newcomers, torch.cat(familiar).numpy())


def learn(checkpoint: Checkpoint, scored: Scored) -> None:
    """Leaves the level as it is, and learns the rows as if it had been set to suit them."""
    stored, familiar = scored.stored, scored.familiar
    loss = Loss.of(stored.outcomes)
    has_newcomers = np.logical_or.reduceat(scored.newcomers, checkpoint.vocabulary.offsets)
    geometry = measure_geometry(checkpoint, stored, loss, NEWCOMER_EFFECT * has_newcomers)
    precision = checkpoint.evidence + 1 / geometry.own_variances.repeat(checkpoint.vocabulary.sizes)
    shift = fit_shift(scored.logits[familiar], stored.outcomes[familiar], SHIFT_PRECISION)
    surplus, curvature = loss.derivatives(scored.logits + shift, stored.outcomes)

    def by_feature(amounts: Figures, power: int) -> Figures:
        """A newcomer's sum is over all its rows, and any other feature's over its familiar ones."""
        size = checkpoint.vocabulary.size
        sums = sum_by_feature(stored, amounts * familiar, power, size)
        if scored.newcomers.any():
            sums[scored.newcomers] = sum_by_feature(stored, amounts, power, size)[scored.newcomers]
        return sums

    evidence = by_feature(curvature, 2)
    blamed = _blame_period(checkpoint, geometry, shift, np.where(scored.newcomers, 0, evidence), precision)

    # A feature that the rows contradict beyond chance has changed, so its old evidence counts for less.
    change = unexplained_variance(by_feature(surplus, 1), evidence, 1 / precision, CHANGED)
    firmness = 1 / (1 + precision * change)
    least = np.minimum(LEAST_KEPT * evidence, checkpoint.evidence)
    checkpoint.evidence = np.maximum(firmness * checkpoint.evidence, least)
    priors = np.where(scored.newcomers, np.maximum(firmness, LOOSEST_PRIOR), 1)
    Filter(checkpoint, geometry, loss, priors).learn(stored, shift - blamed)

    # Many small steps add up to a move of the level, which is taken back.
    logits = stored_logits(checkpoint.network, stored)[familiar]
    expected = sigmoid(scored.logits[familiar] + blamed)
    checkpoint.network.bias.data += match_level(logits, stored.outcomes.weights[familiar], expected)


def _blame_period(
    checkpoint: Checkpoint, geometry: Geometry, shift: float, evidence: Figures, precision: Figures
) -> float:
    """Gives a share of `shift` to the features that mark these rows out, and says how much that came to.

    An hour's rows all have that hour. If the level took the whole shift, its effect could never be mended.
    """
    vocabulary = checkpoint.vocabulary

    def by_field(amounts: Figures) -> Figures:
        return np.add.reduceat(amounts, vocabulary.offsets).repeat(vocabulary.sizes) + 1e-12

    totals = by_field(evidence)
    excess = np.maximum(evidence / totals - checkpoint.evidence / by_field(checkpoint.evidence), 0)
    theirs = float(excess @ (excess / precision))
    total = totals.max()
    the_levels = level_variance(checkpoint, shift * total, total, theirs)
    effects = shift * excess / precision / (theirs + the_levels + 1 / total)
    directions = geometry.own_effects.repeat_interleave(torch.tensor(vocabulary.sizes), 0)
    add_to_tables(checkpoint.network, directions * torch.from_numpy(effects).float()[:, None])
    return float(effects @ (evidence / totals))


def sum_by_feature(stored: StoredExamples, amounts: Figures, power: int, features: int) -> Figures:
    """The sum of its rows' `amounts` for each feature, times its weight in a list to `power`."""
    sums = torch.zeros(features, dtype=torch.float64)
    for rows, cells in _cells(stored):
        sums.scatter_add_(0, cells.ids.flatten().long(), by_use(cells, amounts[rows], power))
    return sums.numpy()


def _cells(stored: StoredExamples) -> Iterator[tuple[slice, Cells]]:
    start = 0
    for batch in stored.batches(SUMMED_ROWS):
        yield slice(start, start + len(batch)), Cells.of(batch.encoded)
        start += len(batch)
