"""How well probabilities match outcomes. Every figure counts a row as the impressions that it stands for."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwfm.bundle.manifest import Metrics
from fwfm.errors import FwfmError
from fwfm.outcomes import Amounts, Outcomes

# The float32 values nearest to 0 and 1, so that a score rounded to either has a finite loss.
LOWEST = float(np.finfo(np.float32).tiny)
HIGHEST = 1 - float(np.finfo(np.float32).epsneg)


class Gap(NamedTuple):
    """One model's log loss less another's on the same rows, and the standard error of that difference."""

    difference: float
    error: float


def measure(outcomes: Outcomes, probabilities: ArrayLike) -> Metrics:
    loss = log_loss(outcomes, probabilities)
    clicks = float(outcomes.clicks.sum())
    predicted = float(outcomes.weights @ np.asarray(probabilities, np.float64))
    base = entropy(outcomes.click_rate)
    return Metrics(
        auc=auc(outcomes, probabilities),
        log_loss=loss,
        calibration=predicted / clicks if clicks else None,
        normalized_entropy=loss / base if base else None,
        rows=len(outcomes),
    )


def entropy(click_rate: float) -> float:
    """The log loss of always predicting the rows' own click rate."""
    return -sum(share * math.log(share) for share in (click_rate, 1 - click_rate) if share > 0)


def losses(probabilities: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each row's loss for a click, and for a non-click."""
    bounded = np.clip(probabilities, LOWEST, HIGHEST, dtype=np.float64)
    return -np.log(bounded), -np.log1p(-bounded)


def log_loss(outcomes: Outcomes, probabilities: ArrayLike) -> float:
    impressions = outcomes.weights.sum()
    if not impressions:
        raise FwfmError("there are no rows to measure")
    if_clicked, if_not = losses(probabilities)
    return float((outcomes.clicks @ if_clicked + outcomes.non_clicks @ if_not) / impressions)


def auc(outcomes: Outcomes, probabilities: ArrayLike) -> float | None:
    """The chance that a click outscores a non-click, ties counting half."""
    _, clicks, non_clicks = by_score(outcomes, probabilities)
    return auc_by_score(clicks, non_clicks)


def by_score(
    outcomes: Outcomes, probabilities: ArrayLike
) -> tuple[NDArray[np.floating], NDArray[np.float64], NDArray[np.float64]]:
    """The distinct scores, rising, with the clicks and the non-clicks at each."""
    scores, places = np.unique(probabilities, return_inverse=True)
    clicks = np.bincount(places, outcomes.clicks).astype(np.float64)
    return scores, clicks, np.bincount(places, outcomes.non_clicks).astype(np.float64)


def auc_by_score(clicks: Amounts, non_clicks: Amounts) -> float | None:
    pairs = clicks.sum() * non_clicks.sum()
    if not pairs:
        return None
    return float(clicks @ (np.cumsum(non_clicks) - non_clicks / 2) / pairs)


def loss_gap(outcomes: Outcomes, new: ArrayLike, old: ArrayLike) -> Gap:
    """Paired by impression: most of each loss is luck that both models share."""
    difference = log_loss(outcomes, new) - log_loss(outcomes, old)
    if_clicked, if_not = np.subtract(losses(new), losses(old)) - difference
    per_click, per_non_click = outcomes.sampling_weights()
    variance = (outcomes.clicks * per_click) @ if_clicked**2
    variance += (outcomes.non_clicks * per_non_click) @ if_not**2
    return Gap(difference, math.sqrt(variance) / float(outcomes.weights.sum()))
