"""Quality, calibration and failure, with default options unless a test is about one."""

import itertools
import json
import os
import signal
import subprocess

import numpy as np
import polars as pl
import pytest
import torch

import fwfm
import fwfm_export
from fwfm.errors import FwfmError
from fwfm.metrics import measure
from fwfm.outcomes import Outcomes
from fwfm_export.simulation import impressions
from fwfm_export.training import loop
from fwfm_export.training.feed import Feed
from support.commands import FWFM
from support.commands import fwfm as command

DEFAULTS = {"epochs": None, "l2": None}


@pytest.fixture(scope="module")
def long_log():
    return pl.concat(impressions(60_000, seed=2))


@pytest.fixture(scope="module")
def unseen():
    return pl.concat(impressions(100_000, seed=3))


def test_defaults_find_the_planted_pairs_and_predict_the_right_number_of_clicks(long_log, unseen, train):
    trained, model = train(long_log[:30_000], test=unseen, **DEFAULTS)
    assert trained.epochs < 50
    assert trained.test.auc > 0.76 > 0.65 > train(long_log[:30_000], test=unseen, model="lr")[0].test.auc
    assert trained.test.calibration == pytest.approx(
        long_log["click"][:30_000].mean() / unseen["click"].mean(), abs=0.03
    )
    for name in ("site", "advertiser", "device"):  # an untrained NULL row would underbid
        scores = model.predict(unseen.with_columns(pl.lit("new").alias(name)))
        assert measure(Outcomes.of(unseen["click"]), scores).calibration == pytest.approx(
            trained.test.calibration, abs=0.08
        )


@pytest.mark.parametrize(("sampled_at", "downsample"), [(1, 0.1), (0.1, 1), (0.5, 0.2)])
def test_sampling_is_corrected_for(long_log, unseen, train, sampled_at, downsample):
    kept = long_log.filter((pl.col("click") == 1) | (np.random.default_rng(0).random(60_000) < sampled_at))
    trained, model = train(kept, sampled_at=sampled_at, downsample=downsample, test=unseen, epochs=10)
    actual = measure(Outcomes.of(unseen["click"]), model.predict(unseen))
    assert actual.calibration == pytest.approx(1, abs=0.1)
    assert trained.test.model_dump() == pytest.approx(actual.model_dump(), abs=1e-6)
    assert trained.valid.log_loss == pytest.approx(actual.log_loss, rel=0.1)
    assert model.manifest.sampling_rate == pytest.approx(0.1)
    assert model.manifest.training.rows < 9000
    assert model.manifest.training.reference.click_probability == pytest.approx(
        unseen["click"].mean(), rel=0.15
    )


def test_a_validation_file_that_is_sampled_too_does_not_undo_the_correction(long_log, unseen, train, caplog):
    kept = long_log.filter((pl.col("click") == 1) | (pl.int_range(60_000) % 10 == 0))
    trained, _ = train(kept[:6000], valid=kept[6000:], sampled_at=0.1, test=unseen, epochs=10)
    assert trained.test.calibration == pytest.approx(1, abs=0.1)
    assert "taken as unsampled" in caplog.text


def test_a_log_with_nothing_to_learn_gives_the_base_rate(long_log, unseen, train, caplog):
    users = pl.Series("user", np.random.default_rng(0).integers(3000, size=10_000))
    noise = long_log[:10_000].with_columns(users, pl.col("click").shuffle(0))
    test = unseen.with_columns(
        users.sample(100_000, with_replacement=True, seed=0), pl.col("click").shuffle(0)
    )
    base = measure(Outcomes.of(test["click"]), np.full(100_000, noise["click"].mean())).log_loss
    assert train(noise, test=test, **DEFAULTS)[0].test.log_loss < 1.01 * base
    assert "no better than always predicting" in caplog.text


def test_the_same_seed_gives_the_same_model_and_another_does_not(clicks, train):
    first, again, other = (train(clicks, seed=seed)[1].predict(clicks) for seed in (5, 5, 6))
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize("option", [{"learning_rate": 0.02}, {"l2": 0}, {"batch_size": 50}, {"dim": 3}])
def test_each_setting_has_an_effect(clicks, train, option):
    assert train(clicks, **option)[0].valid.log_loss != train(clicks)[0].valid.log_loss


def test_long_epochs_are_validated_several_times(clicks, train, monkeypatch):
    monkeypatch.setattr(loop, "ROWS_PER_CHECK", 1000)
    trained, model = train(clicks)
    epochs = [entry["epoch"] for entry in model.manifest.training.history]
    assert len(epochs) == 8 and epochs[-1] == trained.epochs == 2


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda log: log.head(0), {}, "has no rows"),
        (lambda log: log.with_columns(click=0), {}, "only one class: all 4,000 are non-clicks"),
        (lambda log: log.with_columns(click=pl.int_range(4000) == 7), {}, "1 click"),
        (lambda log: log.select("click").with_row_index(), {}, "no column is left"),
        (lambda log: log, {"learning_rate": 50}, "diverged"),
        (lambda log: log, {"learning_rate": 1e25}, "diverged"),
        (lambda log: log, {"downsample": 1e-9}, "rows left for training hold only one class"),
        (lambda log: log, {"downsample": 10}, "--downsample should be less than or equal to 1, not 10"),
        (lambda log: log, {"ignore": ["stie"]}, "the nearest is 'site'"),
        (lambda log: log, {"ignore": ["hour"], "numeric": ["hour"]}, "both --ignore and --numeric"),
        (lambda log: log, {"model": "fm", "linear": "lw"}, "--linear goes with --model fwfm"),
        (lambda log: log, {"groups": {"a": ["site"], "b": ["site"]}}, "keep it in one"),
        (lambda log: log, {"epoch": 1}, "no option 'epoch'"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(clicks, train, tmp_path, change, options, message):
    with pytest.raises(FwfmError, match=message):
        train(change(clicks), **options)
    assert [path.name for path in tmp_path.iterdir()] == ["log0.csv"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_an_absent_gpu_is_refused_before_any_reading(train):
    with pytest.raises(FwfmError, match="--device cpu"):
        train("absent.csv", device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_trains_the_same_model(clicks, train):
    scores = [train(clicks, device=device)[1].predict(clicks) for device in ("cpu", "cuda")]
    assert scores[1] == pytest.approx(scores[0], rel=0.01)


def test_an_interrupt_before_the_first_validation_keeps_what_was_learnt(clicks, train, monkeypatch):
    spans = Feed.spans

    def interrupted(self, steps):
        if next(calls) == 3:  # of the four in an epoch
            raise KeyboardInterrupt
        return spans(self, steps)

    calls = itertools.count()
    monkeypatch.setattr(Feed, "spans", interrupted)
    trained, _ = train(clicks, test=clicks)
    assert trained.interrupted and trained.epochs == 1 and trained.test.auc > 0.55


def test_ctrl_c_keeps_the_best_model_and_no_scratch_file(long_log, tmp_path):
    long_log.write_csv(tmp_path / "log.csv")
    (scratch := tmp_path / "scratch").mkdir()
    arguments = [FWFM, "train", "log.csv", "--out", "bundle", "--batch-size", "512", "--json", "--verbose"]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(scratch)}, "text": True}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        next(line for line in process.stderr if line.startswith("epoch 2"))
        process.send_signal(signal.SIGINT)
        printed, log = process.communicate()
    assert process.returncode == 130 and "interrupted" in log and "Traceback" not in log
    assert json.loads(printed)["valid"]["auc"] > 0.65
    training = fwfm.load(tmp_path / "bundle").manifest.training
    assert training.history and training.interrupted
    with pytest.raises(FwfmError, match="interrupted guard"):
        fwfm.publish(tmp_path / "bundle", tmp_path / "models")
    assert not list(scratch.iterdir())


def test_the_command_prints_what_evaluate_gives_and_never_overwrites(clicks, tmp_path):
    clicks.write_csv(log := tmp_path / "log.csv")
    options = ["--valid", log, "--ignore", "age,hour", "--group", "ad=advertiser,product", "where=site"]
    printed = json.loads(
        command("train", log, "--out", tmp_path / "out", *options, "--epochs", 1, "--json").stdout
    )
    assert printed.keys() == {"valid", "test", "parameters", "epochs", "rows_per_second"}
    assert printed["valid"] == pytest.approx(
        fwfm_export.evaluate(tmp_path / "out", log).model_dump(), abs=1e-5
    )
    assert fwfm.load(tmp_path / "out").manifest.ignored == ("age", "hour")
    with pytest.raises(FwfmError, match="never overwritten"):
        fwfm_export.train(log, tmp_path / "out")


def test_hundreds_of_fields_do_not_diverge(train):
    random = np.random.default_rng(0)
    values = random.integers(8, size=(2500, 300))
    values[:60] = np.arange(100, 160)[:, None]  # rare values, which spare the fitting of 300 NULL rows
    log = pl.DataFrame(values).with_columns(click=random.random(2500) < 0.05 + 0.85 * (values[:, 0] < 3))
    assert train(log[:1500], valid=log[1500:], epochs=4)[0].valid.auc > 0.7
