"""The loss that training follows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fwfm.outcomes import Outcomes

Figures = NDArray[np.float64]

ROWS_AT_ONCE = 1 << 16  # so that what is made on the way fits the cache, however long the log


@dataclass(frozen=True)
class Loss:
    """The log loss summed over impressions, with each class scaled to as many as were really logged.

    A thinned log so counts for no more evidence than it holds, and L2 keeps its meaning. `offset` is what
    the scaling adds to every logit, so a network's own logits stay those of unsampled traffic.
    """

    per_click: float
    per_non_click: float

    @classmethod
    def of(cls, outcomes: Outcomes) -> Self:
        per_click = _ratio(outcomes.logged_clicks.sum(), outcomes.clicks.sum())
        return cls(per_click, _ratio(outcomes.logged_non_clicks.sum(), outcomes.non_clicks.sum()))

    @property
    def offset(self) -> float:
        return math.log(self.per_click / self.per_non_click)

    def targets(self, outcomes: Outcomes) -> tuple[Figures, Figures]:
        """Each row's clicks and impressions, as scaled."""
        clicks = self.per_click * outcomes.clicks
        return clicks, clicks + self.per_non_click * outcomes.non_clicks

    def total(self, logits: Figures, outcomes: Outcomes) -> float:
        clicks, impressions = self.targets(outcomes)
        shifted = logits + self.offset
        return float(impressions @ np.logaddexp(0, shifted) - clicks @ shifted)

    def derivatives(self, logits: Figures, outcomes: Outcomes) -> tuple[Figures, Figures]:
        """Each row's surplus of clicks over those predicted, and its curvature.

        Summed curvature is called evidence: its inverse is the variance of a logit that those rows set.
        """
        clicks, impressions = self.targets(outcomes)
        predicted = sigmoid(logits + self.offset)
        return clicks - impressions * predicted, impressions * predicted * (1 - predicted)

    def derivatives_in_parts(
        self, logits: Figures, outcomes: Outcomes, shift: float = 0.0
    ) -> Iterator[tuple[Figures, Figures]]:
        """The same, with `shift` added to the logits."""
        for start in range(0, len(logits), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            yield self.derivatives(logits[rows] + shift, outcomes[rows])


def _ratio(logged: float, stood_for: float) -> float:
    return float(logged / stood_for) if stood_for else 1.0


def sigmoid(logits: Figures) -> Figures:
    return np.asarray(1 / (1 + np.exp(-logits.clip(min=-700))))
