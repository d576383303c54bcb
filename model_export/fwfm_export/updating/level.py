"""The level of a model's scores, which follows the latest rows."""

import math
from typing import NamedTuple

import numpy as np

from fwfm.outcomes import Outcomes
from fwfm_export.dataset.log import ClickLog, Part
from fwfm_export.training.calibration import fit_shift
from fwfm_export.training.checkpoint import Checkpoint
from fwfm_export.training.loss import Figures, Loss

LATEST_CLICKS, LATEST_SHARE = 2000, 0.02  # the rows that set the level hold both, if they can
FEWEST_CLICKS = 100  # that a window is halved to
DRIFT = 0.025  # of the level between updates, as a deviation in the logit
DRIFT_EVIDENCE = 50  # an update with less is taken to cover less time
SURPRISING = 3  # standard errors


def unexplained_variance(
    surplus: Figures, evidence: Figures, variance: Figures, errors: float = SURPRISING
) -> Figures:
    """The variance that a logit must have had, beyond `variance`, for rows to give it this surplus."""
    evidence = np.maximum(evidence, 1e-12)
    beyond_chance = (surplus / evidence) ** 2 - errors**2 * (1 / evidence + variance)
    # With few clicks, chance is too skewed for this test.
    return np.where(evidence + np.maximum(surplus, 0) >= errors**2, beyond_chance.clip(0, 1), 0)


class Level(NamedTuple):
    """What to add to a model's bias, and the variance that is then left in it."""

    shift: float
    variance: float


def level_variance(checkpoint: Checkpoint, surplus: float, evidence: float, others: float = 0) -> float:
    """How far the level may be from that of rows with this surplus, where `others` may explain some of it."""
    variance = checkpoint.memory.level_variance + DRIFT**2 * min(evidence / DRIFT_EVIDENCE, 1)
    return variance + float(unexplained_variance(*np.array([surplus, evidence, variance + others])))


def level_shift(checkpoint: Checkpoint, log: ClickLog, part: Part) -> Level:
    """Weighs the latest rows of `part` against the level that the model has."""
    logits, outcomes = _latest(checkpoint, log, part)
    surplus, curvature = Loss.of(outcomes).derivatives(logits, outcomes)
    evidence = curvature.sum()
    variance = level_variance(checkpoint, surplus.sum(), evidence)
    return Level(fit_shift(logits, outcomes, 1 / variance), float(1 / (1 / variance + evidence)))


def follow_level(checkpoint: Checkpoint, log: ClickLog, part: Part) -> None:
    level = level_shift(checkpoint, log, part)
    checkpoint.network.bias.data += level.shift
    checkpoint.memory = checkpoint.memory.model_copy(update={"level_variance": level.variance})


def _latest(checkpoint: Checkpoint, log: ClickLog, part: Part) -> tuple[Figures, Outcomes]:
    """The logits and outcomes of the latest rows: fewer, for as long as their halves clearly differ."""
    if log.times is not None:
        clicks = part.outcomes.logged_clicks.sum()
        part = part.where(
            _holding(log.times[part.rows], part.outcomes, max(LATEST_CLICKS, LATEST_SHARE * clicks))
        )
    logits = checkpoint.foreseen_logits(log.examples(checkpoint.vocabulary, part))
    while log.times is not None and part.outcomes.logged_clicks.sum() >= 2 * FEWEST_CLICKS:
        later = _holding(log.times[part.rows], part.outcomes, part.outcomes.logged_clicks.sum() / 2)
        shifted = logits + fit_shift(logits, part.outcomes)
        surplus, evidence = Loss.of(part.outcomes).derivatives(shifted, part.outcomes)
        error = math.sqrt(evidence[later].sum() * evidence[~later].sum() / evidence.sum())
        if later.all() or abs(surplus[later].sum()) < 2.5 * error:
            break
        part = part.where(later)
        logits = logits[later]
    return logits, part.outcomes


def _holding(times: Figures, outcomes: Outcomes, clicks: float) -> np.ndarray:
    """Which rows are among the latest that hold so many clicks. Rows of equal time stay together."""
    if outcomes.logged_clicks.sum() <= clicks:
        return np.ones(len(times), bool)
    clicked = np.flatnonzero(outcomes.logged_clicks)
    clicked = clicked[np.argsort(-times[clicked])]
    last = int(np.searchsorted(outcomes.logged_clicks[clicked].cumsum(), clicks))
    return np.asarray(times >= times[clicked[min(last, len(clicked) - 1)]])
