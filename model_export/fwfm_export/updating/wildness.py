"""Rows that are too strange for one update to believe: bots' clicks, an outage or a broken join."""

import logging
import math

import numpy as np
from numpy.typing import NDArray

from fwfm.outcomes import Outcomes
from fwfm_export.training.calibration import fit_line
from fwfm_export.training.checkpoint import Checkpoint
from fwfm_export.training.loss import Figures, Loss, sigmoid
from fwfm_export.updating.learning import Scored
from fwfm_export.updating.level import SURPRISING

logger = logging.getLogger(__name__)

WILD_FACTOR = 3
WILD_SLOPE = 0.3
MISSED_CLICKS = 4  # to have none where so many were due is an outage
NO_CLICKS = "no clicks"
SPELLS = 24
MOST_WILD_SHARE = 0.25  # of the rows; a longer spell is judged with the whole
LEAST_SPELL_EVIDENCE = 20  # so that chance, tried on so many spells, still finds none wild


def is_disbelieved(checkpoint: Checkpoint, scored: Scored) -> bool:
    """Wild rows are not learnt, unless the last update's were wild alike: then the market has changed."""
    doubt = _why_wild(scored.logits[scored.familiar], scored.stored.outcomes[scored.familiar])
    if doubt == checkpoint.memory.doubt and doubt != NO_CLICKS:
        doubt = None
    checkpoint.memory = checkpoint.memory.model_copy(update={"doubt": doubt})
    if doubt is not None:
        cure = (
            "check the log" if doubt == NO_CLICKS else "if the next update's are alike, it will follow them"
        )
        logger.warning("the model's scores stay as they were, because these rows have %s; %s", doubt, cure)
    return doubt is not None


def wild_spells(scored: Scored, times: Figures) -> NDArray[np.bool_]:
    """The rows of any short stretch of time that is wild while most are not, such as one hour of a day."""
    outcomes = scored.stored.outcomes
    _, curvature = Loss.of(outcomes).derivatives(scored.logits, outcomes)
    count = int(min(curvature.sum() / LEAST_SPELL_EVIDENCE, SPELLS))
    spells = np.searchsorted(np.quantile(times, np.arange(1, count) / count), times, "right")
    wild = np.zeros(len(times), bool)
    for spell in range(count):
        rows = (spells == spell) & scored.familiar
        if _why_wild(scored.logits[rows], outcomes[rows]):
            wild |= rows
    if wild.mean() > MOST_WILD_SHARE:
        wild[:] = False
    if wild.any():
        logger.warning("%s rows are passed over, as their clicks are wild for a while", f"{wild.sum():,}")
    return wild


def _why_wild(logits: Figures, outcomes: Outcomes) -> str | None:
    if not len(outcomes):
        return None
    loss = Loss.of(outcomes)
    surplus, evidence = (each.sum() for each in loss.derivatives(logits, outcomes))
    if not outcomes.clicks.any():
        return NO_CLICKS if -surplus >= MISSED_CLICKS else None
    ratio = outcomes.clicks.sum() / (outcomes.weights @ sigmoid(logits))
    if abs(math.log(ratio)) > math.log(WILD_FACTOR) and abs(surplus) > SURPRISING * (math.sqrt(evidence) + 1):
        return f"over {WILD_FACTOR} times {'more' if ratio > 1 else 'fewer'} clicks than it expects"
    if fit_line(logits, outcomes)[0] < WILD_SLOPE:
        return "clicks that hardly follow its scores"
    return None
