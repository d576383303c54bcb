"""Which impressions train the model, and which judge it."""

import numpy as np

from fwfm.errors import FwfmError
from fwfm.outcomes import Outcomes
from fwfm_export import processes
from fwfm_export.dataset.log import ClickLog, Part

HELD_OUT = 0.1
MOST_HELD_OUT = 500_000  # more rows would cost training rows and time, and tell nothing new


def require_both_classes(outcomes: Outcomes, which: str, least: int = 1) -> None:
    clicks = int(outcomes.logged_clicks.sum())
    non_clicks = int(outcomes.logged_non_clicks.sum())
    if not clicks or not non_clicks:
        raise FwfmError(
            f"{which} hold only one class: all {clicks + non_clicks:,} are "
            f"{'clicks' if clicks else 'non-clicks'}; a model needs both, so check --label or give more rows"
        )
    if min(clicks, non_clicks) < least:
        raise FwfmError(
            f"{which} hold {clicks:,} click(s) and {non_clicks:,} non-click(s), "
            "too few to hold out some of each; give more rows, or --valid"
        )


def hold_out(log: ClickLog, random: np.random.Generator) -> tuple[Part, Part]:
    """The log's part for training, and that for validation: the latest if it has times, else a random one."""
    whole = log.all
    if log.times is None:
        share = min(HELD_OUT, MOST_HELD_OUT / processes.count() / len(whole))
        rest, held = whole.outcomes.split(share, random)
        return whole.having(rest), whole.having(held)

    times = log.times[whole.rows]
    if times.min() == times.max():
        raise FwfmError(
            f"every row has the same {log.time_column!r}, so none is latest; leave out --time-column"
        )
    # Rows of the same time stay together, so a column of days gives whole days.
    weights = whole.outcomes.weights.astype(np.float64)
    latest = times >= -np.quantile(-times, HELD_OUT, weights=weights, method="inverted_cdf")
    if latest.all():
        latest = times > times.min()
    return whole.where(~latest), whole.where(latest)
