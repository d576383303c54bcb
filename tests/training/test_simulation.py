from itertools import combinations

import polars as pl
import pytest

from fwfm.errors import FwfmError
from fwfm_export import simulate
from fwfm_export.simulation import PLANTED, VALUES, impressions


def test_a_seed_fixes_the_rows_in_every_format(tmp_path):
    for name, seed in [("a.csv", 1), ("a.parquet", 1), ("a.tsv.gz", 1), ("b.csv", 2)]:
        simulate(500, tmp_path / name, seed=seed)
    rows = pl.read_parquet(tmp_path / "a.parquet").rows()
    assert len(rows) == 500
    assert rows == pl.read_csv(tmp_path / "a.csv").rows() != pl.read_csv(tmp_path / "b.csv").rows()
    assert rows == pl.read_csv(tmp_path / "a.tsv.gz", separator="\t").rows()


def test_the_planted_pairs_stand_out_in_order_and_hold_for_another_seed():
    log, other = (pl.concat(impressions(300_000, seed)) for seed in (1, 2))
    rate = log["click"].mean()
    assert 0.03 < rate < 0.05

    def interaction(frame, a, b):
        lift = pl.col("click").mean()
        expected = frame.with_columns(expected=lift.over(a) * lift.over(b) / lift)
        excess = (pl.col("click") - pl.col("expected")).sum() / pl.col("expected").sum().sqrt()
        return expected.group_by(a, b).agg(excess=excess).sort(a, b)["excess"]

    fields = ["site", "advertiser", "device", "ad_format", "age", "product", "hour", "country"]
    agreement = {
        pair: interaction(log, *pair).dot(interaction(other, *pair)) for pair in combinations(fields, 2)
    }
    assert set(fields) < set(VALUES)
    assert sorted(agreement, key=agreement.get, reverse=True)[: len(PLANTED)] == list(PLANTED)


def test_no_rows_are_refused(tmp_path):
    with pytest.raises(FwfmError, match="at least 1"):
        simulate(0, tmp_path / "log.csv")


def test_the_market_changes_by_the_day_and_its_clicks_follow_its_true_rates():
    first, second, later = (pl.concat(impressions(40_000, day=day, true_rates=True)) for day in (0, 1, 20))
    assert set(first.columns) - set(next(impressions(1)).columns) == {
        "time",
        "segments",
        "campaign",
        "true_rate",
    }
    assert pl.concat([first, second, later])["time"].is_sorted()
    assert first["segments"].str.split("|").list.len().max() > 3
    assert 0.85 < second["campaign"].is_in(first["campaign"].implode()).mean() < 0.97
    assert not later["campaign"].is_in(first["campaign"].implode()).any()
    assert later["true_rate"].mean() < 0.9 * first["true_rate"].mean()
    for half in first.sort("true_rate").iter_slices(20_000):
        assert half["click"].sum() == pytest.approx(
            half["true_rate"].sum(), abs=3 * half["true_rate"].sum() ** 0.5
        )
