"""Columns that are written after the click, and so tell the label that a request cannot know."""

import math

import polars as pl

from fwfm_export.dataset.profile import Profile

CERTAIN = 0.995  # no honest field predicts a click so surely
FEWEST_ROWS = 10
LOG_CHANCE = math.log(1e-6)


def gives_label_away(column: Profile) -> bool:
    tally = column.tally.with_columns(unclicked=pl.col("rows") - pl.col("clicked"))
    if min(tally["clicked"].sum(), tally["unclicked"].sum()) < FEWEST_ROWS:
        return False
    if column.log.outcome_columns.impressions is None:
        return _only_clicks_differ(tally) or _separates(tally)
    # A row of many impressions nearly always has a click, so being large must not pass for a leak.
    # Spend, conversions and click rates are amounts, which are 0 or missing where nothing was clicked.
    with_values = column.sample.filter(pl.Series(column.numbers != 0))
    amounts = len(with_values) > 1 and (column.numbers >= 0).all()
    return bool(
        amounts and (with_values["clicked"] == with_values["rows"]).all() and _only_clicks_differ(tally)
    )


def _only_clicks_differ(tally: pl.DataFrame) -> bool:
    """The non-clicks all have one value, and the others go with clicks: a conversion, a time on the page."""
    others = tally.sort("unclicked", descending=True).slice(1)
    rows = float(others["rows"].sum())
    unclicked = float(tally["unclicked"].sum())
    if rows < FEWEST_ROWS or others["unclicked"].sum() > (1 - CERTAIN) * min(rows, unclicked):
        return False
    click_rate = float(tally["clicked"].sum()) / float(tally["rows"].sum())
    return rows * math.log(click_rate) < LOG_CHANCE


def _separates(tally: pl.DataFrame) -> bool:
    """Each value goes with one label alone, as an event's type does. A value seen once proves nothing."""
    pure = tally.filter(pl.col("rows") > 1, (pl.col("clicked") == 0) | (pl.col("unclicked") == 0))
    return all(pure[label].sum() >= CERTAIN * float(tally[label].sum()) for label in ("clicked", "unclicked"))
