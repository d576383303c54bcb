"""Which rows train the model, and which judge it."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.errors import BadValue, FwfmError
from fwfm_export.dataset.reading import RawRows

HELD_OUT = 0.1
MOST_HELD_OUT = 500_000  # more would cost training rows and time, and tell nothing new

Mask = NDArray[np.bool_]


def require_both_classes(labels: NDArray[np.uint8], which: str, least: int = 1) -> None:
    clicks = int(labels.sum())
    if clicks in (0, len(labels)):
        raise FwfmError(
            f"{which} hold only one class: all {len(labels):,} are {'clicks' if clicks else 'non-clicks'}; "
            "a model needs both, so check --label or give more rows"
        )
    if min(clicks, len(labels) - clicks) < least:
        raise FwfmError(
            f"{which} hold {clicks:,} click(s) and {len(labels) - clicks:,} non-click(s), "
            "too few to hold out some of each; give more rows, or --valid"
        )


def random_rows(labels: NDArray[np.uint8], random: np.random.Generator) -> Mask:
    """The same share of the clicks and of the non-clicks, and at least one of each."""
    share, held = min(HELD_OUT, MOST_HELD_OUT / len(labels)), np.zeros(len(labels), bool)
    for label in (0, 1):
        rows = np.flatnonzero(labels == label)
        held[random.choice(rows, max(round(share * len(rows)), 1), replace=False)] = True
    return held


def latest_rows(raw: RawRows, column: str, rows: int) -> Mask:
    """The last tenth by time. Rows of the same time stay together, so a column of days gives whole days."""
    times = np.concatenate([_times(start, chunk) for start, chunk in raw.chunks(column) if start < rows])
    if times.min() == times.max():
        raise FwfmError(f"every row has the same {column!r}, so none is latest; leave out --time-column")
    held = times >= np.quantile(times, 1 - HELD_OUT, method="higher")
    return np.asarray(times > times.min() if held.all() else held)


def _times(start: int, column: pl.Series) -> NDArray[np.float64]:
    text = column.cast(pl.String).str.strip_chars()
    # Year first only: 03/04/2026 is March or April, by where it was written.
    dates = text.str.replace(r"^(\d{4})[-/](\d\d?)[-/](\d\d?)[ T]?", "$1-$2-${3}T")
    dates = dates.str.replace(r"T$", "T00:00").str.replace(r"T(\d\d?:\d\d)($|[Z+-])", "T$1:00$2")
    dates = dates.str.replace(r" ?(Z|UTC)$", "+00:00").str.replace(r"T[\d:.]+$", "$0+00:00")
    times = text.cast(pl.Float64, strict=False)
    if times.has_nulls():
        parsed = dates.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", strict=False, time_unit="us")
        times = times.fill_null(parsed.dt.epoch("us") / 1e6)
    unreadable = ~times.is_finite().fill_null(False)
    if unreadable.any():
        row = unreadable.arg_true()[0]
        found = repr(text[row][:40]) if text[row] else "an empty cell"
        raise BadValue(column.name, start + row, f"{found} is no time; write a number or 2026-12-31 23:59:59")
    return times.to_numpy()
