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
