"""How well probabilities match clicks.

`sampled_at` is the share of non-clicks that the rows still hold; each one then counts 1/`sampled_at` times.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fwfm.bundle.manifest import Metrics
from fwfm.errors import FwfmError

# The float32 values nearest to 0 and 1, so that a score rounded to either has a finite loss.
LOWEST, HIGHEST = float(np.finfo(np.float32).tiny), 1 - float(np.finfo(np.float32).epsneg)


def measure(labels: ArrayLike, probabilities: ArrayLike, sampled_at: float = 1.0) -> Metrics:
    clicks, others = _by_label(labels, probabilities)
    predicted = clicks.sum(dtype=np.float64) + others.sum(dtype=np.float64) / sampled_at
    return Metrics(
        auc=auc(labels, probabilities),
        log_loss=log_loss(labels, probabilities, sampled_at),
        calibration=float(predicted / len(clicks)) if len(clicks) else None,
        rows=len(clicks) + len(others),
    )


def auc(labels: ArrayLike, probabilities: ArrayLike) -> float | None:
    """The chance that a click outscores a non-click, ties counting half. Sampling does not change it."""
    clicks, others = _by_label(labels, probabilities)
    if not len(clicks) or not len(others):
        return None
    clicks.sort()
    others.sort()
    beaten = np.searchsorted(others, clicks, "left").sum() + np.searchsorted(others, clicks, "right").sum()
    return float(beaten / (2 * len(clicks) * len(others)))


def log_loss(labels: ArrayLike, probabilities: ArrayLike, sampled_at: float = 1.0) -> float:
    clicks, others = (np.clip(p, LOWEST, HIGHEST, dtype=np.float64) for p in _by_label(labels, probabilities))
    if not len(clicks) and not len(others):
        raise FwfmError("there are no rows to measure")
    loss = -np.log(clicks).sum() - np.log1p(-others).sum() / sampled_at
    return float(loss / (len(clicks) + len(others) / sampled_at))


def _by_label(labels: ArrayLike, scores: ArrayLike) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    clicked, scores = np.asarray(labels) > 0, np.asarray(scores)
    return scores[clicked], scores[~clicked]
