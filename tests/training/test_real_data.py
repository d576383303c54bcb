"""Default options on real logs."""

import polars as pl
import pytest

import fwfm_export
from fwfm.metrics import log_loss
from fwfm.outcomes import Outcomes
from support.servers import serve


def present(path):
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path


def assert_served_as_scored(bundle, rows):
    instances = pl.read_csv(rows, infer_schema_length=None).head(5000).to_dicts()
    with serve(bundle) as server:
        served = server.client.post("/predict", json={"instances": instances}).json()["predictions"]
    assert served == pytest.approx(
        fwfm_export.score(bundle, rows)["probability"].head(5000).to_list(), abs=1e-6
    )


@pytest.mark.parametrize(
    ("name", "numeric", "auc", "loss"),
    [("frappe", [], 0.981, 0.160), ("criteo", [f"I{i}" for i in range(1, 14)], 0.750, 0.458)],
)
def test_benchmark_quality(real_data, tmp_path, name, numeric, auc, loss):
    train, valid, test = (present(real_data / name / f"{part}.csv") for part in ("train", "valid", "test"))
    trained = fwfm_export.train(train, tmp_path / "model", valid=valid, test=test, numeric=numeric)
    assert trained.test.auc >= auc and trained.test.log_loss <= loss
    assert_served_as_scored(tmp_path / "model", test)


def test_rare_clicks_do_no_worse_than_the_base_rate(real_data, tmp_path):
    log = pl.read_csv(present(real_data / "open_bandit.csv.gz"), infer_schema=False).cast({"click": pl.Int8})
    earlier, later = log[:48_000], log[48_000:]
    earlier.write_csv(tmp_path / "train.csv")
    later.write_csv(tmp_path / "test.csv")
    trained = fwfm_export.train(tmp_path / "train.csv", tmp_path / "model", test=tmp_path / "test.csv")
    assert trained.test.log_loss < 1.01 * log_loss(
        Outcomes.of(later["click"]), [earlier["click"].mean()] * len(later)
    )
    assert trained.manifest.ignored == ("timestamp",)
    assert_served_as_scored(tmp_path / "model", tmp_path / "test.csv")
