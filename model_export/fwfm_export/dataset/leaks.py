"""Columns that are written after the click, and so tell the label that a request cannot know."""

import math

import numpy as np
from numpy.typing import NDArray

from fwfm_export.dataset.profile import Profile

CERTAIN = 0.995  # no honest field predicts a click so surely
FEWEST_ROWS = 10
LOG_CHANCE = math.log(1e-6)

Counts = NDArray[np.float64]  # of rows, for each of a column's values


def gives_label_away(column: Profile) -> bool:
    clicked = column.tally["clicked"]
    unclicked = column.tally["rows"] - clicked
    if min(clicked.sum(), unclicked.sum()) < FEWEST_ROWS:
        return False
    if column.log.outcome_columns.impressions is None:
        return _only_clicks_differ(clicked, unclicked) or _separates(clicked, unclicked)
    # A row of many impressions nearly always has a click, so being large must not pass for a leak.
    # Spend, conversions and click rates are amounts, which are 0 or missing where nothing was clicked.
    if not _only_clicks_differ(clicked, unclicked) or not (column.numbers >= 0).all():
        return False
    positive = column.sample.take(column.numbers > 0)
    return len(positive) > 1 and bool((positive["clicked"] == positive["rows"]).all())


def _only_clicks_differ(clicked: Counts, unclicked: Counts) -> bool:
    """The non-clicks all have one value, and the others go with clicks: a conversion, a time on the page."""
    others = np.arange(len(clicked)) != unclicked.argmax()
    rows = clicked[others].sum() + unclicked[others].sum()
    if rows < FEWEST_ROWS or unclicked[others].sum() > (1 - CERTAIN) * min(rows, unclicked.sum()):
        return False
    click_rate = clicked.sum() / (clicked.sum() + unclicked.sum())
    return bool(rows * math.log(click_rate) < LOG_CHANCE)


def _separates(clicked: Counts, unclicked: Counts) -> bool:
    """Each value goes with one label alone, as an event's type does. A value seen once proves nothing."""
    pure = (clicked + unclicked > 1) & ((clicked == 0) | (unclicked == 0))
    return all(rows[pure].sum() >= CERTAIN * rows.sum() for rows in (clicked, unclicked))
