"""Where a model predicts too many clicks or too few."""

import heapq
import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import polars as pl

from fwfm.bundle.manifest import MOST_SHOWN_FEATURES, Manifest
from fwfm.folder.quality import CALIBRATION_MARGIN, STANDARD_ERRORS
from fwfm.metrics import measure
from fwfm.outcomes import Outcomes
from fwfm_export.analysis.importance import Importance
from fwfm_export.evaluation import Probabilities, segment_rows

DEFAULT_FIELDS = 4
MOST_SEGMENTS = 1000


def default_fields(manifest: Manifest, importances: Sequence[Importance]) -> list[str]:
    """The most important categories. A field of many features may hold people's ids, and pages get shared."""
    rises = {
        field.name: importance.rise or 0
        for field, size, importance in zip(manifest.fields, manifest.sizes, importances, strict=True)
        if field.kind == "categorical" and 1 < size - 1 <= MOST_SHOWN_FEATURES
    }
    return heapq.nlargest(DEFAULT_FIELDS, rises, key=rises.__getitem__)


def calibration_by(
    outcomes: Outcomes, probabilities: Probabilities, by: pl.DataFrame
) -> list[dict[str, Any]]:
    """The segments of most rows, as `evaluate` gives them, with their clicks and whether those are off."""
    # Where clicks carry sampling weights, each logged one stands for several, and chance is larger.
    per_click = float(outcomes.clicks.sum() / outcomes.logged_clicks.sum()) if outcomes.clicks.any() else 1.0
    found = []
    for values, rows in islice(segment_rows(outcomes, by), MOST_SEGMENTS):
        within = outcomes[rows]
        actual = float(within.clicks.sum())
        predicted = float(within.weights @ probabilities[rows].astype(float))
        chance = STANDARD_ERRORS * math.sqrt(per_click * max(actual, predicted))
        found.append(
            {
                "by": values,
                **measure(within, probabilities[rows]).model_dump(),
                "clicks": round(actual),
                "predicted_clicks": predicted,
                "miscalibrated": abs(predicted - actual) > max(chance, CALIBRATION_MARGIN * actual),
            }
        )
    return found
