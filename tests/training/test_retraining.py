"""--time-column and --like."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from fwfm.errors import FwfmError
from support.bundles import random_bundle

MINUTES = np.random.default_rng(0).permutation(4000)
MOMENTS = pl.Series([datetime(2026, 3, 28) + timedelta(minutes=int(each)) for each in MINUTES])


@pytest.mark.parametrize(
    "times",
    [
        pl.Series(MINUTES),  # as text, 999 would sort last
        MOMENTS,
        MOMENTS.dt.strftime("%Y/%m/%d %H:%M"),
        MOMENTS.dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin").cast(pl.String),
        MOMENTS.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    ],
)
def test_the_latest_rows_validate_and_new_values_are_pointed_out(clicks, train, caplog, times):
    campaign = pl.Series(np.where(MINUTES >= 3600, "new", MINUTES % 5))
    trained, model = train(clicks.with_columns(at=times, campaign=campaign), time_column="at", epochs=1)
    assert trained.valid.rows == 400
    assert model.manifest.training.reference.null_ratio["campaign"] == 1
    assert "at" in model.manifest.ignored
    assert "100% of campaign's validation values fall to NULL; they are new" in caplog.text


def test_a_column_of_days_validates_on_the_last_whole_day(clicks, train):
    trained, _ = train(clicks.with_columns(day=MOMENTS.dt.date()), time_column="day")
    assert trained.valid.rows == 4000 - 2 * 1440


@pytest.mark.parametrize(
    ("time", "message"),
    [("03/04/2026", "line 2, column 'at': '03/04/2026' is no time"), (7, "none is latest")],
)
def test_times_that_give_no_order_are_refused(clicks, train, time, message):
    with pytest.raises(FwfmError, match=message):
        train(clicks.with_columns(at=pl.lit(time)), time_column="at")


def test_like_keeps_fields_kinds_and_options_whatever_todays_rows_suggest(clicks, train):
    _, old = train(clicks, numeric=["hour"], ignore=["age"], dim=4, linear="lw", downsample=0.5, l2=None)
    today = clicks.with_columns(pl.col("floor_price").round(), weekday=pl.lit("mon"), extra=pl.col("site"))
    today = today.select(reversed(today.columns)).rename({"site": "Site"})
    _, new = train(today, like=old.path, l2=None)
    assert new.manifest.fields == old.manifest.fields
    assert new.manifest.training.options.items() >= {"dim": 4, "downsample": 0.5, "linear": "lw"}.items()
    assert new.manifest.training.options["l2"] == old.manifest.training.options["l2"]
    assert set(new.manifest.ignored) == {"age", "extra"}

    _, changed = train(today, like=old.path, model="lr", ignore=["hour"])
    assert changed.manifest.model == "lr" and "hour" not in changed.manifest.names
    with pytest.raises(FwfmError, match="no column 'device'"):
        train(today.drop("device"), like=old.path)


def test_like_takes_the_fields_of_an_imported_model(clicks, train, tmp_path):
    old = random_bundle(tmp_path / "old", features={"hour": ["1"], "site": ["a"]})
    assert train(clicks, like=old.path)[1].manifest.names == ["hour", "site"]
