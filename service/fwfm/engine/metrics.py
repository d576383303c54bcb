"""The counters in shared memory, read out for Prometheus as totals over all processes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from fwfm.engine.health import check_health
from fwfm.engine.refusals import STATUSES
from fwfm.engine.registry import Registry
from fwfm.engine.shared import LOAD_RESULTS, PROBABILITIES, RESTART_REASONS, ROWS, SECONDS

RETIRED_IN_FULL = 3  # older versions keep only their count of predictions, so that scrapes stay small


def add_histogram(
    family: HistogramMetricFamily, labels: list[str], bounds: Sequence[float], rows: NDArray[Any]
) -> None:
    *counts, total = rows.sum(0).tolist()
    edges = map(floatToGoString, (*bounds, float("inf")))
    family.add_metric(labels, list(zip(edges, np.cumsum(counts).tolist(), strict=True)), total)


def histogram(name: str, description: str, bounds: Sequence[float], rows: NDArray[Any]) -> Metric:
    family = HistogramMetricFamily(name, description)
    add_histogram(family, [], bounds, rows)
    return family


def total(name: str, description: str, cells: NDArray[Any]) -> Metric:
    return CounterMetricFamily(name, description, int(cells.sum()))


def attempts(name: str, description: str, counts: NDArray[Any]) -> Metric:
    family = CounterMetricFamily(name, description, labels=["result"])
    for result, count in zip(LOAD_RESULTS, counts.tolist(), strict=True):
        family.add_metric([result], count)
    return family


def version_gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, description, labels=["model", "version", *labels])


class ServerMetrics(Collector):
    """Any worker can answer a scrape for the whole server."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._shared = registry.shared

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._health()
        yield from self._scores()
        yield from self._versions()
        yield from self._catalogue()

    def _traffic(self) -> Iterator[Metric]:
        shared = self._shared
        requests = CounterMetricFamily("fwfm_requests", "Scoring requests, by HTTP status", labels=["code"])
        for status in sorted(STATUSES):
            requests.add_metric([str(status)], int(shared.requests[:, status].sum()))
        yield requests
        description = "From a request's arrival to its reply"
        yield histogram("fwfm_request_duration_seconds", description, SECONDS, shared.request_seconds)
        description = "From a request's last byte to its decoding"
        yield histogram("fwfm_queue_duration_seconds", description, SECONDS, shared.queue_seconds)
        yield histogram("fwfm_batch_rows", "Candidates per model run", ROWS, shared.batch_rows)
        yield GaugeMetricFamily("fwfm_connections", "Open connections", int(shared.connections_open.sum()))
        description = "Connections closed for want of time, descriptors or memory"
        yield total("fwfm_connections_refused", description, shared.connections_refused)

    def _health(self) -> Iterator[Metric]:
        shared = self._shared
        health = check_health(shared)
        unready = health.status == "unready"
        yield GaugeMetricFamily("fwfm_unready", "1 while a fault keeps the server from being ready", unready)
        yield GaugeMetricFamily("fwfm_problems", "How many /health/ready lists", len(health.problems))
        description = "Processes that were replaced"
        restarts = CounterMetricFamily("fwfm_process_restarts", description, labels=["role", "reason"])
        by_role = {
            "worker": shared.restarts[: shared.workers].sum(0),
            "loader": shared.restarts[shared.loader],
        }
        for role, counts in by_role.items():
            for reason, count in zip(RESTART_REASONS, counts.tolist(), strict=True):
                restarts.add_metric([role, reason], count)
        yield restarts
        yield total("fwfm_log_lines_dropped", "Lines that standard error did not take", shared.lines_dropped)
        yield attempts("fwfm_model_loads", "Attempts to load a version", shared.loads)

    def _scores(self) -> Iterator[Metric]:
        by_version = ["model", "version"]
        by_field = [*by_version, "field"]
        predictions = CounterMetricFamily("fwfm_predictions", "Candidates scored", labels=by_version)
        scores = HistogramMetricFamily("fwfm_click_probability", "Every score", labels=by_version)
        null = CounterMetricFamily("fwfm_field_null", "Scored values outside the vocabulary", labels=by_field)
        missing = CounterMetricFamily("fwfm_field_missing", "Scored missing values", labels=by_field)
        for model, rollout in self._shared.lineup.read().rollouts.items():
            shared = self._shared.models[model]
            in_full = rollout.in_use + rollout.retired[:RETIRED_IN_FULL]
            for staged in rollout.in_use + rollout.retired:
                predictions.add_metric([model, staged.name], shared.probabilities[staged.slot, :, :-1].sum())
            for staged in in_full:
                add_histogram(scores, [model, staged.name], PROBABILITIES, shared.probabilities[staged.slot])
                totals = shared.field_counts(staged.slot, len(staged.fields)).sum(0).tolist()
                for family, counts in zip((null, missing), totals, strict=True):
                    for field, count in zip(staged.fields, counts, strict=True):
                        family.add_metric([model, staged.name, field], count)
        yield from (predictions, scores, null, missing)

    def _versions(self) -> Iterator[Metric]:
        info = version_gauge("fwfm_model_info", "1 for each version in use", "role")
        created = version_gauge("fwfm_model_created_timestamp_seconds", "When the version was exported")
        null = version_gauge("fwfm_reference_null_ratio", "Validation values outside the vocabulary", "field")
        missing = version_gauge(
            "fwfm_reference_missing_ratio", "Validation values that were missing", "field"
        )
        mean = version_gauge("fwfm_reference_click_probability", "Mean score on the validation data")
        for name, model in self._registry.lineup.models.items():
            for version, role in zip(model.in_use, ("live", "canary"), strict=False):
                labels = [name, version.name]
                manifest = version.model.manifest
                info.add_metric([*labels, role], 1)
                created.add_metric(labels, manifest.created.timestamp())
                reference = manifest.training and manifest.training.reference
                if reference:
                    mean.add_metric(labels, reference.click_probability)
                    for family, ratios in ((null, reference.null_ratio), (missing, reference.missing_ratio)):
                        for field, ratio in ratios.items():
                            family.add_metric([*labels, field], ratio)
        yield from (info, created, null, missing, mean)

    def _catalogue(self) -> Iterator[Metric]:
        shared = self._shared
        lineup = self._registry.lineup
        yield attempts("fwfm_catalogue_loads", "Attempts to load a catalogue", shared.catalogue_loads)
        yield total("fwfm_catalogue_unknown_ids", "Requested ids that it lacked", shared.unknown_ids)
        if lineup.catalogue is None:
            return
        about = lineup.catalogue.catalogue.about
        yield GaugeMetricFamily("fwfm_catalogue_ads", "How many it holds", about.ads)
        created = about.created.timestamp()
        yield GaugeMetricFamily("fwfm_catalogue_created_timestamp_seconds", "When it was written", created)
        null = version_gauge(
            "fwfm_catalogue_null_ratio", "Ads whose value is outside the vocabulary", "field"
        )
        missing = version_gauge("fwfm_catalogue_missing_ratio", "Ads whose value is missing", "field")
        for name, model in lineup.models.items():
            for version in model.in_use:
                ads = lineup.catalogue.ads.get(version.staged.folder)
                if ads is None:
                    continue
                for field in ads.names:
                    null.add_metric([name, version.name, field], ads.coverage.null[field])
                    missing.add_metric([name, version.name, field], ads.coverage.missing[field])
        yield from (null, missing)
