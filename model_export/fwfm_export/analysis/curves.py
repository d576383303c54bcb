"""The points of the ROC and calibration curves."""

import numpy as np
from numpy.typing import NDArray

ROC_STEPS = 100
CALIBRATION_BINS = 10


def roc(clicks: NDArray[np.float32], others: NDArray[np.float32]) -> list[dict[str, float]]:
    """From the sorted scores of clicks and of non-clicks. Empty unless there are both."""
    if not len(clicks) or not len(others):
        return []
    # Thresholds from both classes keep the steps short along both axes.
    steps = [scores[np.linspace(0, len(scores) - 1, ROC_STEPS).astype(int)] for scores in (clicks, others)]
    thresholds = np.unique(np.concatenate([*steps, np.array([np.inf], np.float32)]))[::-1]
    false, true = (1 - np.searchsorted(scores, thresholds) / len(scores) for scores in (others, clicks))
    return [
        {"false_positive_rate": x, "true_positive_rate": y}
        for x, y in zip(false.tolist(), true.tolist(), strict=True)
    ]


def calibration(
    clicks: NDArray[np.float32], others: NDArray[np.float32], sampled_at: float
) -> list[dict[str, float]]:
    """Predicted and actual click rates in bins of about equally many rows, from the same sorted scores."""
    shares = np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS
    edges = np.quantile(np.concatenate([clicks, others]), shares, method="lower", overwrite_input=True)
    bins = (np.split(scores, np.searchsorted(scores, edges)) for scores in (clicks, others))
    return [
        {
            "predicted": float(clicked.sum(dtype=np.float64) + other.sum(dtype=np.float64) / sampled_at)
            / weight,
            "actual": len(clicked) / weight,
            "rows": len(clicked) + len(other),
            "clicks": len(clicked),
        }
        for clicked, other in zip(*bins, strict=True)
        if (weight := len(clicked) + len(other) / sampled_at)
    ]
