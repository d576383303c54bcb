"""`fwfm train`."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fwfm.bundle.files import read_manifest
from fwfm.bundle.manifest import Manifest, Metrics, Training
from fwfm.metrics import measure
from fwfm_export import processes
from fwfm_export.data import Paths
from fwfm_export.dataset.dataset import Dataset, open_dataset
from fwfm_export.evaluation import no_better_than_base_rate
from fwfm_export.export import refuse_existing
from fwfm_export.training import lineage
from fwfm_export.training.checkpoint import Checkpoint, OtherColumns
from fwfm_export.training.fitting import Fitted, finish, fit
from fwfm_export.training.loop import require_device
from fwfm_export.training.loss import sigmoid
from fwfm_export.training.models import with_groups_resolved
from fwfm_export.training.options import read_options
from fwfm_export.training.records import Validation
from fwfm_export.training.threads import training_threads, without_denormals

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """What `train` made. `valid` was measured before the model learnt any held-out rows."""

    manifest: Manifest
    valid: Metrics
    test: Metrics | None
    parameters: int
    epochs: int
    rows_per_second: float  # of the training steps alone
    interrupted: bool


def train(
    data: Paths,
    out: str | Path,
    *,
    valid: Paths | None = None,
    test: Paths | None = None,
    like: str | Path | None = None,
    **options: Any,
) -> Trained:
    """Trains on the click log `data` and writes the bundle `out`.

    `options` are the command's, with underscores: `numeric=["price"]`, `groups={"ad": ["ad", "brand"]}`.
    Under torchrun every process calls this and gets the result, and the first writes the bundle.
    """
    refuse_existing(out)
    earlier = None if like is None else read_manifest(Path(like))
    chosen = read_options(options, earlier)
    require_device(chosen)
    with (
        processes.joining(),
        training_threads(chosen.workers),
        open_dataset(data, valid, test, chosen, earlier) as dataset,
    ):
        files = lineage.fingerprints(dataset.log.table) if processes.is_first() else []
        with without_denormals():
            fitted = fit(dataset, with_groups_resolved(chosen, dataset))
        if processes.is_first():
            return processes.from_first(_finish_and_write(fitted, dataset, files, earlier, out))
        processes.wait_for_all()
        return processes.from_first(None)


def _finish_and_write(
    fitted: Fitted,
    dataset: Dataset,
    files: list[lineage.Fingerprint],
    earlier: Manifest | None,
    out: str | Path,
) -> Trained:
    attempt = fitted.attempt
    checkpoint = fitted.checkpoint
    try:
        if not attempt.interrupted:
            with without_denormals():
                checkpoint = finish(fitted, dataset)
    except KeyboardInterrupt:
        attempt.interrupted = True
    reference = _as_finished(fitted.validation, checkpoint, dataset).reference(dataset.coverage)
    test_metrics = None
    if dataset.test is not None:
        tested = dataset.test.all
        test_metrics = measure(tested.outcomes, sigmoid(checkpoint.logits(dataset.test, tested)))
    if attempt.interrupted:
        log.warning("interrupted: keeping the best model so far, marked so that `publish` refuses it")
    elif dataset.log.times is None or dataset.held_out is None:
        _warn_if_miscalibrated(fitted.validation)

    source = dataset.log
    roles = source.outcome_columns
    ignored = tuple(dict.fromkeys([*dataset.ignored, *(earlier.ignored if earlier else ())]))
    training = Training(
        rows=fitted.rows,
        parameters=checkpoint.network.parameter_count(),
        epochs=attempt.epochs,
        test=test_metrics,
        reference=reference,
        options=checkpoint.options.kept() | {"label": roles.label},
        history=attempt.history,
        interrupted=attempt.interrupted,
        click_rate=fitted.click_rate,
        learnt_files=lineage.remembered((), files),
        **fitted.validation.record(),
    )
    columns = OtherColumns(roles.label, roles.weight, roles.impressions, source.time_column, ignored)
    processes.wait_for_all()  # a job that has lost a process writes nothing
    manifest = checkpoint.export(out, columns, training)
    log.info("wrote %s, version %s", out, manifest.version)
    assert training.valid
    if no_better_than_base_rate(training.valid):
        log.warning("on the validation rows the model is no better than always predicting their click rate")
    return Trained(
        manifest=manifest,
        valid=training.valid,
        test=test_metrics,
        parameters=training.parameters,
        epochs=attempt.epochs,
        rows_per_second=attempt.rows_per_second,
        interrupted=attempt.interrupted,
    )


def _as_finished(validation: Validation, checkpoint: Checkpoint, dataset: Dataset) -> Validation:
    """Live scores are held against these, so they must have any level that the latest rows have set."""
    if dataset.log.times is None or dataset.held_out is None:
        return validation
    return Validation(dataset.held_out.outcomes, sigmoid(checkpoint.logits(dataset.log, dataset.held_out)))


def _warn_if_miscalibrated(validation: Validation) -> None:
    valid = validation.metrics()
    if valid.calibration is None or valid.auc is None:
        log.warning("the validation rows hold only one class, so they judged the model poorly; give more")
    elif abs(math.log(valid.calibration)) > 0.1 + 3 / math.sqrt(validation.outcomes.logged_clicks.sum()):
        log.warning(
            "the model predicts %.2f times the validation rows' clicks: their click rate has moved, or they "
            "are sampled otherwise than --sampled-at says (a --valid file is taken as unsampled)",
            valid.calibration,
        )
