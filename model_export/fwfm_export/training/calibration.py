"""Makes a model as sure of itself as held-out rows allow, and its predicted clicks add up."""

import numpy as np
from numpy.typing import NDArray

from fwfm_export.training.rows import Labels

SLOPE_DEVIATION = 0.3  # a prior around 1, so that a few validation clicks cannot say much
NEWTON_STEPS = 30

Logits = NDArray[np.float64]


def sigmoid(logits: Logits) -> Logits:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def fit_line(logits: Logits, labels: Labels) -> tuple[float, float]:
    """The slope and intercept on `logits` that predict `labels` best."""
    centre = logits.mean()
    inputs = np.stack([logits - centre, np.ones_like(logits)])
    precision, change = np.diag([SLOPE_DEVIATION**-2, 1.0]), np.zeros(2)
    for _ in range(NEWTON_STEPS):
        predicted = sigmoid(logits + change @ inputs)
        curvature = (inputs * predicted * (1 - predicted)) @ inputs.T + precision
        step = np.linalg.solve(curvature, inputs @ (labels - predicted) - precision @ change)
        change += step / max(1, abs(step[0]) / 0.2, abs(step[1]))  # Newton overshoots from afar
        if abs(step).max() < 1e-3:
            break
    slope = max(1 + change[0], 0.05)
    return float(slope), float(change[1] + (1 - slope) * centre)


def fit_shift(logits: Logits, click_rate: float) -> float:
    """What to add to `logits` for a mean probability of `click_rate`."""
    shift = 0.0
    for _ in range(NEWTON_STEPS):
        predicted = sigmoid(logits + shift)
        step = (click_rate - predicted.mean()) / (np.mean(predicted * (1 - predicted)) + 1e-12)
        shift += float(np.clip(step, -1, 1))
        if abs(step) < 1e-6:
            break
    return shift
