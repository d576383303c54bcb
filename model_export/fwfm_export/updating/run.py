"""`fwfm update`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, overload

from fwfm.bundle.files import MANIFEST, read_manifest
from fwfm.bundle.manifest import Manifest, Metrics, Training, Trial, Update
from fwfm.errors import FwfmError
from fwfm.folder.commands import current_state
from fwfm.metrics import loss_gap
from fwfm_export.data import DataOptions, Paths, Table, open_table
from fwfm_export.dataset.coverage import measure_coverage
from fwfm_export.dataset.log import ClickLog, open_log
from fwfm_export.export import refuse_existing
from fwfm_export.training import lineage
from fwfm_export.training.checkpoint import Checkpoint, OtherColumns
from fwfm_export.training.options import read_options
from fwfm_export.training.threads import training_threads, without_denormals
from fwfm_export.updating.period import Period, learn_period

logger = logging.getLogger(__name__)

REMEMBERED_ANCESTORS = 200
RATE_CLICKS = 100  # so many move the recorded click rate halfway


@dataclass(frozen=True)
class Updated:
    """`before` is how the old model did on the new rows. `added` and `dropped` count features."""

    manifest: Manifest
    before: Metrics
    rows: int
    added: int
    dropped: int


@overload
def update(
    source: str | Path, data: Paths, out: str | Path, *, skip_learnt: Literal[False] = False, **options: Any
) -> Updated: ...
@overload
def update(
    source: str | Path, data: Paths, out: str | Path, *, skip_learnt: bool, **options: Any
) -> Updated | None: ...
def update(
    source: str | Path, data: Paths, out: str | Path, *, skip_learnt: bool = False, **options: Any
) -> Updated | None:
    """Goes on training `source`, a bundle or a model folder's live version, on `data` alone.

    `options` are `workers`, and those that describe DATA, such as `weight="w"`, which default to the model's.
    With `skip_learnt`, files that it has learnt are passed over, and if that is all of them it gives None.
    """
    refuse_existing(out)
    DataOptions.checked({name: value for name, value in options.items() if name != "workers"})
    bundle = _bundle_of(Path(source))
    parent = read_manifest(bundle)
    old = Checkpoint.load(bundle, parent)
    assert parent.training

    reading = read_options(options, parent)
    if "label" not in options:
        reading = reading.model_copy(update={"label": None})  # the model's is used where DATA has it
    files = lineage.fingerprints(open_table(data, reading), parent.training.learnt_files)
    if skip_learnt:
        files = lineage.unlearnt(parent.training.learnt_files, files)
        if not files:
            logger.info("the model has learnt every file, so nothing is written")
            return None
    lineage.refuse_repeats(parent.training.learnt_files, files)
    table = Table([file.source for file in files], reading)
    with training_threads(reading.workers), open_log(table, parent) as log, without_denormals():
        period = learn_period(old, log)
        changes = _changes(parent.version, parent.training, period, log, old)
    changes["learnt_files"] = lineage.remembered(parent.training.learnt_files, files)
    training = Training.model_validate(parent.training.model_dump() | changes)

    columns = OtherColumns(
        parent.label, parent.weight_column, parent.impressions_column, parent.time_column, parent.ignored
    )
    manifest = period.checkpoint.export(out, columns, training)
    logger.info("wrote %s, version %s", out, manifest.version)
    return Updated(manifest, period.before, log.rows, period.added, period.dropped)


def _bundle_of(source: Path) -> Path:
    if not source.is_dir() or (source / MANIFEST).exists():
        return source
    live = current_state(source).live
    if live is None:
        raise FwfmError(f"{source} is no bundle, and has no live version; `fwfm train` one, and publish it")
    logger.info("updating %s, the live version of %s", live, source)
    return source / live


def _changes(
    version: str, parent: Training, period: Period, log: ClickLog, old: Checkpoint
) -> dict[str, Any]:
    """How the new model's record differs from its parent's."""
    changes: dict[str, Any] = dict.fromkeys(["test", "valid", "valid_id", "valid_clicks", "valid_error"])
    changes["rows"] = parent.rows + log.rows
    changes["ancestors"] = (version, *parent.ancestors)[:REMEMBERED_ANCESTORS]
    changes["parameters"] = period.checkpoint.network.parameter_count()

    trial = None
    if period.tried is not None:
        part, new, before = period.tried
        changes |= new.record()
        error = loss_gap(new.outcomes, new.probabilities, before.probabilities).error
        trial = Trial(new=changes["valid"], old=before.metrics(), error=error, clicks=changes["valid_clicks"])
        changes["reference"] = new.reference(measure_coverage(log, part, old.vocabulary))
    if parent.click_rate is not None and not period.wild:
        outcomes = log.all.outcomes
        expected = outcomes.logged.sum() * parent.click_rate
        share = expected / (expected + RATE_CLICKS)
        changes["click_rate"] = (1 - share) * parent.click_rate + share * outcomes.click_rate
    changes["update"] = Update(
        parent=version,
        number=parent.update.number + 1 if parent.update else 1,
        before=period.before,
        trial=trial,
        added=period.added,
        dropped=period.dropped,
        wild=period.wild,
    )
    return changes
