"""Whether a new model is clearly worse than the live one: by enough to matter, and by more than chance."""

import logging
import math

import numpy as np
from numpy.typing import NDArray

from fwfm.errors import FwfmError
from fwfm.metrics import entropy, log_loss, loss_gap
from fwfm.outcomes import Outcomes

log = logging.getLogger(__name__)

LOSS_MARGIN = 0.01  # of the live model's log loss
CALIBRATION_MARGIN = 0.10  # of the actual clicks
STANDARD_ERRORS = 3  # chance alone passes this about once in 700 checks

Scores = NDArray[np.floating]


def is_clearly_worse(new_loss: float, old_loss: float, error: float) -> bool:
    """Of two log losses on the same rows, whose difference has the standard error `error`."""
    return new_loss - old_loss > max(LOSS_MARGIN * old_loss, STANDARD_ERRORS * error)


def refuse_worse(outcomes: Outcomes, new: Scores, live: Scores) -> None:
    """Compare both models' probabilities for the same rows."""
    if not outcomes.clicks.any() or not outcomes.non_clicks.any():
        raise FwfmError("the --check data must hold both clicks and non-clicks to compare models on")
    new_loss = log_loss(outcomes, new)
    live_loss = log_loss(outcomes, live)
    base_loss = entropy(outcomes.click_rate)
    losses = (
        f"log loss {new_loss:.5f} against the live version's {live_loss:.5f} "
        f"(normalised entropy {new_loss / base_loss:.4f} against {live_loss / base_loss:.4f})"
    )
    if is_clearly_worse(new_loss, live_loss, loss_gap(outcomes, new, live).error):
        raise FwfmError(f"not published: {losses}; look at its training data, or leave out --check")

    weights = outcomes.weights / outcomes.clicks.sum()
    new_ratio = weights @ new
    live_ratio = weights @ live
    clicks = int(outcomes.logged_clicks.sum())
    ratios = f"calibration (predicted over actual clicks) {new_ratio:.3f} against {live_ratio:.3f}"
    # The count of clicks is itself a draw, so the new model must be further off at both ends of its range.
    luck = STANDARD_ERRORS / math.sqrt(clicks)
    excess = min(abs(math.log(new_ratio) + by) - abs(math.log(live_ratio) + by) for by in (-luck, luck))
    if excess > math.log1p(CALIBRATION_MARGIN):
        raise FwfmError(f"not published: {ratios}; look at its --sampled-at, or leave out --check")
    log.info("checked on %d rows with %d clicks: %s, %s", len(outcomes), clicks, losses, ratios)
