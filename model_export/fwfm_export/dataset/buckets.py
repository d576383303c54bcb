"""Where a numeric field's buckets end."""

import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field
from fwfm_export.data.outcomes import numbers_of
from fwfm_export.dataset.log import ClickLog, Part

OWN_BUCKETS = 24  # up to so many values each get a bucket
SMALLEST_BUCKET = 20
FEWEST_BUCKETS, MOST_BUCKETS = 8, 64
NUMBERS_CONSULTED = 1_000_000


def with_edges(field: Field, log: ClickLog, part: Part, min_count: int) -> Field:
    outcomes = part.outcomes
    # Each bucket's click rate must be estimated, so it is the rarer class that limits their number.
    rarer = min(outcomes.logged_clicks.sum(), outcomes.logged_non_clicks.sum())
    buckets = int(np.clip(0.6 * rarer ** (1 / 3), FEWEST_BUCKETS, MOST_BUCKETS))
    if len(part) > NUMBERS_CONSULTED:
        part = part.where(
            np.random.default_rng(0).random(len(part), np.float32) < NUMBERS_CONSULTED / len(part)
        )
    columns = (chunk.column(field.name) for chunk in log.spool.chunks(part.rows))
    numbers = np.concatenate([numbers_of(column.distinct.lone_values())[column.codes] for column in columns])
    # Buckets share out the traffic, but how small one may be depends on what was really seen.
    weights = part.outcomes.weights * float(part.outcomes.logged.sum() / part.outcomes.weights.sum())
    known = np.isfinite(numbers)
    return field.model_copy(
        update={"edges": bucket_edges(numbers[known], weights[known], buckets, min_count)}
    )


def bucket_edges(
    numbers: NDArray[np.float64], weights: NDArray[np.float64], buckets: int, min_count: int
) -> tuple[float, ...]:
    """Edges for about equally full buckets. They lie between the values, so rounding moves none across."""
    values, places = np.unique(numbers, return_inverse=True)
    counts = np.bincount(places, weights)
    running = np.cumsum(counts)
    total = running[-1] if len(running) else 0
    size = max(total // buckets if len(values) > OWN_BUCKETS else 0, SMALLEST_BUCKET, min_count)
    size = min(size, max(total // 4, 1))
    edges = []
    filled = 0
    while filled + size < total:
        last = int(np.searchsorted(running, filled + size))
        # A value that fills a bucket alone, as 0 often does, should not swallow those below it.
        if last and counts[last] >= size and running[last - 1] - filled >= size / 4:
            last -= 1
        filled = running[last]
        if total - filled >= size / 4:
            edges.append(_between(values[last], values[last + 1]))
    return tuple(edges)


def _between(low: float, high: float) -> float:
    """A short number near the middle, above `low` and at most `high`."""
    middle = low / 2 + high / 2
    short = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(
        (edge for edge in short if abs(edge - middle) < high / 4 - low / 4 and edge > low), float(high)
    )
