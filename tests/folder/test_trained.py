"""The guards on what `train` and `update` really record."""

import json
import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fwfm import FwfmError, publish, rollback, status
from fwfm.cli import main
from fwfm_export import QualityCheck, simulate, train, update

QUICK = {"epochs": 3, "l2": 15}


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    """Two days' logs, and a model of the first."""
    root = tmp_path_factory.mktemp("market")
    for day in (0, 1):
        simulate(30_000, root / f"{day}.csv", day=day)
    train(root / "0.csv", root / "first", time_column="time", **QUICK)
    return root


@pytest.fixture
def folder(market, tmp_path):
    publish(market / "first", tmp_path / "models")
    return tmp_path / "models"


@pytest.fixture
def rows(market):
    return pl.read_csv(market / "1.csv")


def written(rows, path):
    rows.write_csv(path)
    return path


def retrained(rows, tmp_path, **options):
    train(written(rows, tmp_path / "log.csv"), tmp_path / "retrained", time_column="time", **QUICK | options)
    return tmp_path / "retrained"


@pytest.mark.parametrize("label", ["click", "conversion"])
def test_a_conversion_model_is_refused_whatever_its_labels_name(folder, rows, tmp_path, label):
    converted = rows.with_columns(click=pl.col("click") * (np.arange(len(rows)) % 5 == 0))
    with pytest.raises(FwfmError, match="label guard"):
        publish(retrained(converted.rename({"click": label}), tmp_path, label=label), folder)


def test_a_renamed_label_goes_live_and_is_not_set_beside_the_old_figures(folder, rows, tmp_path, capsys):
    publish(retrained(rows.rename({"click": "tapped"}), tmp_path, label="tapped"), folder)
    main(["status", str(folder)])
    new, old = capsys.readouterr().out.splitlines()[-2:]
    assert "normalized_entropy 0." in new
    assert old.endswith("not comparable")


def test_a_model_worse_than_the_base_rate_is_refused_even_as_the_first(market, rows, tmp_path):
    thinned = rows.filter((pl.col("click") == 1) | (np.arange(len(rows)) % 10 == 0))  # with no --sampled-at
    with pytest.raises(FwfmError, match="base-rate guard: it is worse"):
        publish(retrained(thinned, tmp_path, valid=market / "0.csv"), tmp_path / "models")


def test_labels_that_lost_their_rows_do_not_replace_a_good_model(folder, rows, tmp_path):
    with pytest.raises(FwfmError, match="base-rate guard: it is no better"):
        publish(retrained(rows.with_columns(pl.col("click").shuffle(0)), tmp_path), folder)


def test_a_check_on_the_models_own_training_file_is_refused(market, folder, rows, tmp_path):
    bundle = retrained(rows, tmp_path)
    with pytest.raises(FwfmError, match="proves nothing"):
        publish(bundle, folder, check=QualityCheck(market / "1.csv"), force=True)
    simulate(3000, tmp_path / "later.csv", day=2)
    publish(bundle, folder, check=QualityCheck(tmp_path / "later.csv"))


def test_tiny_and_wild_hours_do_not_stop_the_job(folder, rows, tmp_path):
    hours = [
        rows[:1],
        rows[1:200].with_columns(click=0),
        rows[200:3000].with_columns(click=0),
        rows[3000:6000].with_columns(click=1 - pl.col("click")),
        rows[6000:12_000],
    ]
    for number, hour in enumerate(hours):
        made = update(folder, written(hour, tmp_path / f"{number}.csv"), tmp_path / str(number))
        assert publish(tmp_path / str(number), folder, keep=2).live == made.manifest.version


def test_a_job_can_name_all_its_logs_each_time(folder, rows, tmp_path, capsys):
    (logs := tmp_path / "logs").mkdir()
    update(folder, written(rows[:100], logs / "learnt.csv"), tmp_path / "first")
    publish(tmp_path / "first", folder)
    written(rows[:0], logs / "header.csv")
    main(["update", str(folder), str(logs), "--skip-learnt", "--out", str(tmp_path / "second"), "--json"])
    assert json.loads(capsys.readouterr().out)["rows"] == 0
    for name in ("new.csv", "sent again.csv"):
        written(rows[100:300], logs / name)
    assert update(folder, logs, tmp_path / "second", skip_learnt=True).rows == 200


def test_updates_of_a_rolled_back_version_stay_out_and_the_live_ones_go_on(folder, rows, tmp_path):
    logs = [written(part, tmp_path / f"{n}.csv") for n, part in enumerate(rows[:1500].iter_slices(500))]
    update(folder, logs[0], tmp_path / "bad")
    publish(tmp_path / "bad", folder)
    update(folder, logs[1], tmp_path / "child")
    rollback(folder)
    update(tmp_path / "child", logs[2], tmp_path / "grandchild")
    with pytest.raises(FwfmError, match="rolled-back guard"):
        publish(tmp_path / "grandchild", folder, release_hold=True)
    update(folder, logs[1:], tmp_path / "mended")
    publish(tmp_path / "mended", folder, release_hold=True)
    assert [each["role"] for each in status(folder)["versions"]] == ["live", "retired", "previous"]


@pytest.mark.skipif("FWFM_REAL_DATA" not in os.environ, reason="set FWFM_REAL_DATA")
def test_models_of_a_real_log_with_few_clicks_go_live(tmp_path):
    rows = pl.read_csv(Path(os.environ["FWFM_REAL_DATA"], "open_bandit.csv.gz"))
    for number, part in enumerate(rows.iter_slices(20_000)):
        made = train(written(part, tmp_path / f"{number}.csv"), tmp_path / str(number), **QUICK)
        assert publish(tmp_path / str(number), tmp_path / "real").live == made.manifest.version
