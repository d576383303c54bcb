"""Every reason for which `publish` refuses a whole bundle, judged from manifests and the folder's state.

A guard gives its objection, or None. Where a manifest lacks the record that a guard needs, it has none.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fwfm.bundle.manifest import Manifest, Training
from fwfm.errors import FwfmError
from fwfm.folder.quality import STANDARD_ERRORS, is_clearly_worse
from fwfm.folder.state import State, column_names

HOLD = "hold"
NEW_FIELD = "new-field"
RATE_FACTOR = 2.0  # click rates that are further apart are those of different events, or differently sampled
RENAMED_RATE_FACTOR = 1.25  # the same, where the label has another name too
BASE_RATE_MARGIN = 0.02  # of the base rate's log loss, which has the benefit of hindsight
NO_GAIN, CLEAR_GAIN = 0.005, 0.05  # shares of the base rate's log loss that a model saves
ENOUGH_CLICKS = 100  # among validation rows, for any gain to show
# What a label's name says. The first match wins, so `post_click_conversion` is a conversion.
EVENTS = {
    "conversions": re.compile("conver|cvr|purchas|install|order|sale|buy|bought|sign.?up", re.IGNORECASE),
    "clicks": re.compile("click|clk", re.IGNORECASE),
}


class Objection(NamedTuple):
    """What one guard has against a version. `reason` ends with a cure."""

    guard: str
    reason: str


@dataclass(frozen=True)
class Proposal:
    """A model that is about to serve from a folder."""

    manifest: Manifest
    state: State
    live: Manifest | None  # None if no version is live, or its manifest cannot be read
    serving: frozenset[str]  # the manifest `version` of the live version and of the canary
    superseded: frozenset[str]  # likewise of those that were live before
    catalogue_fault: str | None = None  # why the model cannot score the folder's catalogue

    @property
    def lineage(self) -> list[str]:
        """The model's own `version` and its ancestors', newest first, up to the first that is serving."""
        versions = []
        for version in (self.manifest.version, *_ancestors(self.manifest)):
            versions.append(version)
            if version in self.serving:
                break
        return versions

    @property
    def continues_serving(self) -> bool:
        """Whether it is or descends from a model in use, whose faults somebody has already accepted."""
        return self.lineage[-1] in self.serving


class Gain(NamedTuple):
    """The share of the base rate's log loss that a model saved on its validation rows."""

    share: float
    error: float
    clicks: float


def hold(proposal: Proposal) -> str | None:
    if not proposal.state.held:
        return None
    return (
        f"a rollback holds the folder at {proposal.state.live}; once its cause is mended, give --release-hold"
    )


def rolled_back(proposal: Proposal) -> str | None:
    for version in proposal.lineage:
        if version in proposal.state.rolled_back:
            if version == proposal.manifest.version:
                return "this version was rolled back; publish a mended one"
            return f"it is an update of {version}, which was rolled back; update the live version instead"
    return None


def stale(proposal: Proposal) -> str | None:
    """Such as an hourly update that was still running when a retrained model went live."""
    if proposal.continues_serving or proposal.live is None:
        return None
    ancestors = _ancestors(proposal.manifest)
    is_sibling = not set(ancestors).isdisjoint(_ancestors(proposal.live))
    if is_sibling and _learnt_files(proposal.live) <= _learnt_files(proposal.manifest):
        return None
    if not is_sibling and proposal.superseded.isdisjoint(ancestors):
        return None
    return (
        f"it is an update of {ancestors[0]}, and would undo what the live version {proposal.state.live} "
        "has learnt since; update the live version instead"
    )


def new_field(proposal: Proposal) -> str | None:
    state = proposal.state
    new = [field for field in proposal.manifest.names if field not in state.live_fields]
    if not new or state.live is None:
        return None
    return (
        f"it needs {', '.join(map(repr, new))}, which the live version {state.live} lacks; "
        "make sure that callers send it"
    )


def catalogue(proposal: Proposal) -> str | None:
    return proposal.catalogue_fault


def interrupted(proposal: Proposal) -> str | None:
    training = proposal.manifest.training
    if proposal.continues_serving or not training or not training.interrupted:
        return None
    return "its training was interrupted; train it again"


def other_event(proposal: Proposal) -> str | None:
    """Such as a conversion model in a click model's folder. A label that was merely renamed passes."""
    new = proposal.manifest
    live = proposal.live
    if proposal.continues_serving or live is None:
        return None
    is_renamed = None not in (new.label, live.label) and str(new.label).lower() != str(live.label).lower()
    if is_renamed and _are_different_events(new, live):
        return f"it predicts {new.label!r}, and the live version {live.label!r}; give it a folder of its own"
    if _are_rates_apart(new, live, RENAMED_RATE_FACTOR if is_renamed else RATE_FACTOR):
        return (
            f"its label {new.label!r} has a rate of {_click_rate(new):.3g}, and the live version's "
            f"{live.label!r} {_click_rate(live):.3g}; check its --label and --sampled-at, "
            "and give a conversion model a folder of its own"
        )
    return None


def base_rate(proposal: Proposal) -> str | None:
    training = proposal.manifest.training
    gain = _gain(training)
    if training is None or gain is None:
        return None
    # An odd hour can put any model behind that hour's own rate, so an update answers to its parent.
    if proposal.serving.intersection(proposal.lineage[:2]) or (training.update and training.update.wild):
        return None
    figure = f"(normalised entropy {1 - gain.share:.3f} on its validation rows)"
    if -gain.share > max(BASE_RATE_MARGIN, STANDARD_ERRORS * gain.error):
        return f"it is worse than predicting the base rate {figure}; look at its training data"

    live = _gain(proposal.live.training if proposal.live else None)
    has_learnt_nothing = gain.share < NO_GAIN and gain.clicks >= ENOUGH_CLICKS and not training.update
    if has_learnt_nothing and live and live.share > max(CLEAR_GAIN, STANDARD_ERRORS * live.error):
        return (
            f"it is no better than the base rate {figure}, and the live version is far better; "
            "check that its labels belong to its rows"
        )
    return None


def worse_than_parent(proposal: Proposal) -> str | None:
    training = proposal.manifest.training
    if proposal.manifest.version in proposal.serving or not training or not training.update:
        return None
    trial = training.update.trial
    if trial is None or not is_clearly_worse(trial.new.log_loss, trial.old.log_loss, trial.error):
        return None
    return (
        f"its log loss is {trial.new.log_loss:.5f} against its parent's {trial.old.log_loss:.5f}, "
        "on rows that neither had learnt; look at the rows of the update"
    )


Guard = Callable[[Proposal], str | None]

GUARDS: dict[str, Guard] = {
    HOLD: hold,
    "rolled-back": rolled_back,
    "stale": stale,
    NEW_FIELD: new_field,
    "catalogue": catalogue,
    "interrupted": interrupted,
    "label": other_event,
    "base-rate": base_rate,
    "parent": worse_than_parent,
}


def enforce(proposal: Proposal, guards: Iterable[str], action: str, *, force: bool) -> list[Objection]:
    """Raises with every objection at once, or with `force` gives them. `action` is such as "publish v2"."""
    objections = []
    for name in guards:
        reason = GUARDS[name](proposal)
        if reason is not None:
            objections.append(Objection(name, reason))
    if force or not objections:
        return objections
    lines = [f"refused to {action}", *(f"  {guard} guard: {reason}" for guard, reason in objections)]
    if any(each.guard != HOLD for each in objections):
        lines.append(f"--force overrides {'all of these' if objections[1:] else 'this'}")
    raise FwfmError("\n".join(lines))


def _ancestors(manifest: Manifest) -> tuple[str, ...]:
    return manifest.training.ancestors if manifest.training else ()


def _learnt_files(manifest: Manifest) -> set[str]:
    return set(manifest.training.learnt_files if manifest.training else ())


def _are_different_events(new: Manifest, live: Manifest) -> bool:
    """They are if one log had both labels as columns, or if their names say so."""
    if new.label in column_names(live) or live.label in column_names(new):
        return True
    events = {_event(new.label or ""), _event(live.label or "")}
    return len(events) == 2 and None not in events


def _event(label: str) -> str | None:
    return next((event for event, words in EVENTS.items() if words.search(label)), None)


def _click_rate(manifest: Manifest) -> float | None:
    """Format 1 has only the mean score on the validation rows, which is close."""
    training = manifest.training
    if training is None:
        return None
    if training.click_rate is None and training.reference:
        return training.reference.click_probability
    return training.click_rate


def _are_rates_apart(new: Manifest, live: Manifest, factor: float) -> bool:
    """By more than `factor`, even if each log's count of clicks was luck."""
    logarithms = []
    variance = 0.0
    for manifest in (new, live):
        rate = _click_rate(manifest)
        if not rate or not manifest.training:
            return False
        logarithms.append(math.log(rate))
        variance += 1 / max(manifest.training.rows * rate, manifest.training.valid_clicks or 0, 1)
    return abs(logarithms[0] - logarithms[1]) > max(math.log(factor), STANDARD_ERRORS * math.sqrt(variance))


def _gain(training: Training | None) -> Gain | None:
    if not training or not training.valid or training.valid_error is None:
        return None
    entropy = training.valid.normalized_entropy
    if not entropy:
        return None
    base_loss = training.valid.log_loss / entropy
    return Gain(1 - entropy, training.valid_error / base_loss, training.valid_clicks or 0)
