"""Times as logs write them: dates, stamps of digits such as 2026030112, and Unix time in any unit."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.errors import FwfmError
from fwfm_export.data import Batch

_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = r"\d\d?[-/](?:\d\d?|[A-Za-z]{3})[-/](?:\d\d){1,2}|\d\d?\.\d\d?\.(?:19|20)\d\d"
_IN_WORDS = r"(?:[A-Za-z]{3,9},? )?(?:\d\d? [A-Za-z]{3,9}\.?|[A-Za-z]{3,9}\.? \d\d?),? (?:19|20)\d\d"
_PERIOD = r"(?:19|20)\d\d-(?:0[1-9]|1[0-2]|W\d\d|Q[1-4])$"
_COMPACT = r"(?:19|20)\d\d[01]\d[0-3]\d[-_T ][0-2]\d"
DATE = re.compile(
    rf"\[?(?:(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_IN_WORDS})(?:$|[-_T:, ]+\d)|{_PERIOD}|{_COMPACT}).*"
)

UNIX_RANGE = (3e8, 2.5e9)  # 1979 to 2049
UNIX_UNITS = (1, 1e3, 1e6, 1e9)
SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2049, as a spreadsheet numbers its dates
STAMP_YEARS = (1990, 2049)
# By a stamp's digits, what may stand before and after them to make YYYYMMDDHHMMSS.
STAMPS = {
    6: [("", "01000000"), ("20", "000000")],
    8: [("", "000000"), ("20", "0000")],
    10: [("", "0000"), ("20", "00")],
    12: [("", "00"), ("20", "")],
    14: [("", "")],
}


def read_times(batch: Batch, name: str) -> NDArray[np.float64]:
    """Numbers as they are, and dates as seconds."""
    column = batch.frame.get_column(name).alias("")
    if column.dtype.is_nested():
        raise FwfmError(f"{batch.where(0)}, column {name!r}: a list is no time")
    text = column.cast(pl.String).str.strip_chars()
    times = text.cast(pl.Float64, strict=False)
    if times.has_nulls():
        # Year first only: 03/04/2026 is March or April, by where it was written.
        dates = text.str.replace(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)[-_ T]?", "$1-$2-${3}T")
        dates = dates.str.replace(r"T$", "T00").str.replace(r"T(\d\d?)$", "T$1:00")
        dates = dates.str.replace(r"T(\d\d?:\d\d)($|[Z+-])", "T$1:00$2")
        dates = dates.str.replace(r" ?(Z|UTC)$", "+00:00").str.replace(r"T[\d:.]+$", "$0+00:00")
        parsed = dates.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", strict=False, time_unit="us")
        times = times.fill_null(parsed.dt.epoch("us") / 1e6)
    unreadable = ~times.is_finite().fill_null(False)
    if unreadable.any():
        row = unreadable.arg_true()[0]
        found = repr(text[row][:40]) if text[row] else "an empty cell"
        cure = "write a number or 2026-12-31 23:59:59"
        raise FwfmError(f"{batch.where(row)}, column {name!r}: {found} is no time; {cure}")
    return times.to_numpy()


def as_seconds(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Unix seconds, if all the numbers are stamps of one form or Unix times of one unit; else as they are."""
    for reading in (from_stamps, from_unix):
        seconds = reading(numbers)
        if seconds is not None:
            return seconds
    return numbers


def from_unix(numbers: NDArray[np.float64]) -> NDArray[np.float64] | None:
    low, high = UNIX_RANGE
    for unit in UNIX_UNITS:
        if low * unit < numbers.min() and numbers.max() < high * unit:
            return numbers / unit
    return None


def from_stamps(numbers: NDArray[np.float64]) -> NDArray[np.float64] | None:
    if not 1e5 <= numbers.min() <= numbers.max() < 1e14 or (numbers % 1).any():
        return None
    for before, after in STAMPS.get(len(str(int(numbers.min()))), []):
        # The first few tell most columns apart from stamps, and save parsing the rest.
        if _parsed(numbers[:100], before, after) is not None:
            seconds = _parsed(numbers, before, after)
            if seconds is not None:
                return seconds
    return None


def _parsed(numbers: NDArray[np.float64], before: str, after: str) -> NDArray[np.float64] | None:
    digits = before + pl.Series(numbers).cast(pl.Int64).cast(pl.String) + after
    moments = digits.str.to_datetime("%Y%m%d%H%M%S", strict=False, time_unit="ms")
    if moments.has_nulls() or not moments.dt.year().is_between(*STAMP_YEARS).all():
        return None
    return (moments.dt.epoch("ms") / 1e3).to_numpy()
