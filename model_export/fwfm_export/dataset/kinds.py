"""What a column's values say about it: a category, a quantity, or nothing to learn from.

Only the features' text is consulted, never a file's own types, so every format gives the same answer.
"""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.errors import BadValue

FEW = 64  # up to so many distinct decimals may well be codes
OWN_BUCKETS = 24  # up to so many values each get a bucket
SMALLEST_BUCKET = 20
FEW_TIMES = 48  # so many moments are more likely hours or launch dates than a clock's readings

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
FRACTION = r"\.\d*[1-9]"  # neither 17.0 nor the hex id 28e55712 has one
MOMENT = r"^\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}[ T:]+\d\d?:\d\d"
TIME_NAME = re.compile(r"time|date|epoch|stamp|created|when|(^|[\W_])(ts?|dt|at|ms)($|[\W_])", re.IGNORECASE)


def why_useless(name: str, seen: pl.DataFrame, commonest: pl.Series) -> str | None:
    """`seen` has each value's `count` in the training rows; `commonest` is the text of the first ones."""
    counts = seen["count"].filter(seen["count"] > 0)
    if len(counts) == 1:
        return "it has the same value in every training row"
    if _holds_timestamps(name, commonest):
        return "it holds timestamps, which never recur"
    repeated = counts.filter(counts > 1).sum()
    if repeated < counts.sum() / 100 and counts[0] < SMALLEST_BUCKET and not _fractional(commonest):
        whole = commonest.str.contains(r"^-?\d+$").all()
        return "its values hardly ever repeat" + ("; if they are quantities, name it in --numeric" * whole)
    return None


def _holds_timestamps(name: str, values: pl.Series) -> bool:
    if len(values) <= FEW_TIMES:
        return False
    if values.str.contains(MOMENT).all():
        return True
    # Ten-digit ids look like Unix time too, so the values alone do not decide.
    if not (TIME_NAME.search(name) and not name.lower().endswith("id")) and not _fractional(values):
        return False
    numbers = values.cast(pl.Float64, strict=False).to_numpy()
    return any(((numbers > 1e9 * unit) & (numbers < 2.5e9 * unit)).all() for unit in (1, 1e3, 1e6, 1e9))


def _fractional(values: pl.Series) -> bool:
    """Whether these are numbers, many of them fractions, with at most a few other words among them."""
    numbers = values.filter(values.str.contains(NUMBER))
    fractions = numbers.str.contains(FRACTION).sum()
    return fractions > len(numbers) / 10 and len(values) - len(numbers) <= (3 if fractions > FEW else 0)


def is_real_valued(name: str, seen: pl.DataFrame, commonest: pl.Series) -> bool:
    if not _fractional(commonest):
        return False
    numbers = commonest.cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        place = numbers.is_null().arg_true()[0]
        raise BadValue(name, seen["row"][place], f"{commonest[place][:40]!r} is among real numbers")
    return len(numbers) > FEW or numbers.n_unique() == len(numbers)  # 1.1 beside 1.10: versions


def bucket_edges(numbers: NDArray[np.float64], buckets: int, min_count: int) -> tuple[float, ...]:
    """Edges for about equally full buckets. They lie between the values, so rounding moves none across."""
    values, counts = np.unique(numbers, return_counts=True)
    size = max(len(numbers) // buckets if len(values) > OWN_BUCKETS else 0, SMALLEST_BUCKET, min_count)
    size = min(size, max(len(numbers) // 4, 1))
    edges, filled = [], 0
    running = np.cumsum(counts)
    while filled + size < len(numbers):
        last = int(np.searchsorted(running, filled + size))
        # A value that fills a bucket alone, as 0 often does, should not swallow those below it.
        last -= bool(last and counts[last] >= size and running[last - 1] - filled >= size / 4)
        filled = running[last]
        if len(numbers) - filled >= size / 4:
            edges.append(_between(values[last], values[last + 1]))
    return tuple(edges)


def _between(low: float, high: float) -> float:
    """A short number near the middle, above `low` and at most `high`."""
    middle = low / 2 + high / 2
    short = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(
        (edge for edge in short if abs(edge - middle) < high / 4 - low / 4 and edge > low), float(high)
    )
