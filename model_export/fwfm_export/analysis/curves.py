"""The points of the ROC and calibration curves."""

import numpy as np
from numpy.typing import NDArray

from fwfm.metrics import by_score
from fwfm.outcomes import Outcomes

ROC_STEPS = 100
CALIBRATION_BINS = 10


def roc(outcomes: Outcomes, probabilities: NDArray[np.float32]) -> list[dict[str, float]]:
    """Empty unless there are both clicks and non-clicks."""
    _, clicks, non_clicks = by_score(outcomes, probabilities)
    if not clicks.any() or not non_clicks.any():
        return []
    false, true = (np.cumsum(np.append(0, amounts[::-1])) for amounts in (non_clicks, clicks))
    false /= false[-1]
    true /= true[-1]
    # Thresholds from both classes keep the steps short along both axes.
    shares = np.linspace(0, 1, ROC_STEPS)
    points = np.union1d(np.searchsorted(false, shares), np.searchsorted(true, shares))
    return [
        {"false_positive_rate": x, "true_positive_rate": y}
        for x, y in zip(false[points].tolist(), true[points].tolist(), strict=True)
    ]


def calibration(outcomes: Outcomes, probabilities: NDArray[np.float32]) -> list[dict[str, float]]:
    """Predicted and actual click rates in bins of about equally many impressions."""
    shares = np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS
    edges = np.quantile(probabilities, shares, method="inverted_cdf", weights=outcomes.weights)
    bins = np.searchsorted(edges, probabilities, "right")
    rows = np.bincount(bins)
    impressions = np.bincount(bins, outcomes.weights)
    clicks = np.bincount(bins, outcomes.clicks)
    predicted = np.bincount(bins, outcomes.weights * probabilities.astype(np.float64))
    return [
        {
            "predicted": float(predicted[place] / impressions[place]),
            "actual": float(clicks[place] / impressions[place]),
            "rows": int(rows[place]),
            "clicks": round(clicks[place]),
        }
        for place in np.flatnonzero(impressions)
    ]
