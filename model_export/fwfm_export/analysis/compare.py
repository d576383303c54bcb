"""`fwfm compare`: every model on one split."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.files import read_manifest
from fwfm.errors import FwfmError
from fwfm.metrics import auc_by_score, losses, measure
from fwfm.outcomes import Amounts, Outcomes
from fwfm_export.data import Paths
from fwfm_export.dataset.dataset import Dataset, open_dataset
from fwfm_export.dataset.split import require_both_classes
from fwfm_export.evaluation import no_better_than_base_rate
from fwfm_export.training.fitting import finish, fit
from fwfm_export.training.loop import require_device
from fwfm_export.training.loss import sigmoid
from fwfm_export.training.models import Unsuitable, with_groups_resolved
from fwfm_export.training.options import USUAL_DIM, LinearTerm, ModelKind, Options, read_options
from fwfm_export.training.threads import training_threads, without_denormals

log = logging.getLogger(__name__)

BASELINES = [kind for kind in get_args(ModelKind) if kind != "fwfm"]
MODELS = (*BASELINES, "ffm-small", *(f"fwfm-{term}" for term in get_args(LinearTerm)), "fwfm-groups")
REFERENCE = "fwfm-filv"
SMALL_FFM_DIM = 2
RESAMPLES = 400

Interval = tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    """Intervals hold 95% of bootstrap resamples of the rows. Differences are from the model `against`."""

    model: str
    auc: float
    log_loss: float
    normalized_entropy: float
    parameters: int
    seconds: float
    auc_interval: Interval
    log_loss_interval: Interval
    against: str
    auc_difference: Interval
    log_loss_difference: Interval
    measured_on: str  # "test" or "valid"


@dataclass(frozen=True)
class Entry:
    """One trained model's scores for the measured rows, and what it cost."""

    probabilities: NDArray[np.float64]
    parameters: int
    seconds: float


def compare(
    data: Paths,
    *,
    valid: Paths | None = None,
    test: Paths | None = None,
    like: str | Path | None = None,
    models: Sequence[str] | None = None,
    **options: Any,
) -> list[Comparison]:
    """Takes `train`'s options. Models are measured on `test`, or without it on the validation rows."""
    earlier = None if like is None else read_manifest(Path(like))
    shared = read_options(options, earlier)
    require_device(shared)
    names = list(dict.fromkeys(models or [name for name in MODELS if shared.groups or name != "fwfm-groups"]))
    for name in names:
        if name not in MODELS:
            raise FwfmError(f"there is no model {name!r}; --models takes {', '.join(MODELS)}")
    if "fwfm-groups" in names and not shared.groups:
        raise FwfmError("fwfm-groups needs groups; give --group NAME=A,B")

    with (
        training_threads(shared.workers),
        open_dataset(data, valid, test, shared, earlier) as dataset,
        without_denormals(),
    ):
        outcomes = dataset.test.all.outcomes if dataset.test else dataset.valid.outcomes
        require_both_classes(outcomes, "the rows to measure on")
        entries = dict(_fit_each(names, dataset, with_groups_resolved(shared, dataset)))
    if not entries:
        raise FwfmError("none of these models suits this log; see above for why")
    resampled = {name: _resampled(outcomes, entry.probabilities) for name, entry in entries.items()}
    against = REFERENCE if REFERENCE in entries else next(iter(entries))

    results = []
    for name, entry in entries.items():
        metrics = measure(outcomes, entry.probabilities)
        assert metrics.auc is not None and metrics.normalized_entropy is not None
        if no_better_than_base_rate(metrics):
            log.warning("%s is no better than always predicting the measured rows' click rate", name)
        auc_interval, log_loss_interval = _intervals(resampled[name])
        auc_difference, log_loss_difference = _intervals(resampled[name] - resampled[against])
        results.append(
            Comparison(
                model=name,
                auc=metrics.auc,
                log_loss=metrics.log_loss,
                normalized_entropy=metrics.normalized_entropy,
                parameters=entry.parameters,
                seconds=entry.seconds,
                auc_interval=auc_interval,
                log_loss_interval=log_loss_interval,
                against=against,
                auc_difference=auc_difference,
                log_loss_difference=log_loss_difference,
                measured_on="test" if dataset.test else "valid",
            )
        )
    return results


def _fit_each(names: Sequence[str], dataset: Dataset, shared: Options) -> Iterator[tuple[str, Entry]]:
    for name in names:
        if len(dataset.vocabulary.fields) < 2 and name != "lr":
            log.warning("%s is left out: one field makes no pairs", name)
            continue
        log.info("%s:", name)
        try:
            yield name, _entry(dataset, _options_of(name, dataset, shared))
        except Unsuitable as error:
            log.warning("%s is left out: %s", name, error)


def _entry(dataset: Dataset, options: Options) -> Entry:
    """With test rows it is the model that `train` gives. Without, it must not learn the validation rows."""
    started = time.perf_counter()
    fitted = fit(dataset, options)
    if fitted.attempt.interrupted:
        raise KeyboardInterrupt  # a model cut short would lose unfairly
    checkpoint = finish(fitted, dataset) if dataset.test else fitted.checkpoint
    seconds = time.perf_counter() - started
    probabilities = fitted.validation.probabilities
    if dataset.test:
        probabilities = sigmoid(checkpoint.logits(dataset.test, dataset.test.all))
    return Entry(probabilities, checkpoint.network.parameter_count(), seconds)


def _options_of(name: str, dataset: Dataset, shared: Options) -> Options:
    model, _, variant = name.partition("-")
    k = shared.dim or USUAL_DIM  # one size for all, so that it is the models that are compared
    own: dict[str, Any] = {"model": model, "dim": k, "linear": None, "groups": None, "hash_size": None}
    if variant == "small":  # as many parameters as FwFM-FiLV
        n = len(dataset.vocabulary.fields)
        m = dataset.vocabulary.size
        budget = (m + n) * k + n * (n - 1) // 2 - m
        dim = max(min(SMALL_FFM_DIM, k), math.ceil(budget / (m * (n - 1))))  # few fields leave room for more
        own |= {"dim": dim, "hash_size": max(budget // ((n - 1) * dim), 1)}
    elif variant == "groups":
        own["groups"] = shared.groups
    elif variant:
        own["linear"] = variant
    return shared.model_copy(update=own)


def _resampled(outcomes: Outcomes, scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """AUC and log loss [resamples, 2]. Every model gets the same resamples, so differences are paired.

    Each logged impression is drawn a Poisson number of times, so a row of counts varies as they would.
    """
    random = np.random.default_rng(0)
    distinct, places = np.unique(scores, return_inverse=True)
    logged = outcomes.logged_clicks, outcomes.logged_non_clicks

    def drawn(counts: Amounts, weights: Amounts) -> NDArray[Any]:
        """One class's impressions at each distinct score."""
        rows = np.flatnonzero(counts)
        return np.bincount(places[rows], weights[rows] * random.poisson(counts[rows]), len(distinct))

    weights = outcomes.sampling_weights()
    if_clicked, if_not = losses(distinct)
    figures: list[tuple[float, float]] = []
    while len(figures) < RESAMPLES:
        clicks, non_clicks = map(drawn, logged, weights)
        auc = auc_by_score(clicks, non_clicks)
        if auc is not None:
            loss = (clicks @ if_clicked + non_clicks @ if_not) / (clicks.sum() + non_clicks.sum())
            figures.append((auc, float(loss)))
    return np.array(figures)


def _intervals(figures: NDArray[np.float64]) -> tuple[Interval, Interval]:
    low, high = np.percentile(figures, [2.5, 97.5], axis=0).tolist()
    return (low[0], high[0]), (low[1], high[1])


def as_table(results: Sequence[Comparison]) -> str:
    """Markdown that also lines up in a terminal."""

    def difference(result: Comparison, interval: Interval) -> str:
        low, high = interval
        mark = "*" if low * high > 0 else " "
        return "" if result.model == result.against else f"{low:+.4f} to {high:+.4f} {mark}"

    lines = [
        [
            "model",
            "AUC",
            "AUC difference",
            "log loss",
            "log loss difference",
            "normalised entropy",
            "parameters",
            "seconds",
        ]
    ]
    for each in results:
        auc = f"{each.auc:.4f} ±{np.ptp(each.auc_interval) / 2:.4f}", difference(each, each.auc_difference)
        loss = f"{each.log_loss:.4f}", difference(each, each.log_loss_difference)
        lines.append(
            [
                each.model,
                *auc,
                *loss,
                f"{each.normalized_entropy:.4f}",
                f"{each.parameters:,}",
                f"{each.seconds:.1f}",
            ]
        )
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    rows = (" | ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines)
    measured = "test rows" if results[0].measured_on == "test" else "validation rows, which also tuned them"
    return "".join(f"| {row} |\n" for row in rows) + (
        f"\nMeasured on the {measured}. Differences are from {results[0].against}, as 95% bootstrap\n"
        "intervals; only those marked * are more than the noise of these rows."
    )
