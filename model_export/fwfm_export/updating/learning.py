"""Teaches a checkpoint the rows of a log: for `fwfm update`, and for those that `fwfm train` held out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from fwfm.outcomes import Outcomes
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.networks.cells import Cells
from fwfm_export.training.calibration import fit_shift, stored_logits
from fwfm_export.training.checkpoint import Checkpoint
from fwfm_export.training.loss import Figures, Loss, sigmoid
from fwfm_export.updating.kalman import Filter, Geometry, add_own_effects, by_use, measure_geometry
from fwfm_export.updating.level import level_variance, unexplained_variance

SUMMED_ROWS = 8192
KNOWN_EVIDENCE, SETTLED_EVIDENCE = 10, 100
# A feature is common in some rows if it has this share of their clicks and evidence, within these amounts.
COMMON_SHARE, COMMON_STAKES = 0.05, (10, 20)
# A first Thursday has every row, as a campaign may, but is no excuse for any click rate.
CALENDAR = re.compile(r"(hour|day|dow|week|weekend|month)$", re.IGNORECASE)
NEWCOMER_EFFECT = 0.15  # a deviation in the logit, allowed even in a field that never mattered
SHIFT_PRECISION = 4.0  # keeps the level of a few rows finite
CHANGED = 4  # standard errors; more than for the level, since so many features are tested
NEWTON_STEPS, LAST_STEP = 6, 0.3  # the pass does the rest
LEAST_KEPT = 0.25  # of the new rows' evidence: what a surprised feature keeps of its old


@dataclass(frozen=True)
class Scored:
    """Rows, and what a model made of them before it learnt them."""

    stored: StoredExamples
    logits: Figures
    newcomers: NDArray[np.bool_]  # [m] the features that are common in the rows, and were hardly known
    newcomers_in_row: NDArray[np.float32]

    @property
    def familiar(self) -> NDArray[np.bool_]:
        """The rows without a newcomer, which show what has changed for the other features."""
        return np.asarray(self.newcomers_in_row == 0)


def score_rows(checkpoint: Checkpoint, stored: StoredExamples) -> Scored:
    logits = stored_logits(checkpoint.network, stored)
    loss = Loss.of(stored.outcomes)
    stakes = loss.derivatives(logits, stored.outcomes)[1] + loss.targets(stored.outcomes)[0]
    common_stakes = np.clip(COMMON_SHARE * stakes.sum(), *COMMON_STAKES)
    is_common = sum_by_feature(stored, stakes, 1, checkpoint.vocabulary.size) >= common_stakes
    tells_time = np.repeat(
        [bool(CALENDAR.search(field.name)) for field in checkpoint.vocabulary.fields],
        checkpoint.vocabulary.sizes,
    )
    newcomers = is_common & (checkpoint.evidence < KNOWN_EVIDENCE) & ~tells_time
    flags = torch.from_numpy(newcomers).float()[:, None]
    in_row = [cells.pool(flags[cells.ids]).sum((0, 2)) for _, cells in _cells(stored)]
    return Scored(stored, logits, newcomers, torch.cat(in_row).numpy())


def learn(checkpoint: Checkpoint, scored: Scored) -> None:
    """Leaves the level as it is, and learns the rows as if it had been set to suit them."""
    stored = scored.stored
    familiar = scored.familiar
    loss = Loss.of(stored.outcomes)
    checkpoint.passing = np.setdiff1d(checkpoint.passing, np.flatnonzero(scored.newcomers))
    geometry = measure_geometry(checkpoint, stored, loss)
    precision = checkpoint.evidence + 1 / geometry.own_variances.repeat(checkpoint.vocabulary.sizes)
    shift = fit_shift(scored.logits[familiar], stored.outcomes[familiar], SHIFT_PRECISION)
    row_surplus, curvature = loss.derivatives(scored.logits + shift, stored.outcomes)
    surplus, evidence = _by_feature(checkpoint, stored, familiar * row_surplus, familiar * curvature)
    blamed = _blame_period(checkpoint, geometry, shift, evidence, precision)
    before = checkpoint.foreseen_logits(stored.batches(SUMMED_ROWS))

    # A feature that the rows contradict beyond chance has changed, so its old evidence counts for less.
    change = unexplained_variance(surplus, evidence, 1 / precision, CHANGED)
    least = np.minimum(LEAST_KEPT * evidence, checkpoint.evidence)
    checkpoint.evidence = np.maximum(checkpoint.evidence / (1 + precision * change), least)

    if scored.newcomers.any():
        _place_newcomers(checkpoint, geometry, scored, shift - blamed)
        geometry = measure_geometry(checkpoint, stored, loss)
    Filter(checkpoint, geometry, loss).learn(stored, shift - blamed)

    # Many small steps add up to a move of the level, which is taken back.
    moves = checkpoint.foreseen_logits(stored.batches(SUMMED_ROWS)) - before
    if familiar.any():
        logits = scored.logits[familiar] + shift
        checkpoint.network.bias.data -= _level_move(moves[familiar], logits, stored.outcomes[familiar])


def _level_move(moves: Figures, logits: Figures, outcomes: Outcomes) -> float:
    """How far these rows' `moves` in the logit raise the clicks predicted for later rows.

    That is their mean, plus what their spread adds on the sigmoid's curve. A click moves its own row far more
    than any later one, so the spread is that of the rows with no more clicks than expected.
    """
    loss = Loss.of(outcomes)
    surplus, curvature = loss.derivatives(logits, outcomes)
    mean = np.average(moves, weights=curvature)
    quiet = curvature * (surplus <= 0)
    bend = 0.5 - sigmoid(logits + loss.offset)
    return float(mean + quiet @ (bend * (moves - mean) ** 2) / (quiet.sum() + 1e-12))


def settle_newcomers(checkpoint: Checkpoint, scored: Scored) -> None:
    """Those with many clicks get their own rates back, from which the level and the last steps move them."""
    large = scored.newcomers & (checkpoint.evidence >= SETTLED_EVIDENCE)
    if large.any():
        geometry = measure_geometry(checkpoint, scored.stored, Loss.of(scored.stored.outcomes))
        _place_newcomers(checkpoint, geometry, replace(scored, newcomers=large), 0.0)


def _place_newcomers(checkpoint: Checkpoint, geometry: Geometry, scored: Scored, shift: float) -> None:
    """Moves those that are far from NULL to their rates first, lest the features beside them be blamed."""
    stored = scored.stored
    loss = Loss.of(stored.outcomes)
    effects = np.zeros(checkpoint.vocabulary.size)
    variances = None
    for _ in range(NEWTON_STEPS):
        surplus, curvature = loss.derivatives(
            stored_logits(checkpoint.network, stored) + shift, stored.outcomes
        )
        # The newcomers of one row, such as a campaign and its ad, share its step.
        surplus, evidence = _by_feature(
            checkpoint, stored, surplus, curvature * scored.newcomers_in_row.clip(min=1)
        )
        if variances is None:
            variances = NEWCOMER_EFFECT**2 + unexplained_variance(surplus, evidence, np.zeros(1))
        steps = scored.newcomers * ((surplus - effects / variances) / (evidence + 1 / variances)).clip(-1, 1)
        add_own_effects(checkpoint, geometry, steps)
        effects += steps
        if np.abs(steps).max() < LAST_STEP:
            break


def _by_feature(
    checkpoint: Checkpoint, stored: StoredExamples, surplus: Figures, curvature: Figures
) -> tuple[Figures, Figures]:
    """Each feature's surplus of clicks, and its evidence."""
    size = checkpoint.vocabulary.size
    return sum_by_feature(stored, surplus, 1, size), sum_by_feature(stored, curvature, 2, size)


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
    add_own_effects(checkpoint, geometry, effects)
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
