"""What an update does with one period's rows."""

import logging
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fwfm.bundle.manifest import Metrics
from fwfm.metrics import measure
from fwfm.outcomes import Outcomes
from fwfm_export.dataset.log import ClickLog, Part
from fwfm_export.dataset.merging import merged
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.dataset.scratch import open_scratch
from fwfm_export.dataset.split import hold_out
from fwfm_export.training.checkpoint import Checkpoint
from fwfm_export.training.loss import sigmoid
from fwfm_export.training.records import Validation
from fwfm_export.updating.features import grow
from fwfm_export.updating.learning import Scored, learn, score_rows
from fwfm_export.updating.level import NO_CLICKS, follow_level, level_shift, why_wild

logger = logging.getLogger(__name__)

# The horizon is as many impressions as `train` had, but no fewer and no more than these numbers of updates.
SHORTEST_HORIZON, LONGEST_HORIZON = 15, 72
SMALL_UPDATE = 250  # impressions; fewer count as a part of an update
FADING = 0.5  # evidence falls by e to this power in one horizon
FEWEST_TRIED = 20  # clicks, and non-clicks, for a tenth of them to be held out


class Tried(NamedTuple):
    """Rows that were held out, with the new model's scores before it learnt them, and the old one's."""

    part: Part
    new: Validation
    old: Validation


@dataclass(frozen=True)
class Period:
    """A checkpoint that has learnt a period's rows, and how that went."""

    checkpoint: Checkpoint
    before: Metrics  # of the old model, on all the rows
    tried: Tried | None
    added: int
    dropped: int
    wild: bool


def learn_period(old: Checkpoint, log: ClickLog) -> Period:
    """Learns most rows, tries the result on the latest or a random tenth, and then learns those too."""
    ageing = _ageing(float(log.all.outcomes.logged.sum()), old.memory.impressions)
    growth = grow(old, [log.count(field, log.all) for field in old.vocabulary.fields], ageing)
    checkpoint = growth.checkpoint
    if log.times is not None and not np.ptp(log.times):
        log.times = None
    random = np.random.default_rng(old.options.seed)
    parts = [merged(log, checkpoint.vocabulary, part) for part in _parts(log, random)]

    with open_scratch() as scratch:
        stores = [
            StoredExamples(scratch, log.examples(checkpoint.vocabulary, part), len(part), random)
            for part in parts
        ]
        scored = [score_rows(checkpoint, stored) for stored in stores]
        outcomes = Outcomes.concatenate([stored.outcomes for stored in stores])
        before = measure(outcomes, sigmoid(np.concatenate([each.logits for each in scored])))
        wild = _is_disbelieved(checkpoint, scored)

        if not wild:
            checkpoint.evidence *= math.exp(-FADING * ageing)
            learn(checkpoint, scored[0])
        tried = None
        if len(parts) > 1:
            shift = 0.0 if wild else level_shift(checkpoint, log, parts[0]).shift
            latest = score_rows(checkpoint, stores[1])
            held = stores[1].outcomes
            tried = Tried(
                parts[1],
                Validation(held, sigmoid(latest.logits + shift)),
                Validation(held, sigmoid(scored[1].logits)),
            )
            if not wild:
                learn(checkpoint, latest)
        if not wild:
            follow_level(checkpoint, log, log.all)
    return Period(
        checkpoint, before.model_copy(update={"rows": log.rows}), tried, growth.added, growth.dropped, wild
    )


def _ageing(impressions: float, trained: float) -> float:
    """The share of the horizon that an update covers. A feature that is absent for all of it is forgotten."""
    horizon = min(trained, LONGEST_HORIZON * max(impressions, SMALL_UPDATE))
    return impressions / max(horizon, SHORTEST_HORIZON * impressions)


def _parts(log: ClickLog, random: np.random.Generator) -> list[Part]:
    outcomes = log.all.outcomes
    if min(outcomes.logged_clicks.sum(), outcomes.logged_non_clicks.sum()) < FEWEST_TRIED:
        return [log.all]
    return list(hold_out(log, random))


def _is_disbelieved(checkpoint: Checkpoint, scored: list[Scored]) -> bool:
    """Wild rows are not learnt, unless the last update's were wild alike: then the market has changed."""
    logits = np.concatenate([each.logits[each.familiar] for each in scored])
    doubt = why_wild(logits, Outcomes.concatenate([each.stored.outcomes[each.familiar] for each in scored]))
    if doubt == checkpoint.memory.doubt and doubt != NO_CLICKS:
        doubt = None
    checkpoint.memory = checkpoint.memory.model_copy(update={"doubt": doubt})
    if doubt is not None:
        cure = (
            "check the log" if doubt == NO_CLICKS else "if the next update's are alike, it will follow them"
        )
        logger.warning("the model's scores stay as they were, because these rows have %s; %s", doubt, cure)
    return doubt is not None
