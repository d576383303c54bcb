"""Lays the report's numbers out for its template. The template escapes every name."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import jinja2
import numpy as np

Numbers = dict[str, Any]
Points = Sequence[tuple[float, float]]

MOST_MAPPED_FIELDS = 60  # more cells than this could not be told apart
LISTED_PAIRS = 15
LISTED_SEGMENTS = 12  # the largest, and as many more that are miscalibrated
RAMP = ("#f4f7fb", "#bcd7ee", "#5b9fd4", "#1f5fa8", "#0b2559")


@dataclass(frozen=True)
class Axis:
    """One side of a chart, from its first tick to its last."""

    title: str
    ticks: list[float]

    @classmethod
    def covering(cls, title: str, values: Sequence[float]) -> "Axis":
        """About five round ticks."""
        low = min(values)
        high = max(values)
        span = high - low or abs(high) or 1.0
        unit = 10 ** math.floor(math.log10(span / 5))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5.001 >= span)
        first = math.floor(low / step)
        return cls(
            title, [step * place for place in range(first, max(math.ceil(high / step), first + 1) + 1)]
        )

    def share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


@dataclass(frozen=True)
class Chart:
    """Named lines on two axes."""

    x: Axis
    y: Axis
    lines: Mapping[str, Points]
    diagonal: bool = False
    dots: bool = True


@dataclass(frozen=True)
class SegmentTable:
    """The segments of one column, or of one combination of columns, that the page has room for."""

    title: str
    segments: list[Numbers]
    left_out: int


def render(numbers: Numbers) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": _figure, "fixed": _fixed}
    ranked = sorted(numbers["pairs"], key=lambda pair: (pair["strength"], pair["mutual_information"]))[::-1]
    leading = list(dict.fromkeys(name for pair in ranked for name in pair["fields"]))[:MOST_MAPPED_FIELDS]
    mapped = [field["name"] for field in numbers["fields"] if field["name"] in leading]
    return environment.get_template("report.html.jinja").render(
        **numbers,
        ramp=RAMP,
        shades=_shades(101),
        places={name: place for place, name in enumerate(mapped)},
        mapped_pairs=[pair for pair in numbers["pairs"] if all(name in leading for name in pair["fields"])],
        strongest=ranked[:LISTED_PAIRS],
        charts=_charts(numbers),
        segment_tables=_segment_tables(numbers["segments"]),
        ranked_fields=sorted(numbers["fields"], key=lambda field: -(field["importance"] or 0)),
    )


def _segment_tables(segments: list[Numbers]) -> list[SegmentTable]:
    tables = []
    for columns, group in groupby(segments, key=lambda segment: list(segment["by"])):
        found = list(group)
        miscalibrated = [each for each in found[LISTED_SEGMENTS:] if each["miscalibrated"]]
        listed = found[:LISTED_SEGMENTS] + miscalibrated[:LISTED_SEGMENTS]
        tables.append(SegmentTable(" × ".join(columns), listed, len(found) - len(listed)))
    return tables


def _charts(numbers: Numbers) -> dict[str, Chart]:
    rates = [(each["predicted"], each["actual"]) for each in numbers["calibration"]]
    span = [0, *(rate for point in rates for rate in point)]
    axes = Axis.covering("predicted click rate", span), Axis.covering("actual click rate", span)
    charts = {"Calibration": Chart(*axes, {"tenth of the rows": rates}, diagonal=True)}
    roc = [(each["false_positive_rate"], each["true_positive_rate"]) for each in numbers["roc"]]
    if roc:
        axes = Axis.covering("false positive rate", [0, 1]), Axis.covering("true positive rate", [0, 1])
        charts["ROC"] = Chart(*axes, {"ROC": roc}, diagonal=True, dots=False)
    losses = {}
    for name, key in (("validation", "valid_loss"), ("training", "train_loss")):
        curve = [(each["epoch"], each[key]) for each in numbers["learning_curve"] if key in each]
        if curve:
            losses[name] = curve
    if losses:
        epochs, values = zip(*(point for curve in losses.values() for point in curve), strict=True)
        axes = Axis.covering("epoch", [0, 5, *epochs]), Axis.covering("log loss", values)
        charts["Learning curve"] = Chart(*axes, losses)
    return charts


def _figure(value: float, digits: int = 3) -> str:
    return f"{value:.{digits}g}"


def _fixed(value: float | None, decimals: int) -> str:
    return "–" if value is None else f"{value:.{decimals}f}"


def _shades(count: int) -> list[str]:
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in RAMP])
    channels = [np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(RAMP)), each) for each in stops.T]
    return ["#" + shade.tobytes().hex() for shade in np.stack(channels, 1).round().astype(np.uint8)]
