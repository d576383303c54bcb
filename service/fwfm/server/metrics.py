"""Recording on the board, and reading it out for Prometheus as totals over all workers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from fwfm.compiled import kernel
from fwfm.encoding.encoded import Floats
from fwfm.server.board import PROBABILITIES, ROWS, SECONDS
from fwfm.server.plan import read_plan
from fwfm.server.refusals import STATUSES
from fwfm.server.versions import Versions

RETIRED_IN_FULL = 3  # older versions keep only their count of predictions, so that scrapes stay small
PROBABILITY_BOUNDS = np.array(PROBABILITIES)


@kernel
def observe_all(values: Floats, bounds: NDArray[np.float64], histogram: NDArray[np.float64]) -> None:
    total = 0.0
    for value in values:
        bucket = 0
        for place in range(len(bounds)):
            bucket += value > bounds[place]
        histogram[bucket] += 1
        total += value
    histogram[-1] += total


def add_histogram(
    family: HistogramMetricFamily, labels: list[str], bounds: Sequence[float], rows: NDArray[Any]
) -> None:
    *counts, total = rows.sum(0).tolist()
    edges = map(floatToGoString, (*bounds, float("inf")))
    family.add_metric(labels, list(zip(edges, np.cumsum(counts).tolist(), strict=True)), total)


class Totals(Collector):
    def __init__(self, versions: Versions) -> None:
        self._versions, self._board = versions, versions.board

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._scores()
        yield from self._models()

    def _traffic(self) -> Iterator[Metric]:
        board = self._board
        requests = CounterMetricFamily("fwfm_requests", "Scoring requests, by HTTP status", labels=["code"])
        for status in sorted(STATUSES):
            requests.add_metric([str(status)], int(board.requests[:, status].sum()))
        yield requests
        for name, description, bounds, rows in (
            (
                "request_duration_seconds",
                "From a request's arrival to its reply",
                SECONDS,
                board.request_seconds,
            ),
            (
                "queue_duration_seconds",
                "From a request's last byte to its decoding",
                SECONDS,
                board.queue_seconds,
            ),
            ("batch_rows", "Candidates per model run", ROWS, board.batch_rows),
        ):
            histogram = HistogramMetricFamily(f"fwfm_{name}", description)
            add_histogram(histogram, [], bounds, rows)
            yield histogram

    def _scores(self) -> Iterator[Metric]:
        plan, by_field = read_plan(self._versions.scratch), ["field", "version"]
        predictions = CounterMetricFamily("fwfm_predictions", "Candidates scored", labels=["version"])
        scores = HistogramMetricFamily("fwfm_click_probability", "Every score", labels=["version"])
        null = CounterMetricFamily("fwfm_field_null", "Scored values outside the vocabulary", labels=by_field)
        missing = CounterMetricFamily(
            "fwfm_field_missing", "Scored values that were missing", labels=by_field
        )
        for age, staged in enumerate(plan.in_use + plan.retired, -len(plan.in_use)):
            histograms = self._board.probabilities[staged.slot]
            predictions.add_metric([staged.name], histograms[:, :-1].sum())
            if age < RETIRED_IN_FULL:
                add_histogram(scores, [staged.name], PROBABILITIES, histograms)
                totals = self._board.field_counts(staged.slot, len(staged.fields)).sum(0).tolist()
                for family, counts in zip((null, missing), totals, strict=True):
                    for field, count in zip(staged.fields, counts, strict=True):
                        family.add_metric([field, staged.name], count)
        yield from (predictions, scores, null, missing)

    def _models(self) -> Iterator[Metric]:
        def gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"fwfm_{name}", description, labels=["version", *labels])

        loads = CounterMetricFamily("fwfm_model_loads", "Attempts to load a version", labels=["result"])
        for result, count in zip(("ok", "failed"), self._board.loads.tolist(), strict=True):
            loads.add_metric([result], count)
        info = gauge("model_info", "1 for each version in use", "role")
        created = gauge("model_created_timestamp_seconds", "When the version was exported")
        null = gauge("reference_null_ratio", "Share of validation values outside the vocabulary", "field")
        missing = gauge("reference_missing_ratio", "Share of validation values that were missing", "field")
        mean = gauge("reference_click_probability", "Mean score on the validation data")
        for version, role in zip(self._versions.in_use, ("live", "canary"), strict=False):
            manifest = version.model.manifest
            info.add_metric([version.name, role], 1)
            created.add_metric([version.name], manifest.created.timestamp())
            if reference := manifest.training and manifest.training.reference:
                mean.add_metric([version.name], reference.click_probability)
                for family, ratios in ((null, reference.null_ratio), (missing, reference.missing_ratio)):
                    for field, ratio in ratios.items():
                        family.add_metric([version.name, field], ratio)
        yield from (loads, info, created, null, missing, mean)
