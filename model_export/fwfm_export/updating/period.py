"""What an update does with one period's rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fwfm.bundle.manifest import Metrics
from fwfm.metrics import measure
from fwfm_export.dataset.log import ClickLog, Part
from fwfm_export.dataset.merging import merged
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.dataset.scratch import Scratch, open_scratch
from fwfm_export.dataset.split import hold_out
from fwfm_export.training.checkpoint import Checkpoint
from fwfm_export.training.loss import sigmoid
from fwfm_export.training.records import Validation
from fwfm_export.updating.features import grow
from fwfm_export.updating.learning import learn, score_rows, settle_newcomers
from fwfm_export.updating.level import follow_level, level_shift
from fwfm_export.updating.wildness import is_disbelieved, wild_spells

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
    """`old` is left as it is. `log` loses any wild spell, and its times if they are all the same."""
    ageing = _ageing(float(log.all.outcomes.logged.sum()), old.memory.impressions)
    growth = grow(old, log.count_all(old.vocabulary.fields, log.all), ageing)
    checkpoint = growth.checkpoint
    if log.times is not None and not np.ptp(log.times):
        log.times = None
    with open_scratch() as scratch:
        in_order = StoredExamples(scratch, log.examples(checkpoint.vocabulary, log.all), len(log.all))
        scored = score_rows(checkpoint, in_order)
        before = measure(log.all.outcomes, sigmoid(scored.logits)).model_copy(update={"rows": log.rows})
        wild = is_disbelieved(checkpoint, scored)
        if not wild and log.times is not None:
            log.all = log.all.where(~wild_spells(scored, log.times[log.all.rows]))
        tried = None
        if not wild:
            checkpoint.evidence *= math.exp(-FADING * ageing)
            tried = _learn_with_trial(checkpoint, log, scratch)
            follow_level(checkpoint, log, log.all)
            settle_newcomers(checkpoint, scored)
    return Period(checkpoint, before, tried, growth.added, growth.dropped, wild)


def _learn_with_trial(checkpoint: Checkpoint, log: ClickLog, scratch: Scratch) -> Tried | None:
    """Learns most rows, tries the result on the latest or a random tenth, and then learns those too."""
    random = np.random.default_rng(checkpoint.options.seed)

    def stored(part: Part) -> StoredExamples:
        part = merged(log, checkpoint.vocabulary, part)
        return StoredExamples(scratch, log.examples(checkpoint.vocabulary, part), len(part), random)

    outcomes = log.all.outcomes
    if min(outcomes.logged_clicks.sum(), outcomes.logged_non_clicks.sum()) < FEWEST_TRIED:
        learn(checkpoint, score_rows(checkpoint, stored(log.all)))
        return None
    most, tenth = hold_out(log, random)
    old = sigmoid(checkpoint.logits(log, tenth))
    learn(checkpoint, score_rows(checkpoint, stored(most)))
    new = sigmoid(checkpoint.logits(log, tenth) + level_shift(checkpoint, log, most).shift)
    learn(checkpoint, score_rows(checkpoint, stored(tenth)))
    return Tried(tenth, Validation(tenth.outcomes, new), Validation(tenth.outcomes, old))


def _ageing(impressions: float, trained: float) -> float:
    """The share of the horizon that an update covers. A feature that is absent for all of it is forgotten."""
    horizon = min(trained, LONGEST_HORIZON * max(impressions, SMALL_UPDATE))
    return impressions / max(horizon, SHORTEST_HORIZON * impressions)
