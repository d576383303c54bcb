"""`fwfm train`."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fwfm.bundle.files import read_manifest
from fwfm.bundle.manifest import Manifest, Metrics, Reference, Training
from fwfm.metrics import measure
from fwfm_export.data import Paths
from fwfm_export.dataset.dataset import open_dataset
from fwfm_export.export import refuse_existing, write_bundle
from fwfm_export.training.calibration import calibrate, stored_logits
from fwfm_export.training.loop import fit, one_thread, require_device
from fwfm_export.training.loss import sigmoid
from fwfm_export.training.nulls import NullRows
from fwfm_export.training.options import read_options

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    manifest: Manifest
    valid: Metrics
    test: Metrics | None
    parameters: int
    epochs: int
    rows_per_second: float  # of the training steps alone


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
    """
    refuse_existing(out)
    earlier = None if like is None else read_manifest(Path(like))
    chosen = read_options(options, earlier)
    require_device(chosen)
    with open_dataset(data, valid, test, chosen, earlier) as dataset, one_thread():
        nulls = NullRows(dataset.vocabulary.offsets, dataset.train)
        result = fit(dataset, nulls, chosen)
        calibrate(result.network, result.slope, dataset.train)
        nulls.fit(result.network)
        network, held, tested = result.network, dataset.valid, dataset.test
        scores = sigmoid(stored_logits(network, held))
        valid_metrics = measure(held.outcomes, scores)
        test_metrics = measure(tested.outcomes, sigmoid(stored_logits(network, tested))) if tested else None
    _warn_if_miscalibrated(valid_metrics, int(held.outcomes.logged_clicks.sum()))

    outcome_columns = dataset.log.outcome_columns
    settled: dict[str, Any] = {"label": outcome_columns.label, "min_count": dataset.min_count}
    settled |= {"l2": result.l2, "batch_size": result.batch_size}
    training = Training(
        rows=len(dataset.train),
        parameters=network.parameter_count(),
        epochs=result.epochs,
        valid=valid_metrics,
        test=test_metrics,
        reference=Reference(
            null_ratio=dataset.coverage.null_ratio,
            missing_ratio=dataset.coverage.missing_ratio,
            click_probability=float(np.average(scores, weights=held.outcomes.weights)),
        ),
        options=chosen.kept() | settled,
        history=result.history,
        interrupted=result.interrupted,
    )
    network.bias.data.sub_(math.log(chosen.sampling_rate))
    manifest = write_bundle(
        out,
        network.move_to("cpu"),
        dataset.vocabulary,
        model=chosen.model_name,
        sampling_rate=chosen.sampling_rate,
        ignored=list(dict.fromkeys([*dataset.ignored, *(earlier.ignored if earlier else ())])),
        label=outcome_columns.label,
        weight_column=outcome_columns.weight,
        impressions_column=outcome_columns.impressions,
        time_column=dataset.log.time_column,
        training=training,
    )
    log.info("wrote %s, version %s", out, manifest.version)
    return Trained(
        manifest, valid_metrics, test_metrics, training.parameters, result.epochs, result.rows_per_second
    )


def _warn_if_miscalibrated(valid: Metrics, clicks: int) -> None:
    if valid.calibration is None or valid.auc is None:
        log.warning("the validation rows hold only one class, so they judged the model poorly; give more")
    elif abs(math.log(valid.calibration)) > 0.1 + 3 / math.sqrt(clicks):
        log.warning(
            "the model predicts %.2f times the validation rows' clicks: their click rate has moved, or they "
            "are sampled otherwise than --sampled-at says (a --valid file is taken as unsampled)",
            valid.calibration,
        )
