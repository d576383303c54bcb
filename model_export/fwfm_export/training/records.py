"""What a bundle records of the rows that judged it."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from fwfm.bundle.manifest import Metrics, Reference
from fwfm.metrics import loss_gap, measure
from fwfm.outcomes import Outcomes
from fwfm_export.dataset.coverage import Coverage
from fwfm_export.training.lineage import DIGITS
from fwfm_export.training.loss import Figures


@dataclass(frozen=True)
class Validation:
    """A model's probabilities for rows that it had not learnt, in the order of their log."""

    outcomes: Outcomes
    probabilities: Figures

    def metrics(self) -> Metrics:
        return measure(self.outcomes, self.probabilities)

    def record(self) -> dict[str, Any]:
        """The `valid` keys of a manifest's `Training`. A run of labels and weights identifies its rows."""
        outcomes = self.outcomes
        base_rates = np.full(len(outcomes), outcomes.click_rate)
        amounts = np.array([outcomes.clicks, outcomes.weights], np.float32)
        return {
            "valid": self.metrics(),
            "valid_id": hashlib.sha256(amounts.data).hexdigest()[:DIGITS],
            "valid_clicks": float(outcomes.logged_clicks.sum()),
            "valid_error": loss_gap(outcomes, self.probabilities, base_rates).error,
        }

    def reference(self, coverage: Coverage) -> Reference:
        mean = np.average(self.probabilities, weights=self.outcomes.weights)
        return Reference(
            null_ratio=coverage.null_ratio,
            missing_ratio=coverage.missing_ratio,
            click_probability=float(mean),
        )
