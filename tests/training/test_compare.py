import json

import polars as pl
import pytest

import fwfm_export
from fwfm.cli import main
from fwfm.errors import FwfmError
from fwfm_export.analysis.compare import MODELS, as_table
from fwfm_export.simulation import impressions


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    for seed, name in enumerate(["train.csv", "test.csv"]):
        log = pl.concat(impressions(20_000, seed))
        log.select("click", "site", "advertiser", "device", "ad_format").write_csv(folder / name)
    return folder / "train.csv", folder / "test.csv"


@pytest.fixture(scope="module")
def results(logs):
    options = {"test": logs[1], "epochs": 6, "l2": 15, "groups": {"ad": ["advertiser", "ad_format"]}}
    return {result.model: result for result in fwfm_export.compare(logs[0], **options)}


def test_every_model_with_pairs_beats_lr_beyond_the_noise(results):
    assert tuple(results) == MODELS
    for name, result in results.items():
        assert result.auc_interval[0] < result.auc < result.auc_interval[1]
        assert result.log_loss_interval[0] < result.log_loss < result.log_loss_interval[1]
        assert name == "lr" or result.auc_interval[0] > results["lr"].auc_interval[1]
    assert results["lr"].auc_difference[1] < 0 < results["lr"].log_loss_difference[0]
    assert (
        next(line for line in as_table(list(results.values())).splitlines() if "| lr" in line).count("*") == 2
    )


def test_differences_are_paired(results):
    (low, high), (own_low, own_high) = (
        results["fwfm-groups"].auc_difference,
        results["fwfm-groups"].auc_interval,
    )
    assert 0 < high - low < (own_high - own_low) / 2


def test_the_small_ffm_has_fwfms_size(results):
    assert 0.95 < results["ffm-small"].parameters / results["fwfm-filv"].parameters <= 1


def test_a_row_is_the_model_that_train_gives(logs, results, train):
    trained, _ = train(logs[0], test=logs[1], epochs=6, model="fm")
    assert (trained.test.auc, trained.parameters) == (results["fm"].auc, results["fm"].parameters)


def test_the_command_prints_json(logs, capsys):
    main(["compare", str(logs[0]), "--models", "lr,fm", "--epochs", "1", "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert [(each["model"], each["measured_on"]) for each in printed] == [("lr", "valid"), ("fm", "valid")]
    assert printed[0].keys() >= {"model", "auc", "log_loss", "parameters", "seconds"}


def test_an_unknown_model_is_refused(logs):
    with pytest.raises(FwfmError, match="no model 'deepfm'"):
        fwfm_export.compare(logs[0], models=["deepfm"])
