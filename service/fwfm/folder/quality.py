"""Whether a new model is clearly worse than the live one: by enough to matter, and by more than chance."""

import logging
import math

import numpy as np
from numpy.typing import NDArray

from fwfm.errors import FwfmError

log = logging.getLogger(__name__)

LOSS_MARGIN = 0.01  # of the live model's log loss
CALIBRATION_MARGIN = 0.10  # of the actual clicks
STANDARD_ERRORS = 3  # chance alone passes this about once in 700 checks

Scores = NDArray[np.floating]


def refuse_worse(labels: NDArray[np.uint8], new: Scores, live: Scores, sampled_at: float = 1.0) -> None:
    """Compare both models' probabilities for the same rows, of which non-clicks were kept at `sampled_at`."""
    clicked = labels > 0
    clicks = int(clicked.sum())
    if clicks in (0, len(labels)):
        raise FwfmError("the --check data must hold both clicks and non-clicks to compare models on")
    weights = np.where(clicked, 1.0, 1 / sampled_at)
    total = weights.sum()

    new_losses, live_losses = _losses(clicked, new), _losses(clicked, live)
    new_loss, live_loss = weights @ new_losses / total, weights @ live_losses / total
    gap = new_loss - live_loss
    # Paired by row: most of each loss is luck that both models share.
    error = np.linalg.norm(weights * (new_losses - live_losses - gap)) / total
    losses = f"log loss {new_loss:.5f} against the live version's {live_loss:.5f}"
    if gap > LOSS_MARGIN * live_loss and gap > STANDARD_ERRORS * error:
        raise FwfmError(f"not published: {losses}; look at its training data, or leave out --check")

    new_ratio, live_ratio = weights @ new / clicks, weights @ live / clicks
    ratios = f"calibration (predicted over actual clicks) {new_ratio:.3f} against {live_ratio:.3f}"
    # The count of clicks is itself a draw, so the new model must be further off at both ends of its range.
    luck = STANDARD_ERRORS / math.sqrt(clicks)
    excess = min(abs(math.log(new_ratio) + by) - abs(math.log(live_ratio) + by) for by in (-luck, luck))
    if excess > math.log1p(CALIBRATION_MARGIN):
        raise FwfmError(f"not published: {ratios}; look at its --sampled-at, or leave out --check")
    log.info("checked on %d rows with %d clicks: %s, %s", len(labels), clicks, losses, ratios)


def _losses(clicked: NDArray[np.bool_], probabilities: Scores) -> NDArray[np.float64]:
    wide = probabilities.astype(np.float64)
    return -np.log(np.maximum(np.where(clicked, wide, 1 - wide), 1e-15))
