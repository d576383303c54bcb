"""Counts, weights, lists and linear-only fields, from the log to the scores."""

import numpy as np
import polars as pl
import pytest

import fwfm_export
from fwfm.errors import FwfmError
from fwfm.metrics import measure
from fwfm.outcomes import Outcomes
from fwfm_export.simulation import impressions
from fwfm_export.training.feed import Feed

DEFAULTS = {"epochs": None, "l2": None}


def aggregated(log):
    fields = pl.exclude("click")
    return log.group_by(fields, maintain_order=True).agg(clicks=pl.col("click").sum(), impressions=pl.len())


def thinned(log, rate):
    kept = log.filter((pl.col("click") == 1) | (np.random.default_rng(0).random(len(log)) < rate))
    return kept.with_columns(w=pl.when(pl.col("click") == 1).then(1).otherwise(1 / rate))


def test_a_log_its_counts_and_its_weighted_sample_give_the_same_model(train):
    fields = ["site", "advertiser", "device", "ad_format"]
    log, test = (pl.concat(impressions(80_000, seed)).select("click", *fields) for seed in (1, 2))
    plain = train(log, test=test, **DEFAULTS)[0].test
    for other, options in [
        (aggregated(log), {}),
        (thinned(log, 0.2), {"weight": "w"}),
    ]:
        metrics = train(other, test=test, **options | DEFAULTS)[0].test
        assert metrics.log_loss == pytest.approx(plain.log_loss, rel=0.005)
        assert metrics.calibration == pytest.approx(plain.calibration, rel=0.03)


@pytest.mark.parametrize("as_weights", [False, True])
def test_a_few_rows_of_huge_counts_give_their_rates_in_few_steps(train, monkeypatch, as_weights):
    random = np.random.default_rng(0)
    left, right = random.normal(0, 0.7, (2, 6))
    rates = 1 / (1 + np.exp(4 - np.outer(left, right).ravel()))
    counts = (10 ** random.uniform(6, 9, 36)).astype(int)
    log = pl.DataFrame(
        {
            "a": np.arange(36) // 6,
            "b": np.arange(36) % 6,
            "clicks": random.binomial(counts, rates),
            "impressions": counts,
        }
    )
    steps = []
    spans = Feed.spans
    monkeypatch.setattr(Feed, "spans", lambda self, count: steps.append(count) or spans(self, count))
    options = DEFAULTS
    rows = log
    if as_weights:
        options = DEFAULTS | {"weight": "n"}
        clicks = log.select("a", "b", click=1, n="clicks")
        rows = pl.concat([clicks, log.select("a", "b", click=0, n=pl.col("impressions") - pl.col("clicks"))])
    _, model = train(rows, **options, batch_size=8)
    assert model.predict(log["a", "b"]) == pytest.approx(rates, rel=0.1)
    assert 0 < sum(steps) < 5000


def test_unseen_ids_are_not_overbid_after_a_thinned_log(train):
    """Were weights counted towards --min-count, only clicked rows would be left to train NULL."""
    log = pl.concat(impressions(30_000, 1)).select("click", "site", "device")
    log = log.with_columns(user=np.random.default_rng(0).integers(10_000, size=30_000))
    _, model = train(thinned(log, 0.1), weight="w", epochs=8)
    strangers = model.predict(log.with_columns(user=pl.lit("new")))
    assert strangers.mean() == pytest.approx(log["click"].mean(), rel=0.15)


@pytest.fixture(scope="module")
def tagged():
    """Only the tags tell: each has an effect, and another that the side reverses."""
    random = np.random.default_rng(0)
    own, sided = random.normal(0, 1.5, (2, 12))
    tags = [random.choice(12, size, replace=False) for size in random.integers(1, 5, 12_000)]
    sides = random.choice([-1, 1], 12_000)
    logits = np.array(
        [(own[each] + side * sided[each]).mean() for each, side in zip(tags, sides, strict=True)]
    )
    joined = ["|".join(f"t{tag}" for tag in each) for each in tags]
    log = pl.DataFrame({"click": random.logistic(size=12_000) < logits, "side": sides, "tags": joined})
    return log[:8000], log[8000:], measure(Outcomes.of(log["click"][8000:]), 1 / (1 + np.exp(-logits[8000:])))


@pytest.mark.parametrize(
    "options", [{"model": "fm"}, *({"linear": each} for each in ("lw", "felv", "filv", "ones"))]
)
def test_models_with_pairs_learn_a_lists_members_and_their_pairs(tagged, train, options):
    log, test, best = tagged
    trained, model = train(log, test=test, epochs=5, **options)
    assert trained.test.log_loss < best.log_loss + 0.01
    assert measure(Outcomes.of(test["click"]), model.predict(test)).log_loss == pytest.approx(
        trained.test.log_loss
    )


def test_compare_takes_lists_and_counts_and_leaves_out_the_models_that_cannot(tagged, tmp_path, caplog):
    for name, log in zip(["train.csv", "test.csv"], tagged[:2], strict=True):
        aggregated(log).write_csv(tmp_path / name)
    options = {"test": tmp_path / "test.csv", "models": ["lr", "ffm", "fwfm-filv"], "epochs": 3, "l2": 15}
    lr, fwfm = fwfm_export.compare(tmp_path / "train.csv", **options)
    assert "ffm is left out: FFM takes no list fields, such as 'tags'" in caplog.text
    assert 0.6 < lr.auc < fwfm.auc_interval[0] < tagged[2].auc < fwfm.auc_interval[1] + 0.01
    assert lr.normalized_entropy < 0.97


def test_a_report_on_counts_is_the_report_on_their_impressions(tagged, train, tmp_path):
    log, test, _ = tagged
    _, model = train(log)
    test = test.with_columns(
        tags=pl.when(pl.col("tags") == "t1").then(pl.lit("a|b")).otherwise("a|" + pl.col("tags"))
    )
    test.write_csv(tmp_path / "plain.csv")
    aggregated(test).write_csv(tmp_path / "counts.csv")
    plain, counts = (fwfm_export.report(model.path, tmp_path / name) for name in ("plain.csv", "counts.csv"))
    assert counts["clicks"] == plain["clicks"]
    assert counts["pairs"][0]["strength"] == pytest.approx(plain["pairs"][0]["strength"], rel=1e-4)
    assert counts["pairs"][0]["mutual_information"] == pytest.approx(
        plain["pairs"][0]["mutual_information"], rel=0.4
    )
    for key in ("predicted", "actual"):
        assert [each[key] for each in counts["calibration"]] == pytest.approx(
            [each[key] for each in plain["calibration"]]
        )
    unknown = (test["tags"] == "a|b").mean()
    assert counts["fields"][1]["null_share"] == plain["fields"][1]["null_share"] == pytest.approx(unknown)


@pytest.mark.parametrize("model", ["fwfm", "fm", "ffm", "poly2"])
def test_a_linear_only_field_moves_every_candidates_logit_alike(clicks, train, model):
    log = clicks.select("click", "site", "advertiser", "device")
    _, trained = train(log, model=model, linear_only=["Device"])
    _, again = train(log, like=trained.path)
    for each in (trained, again):
        phone, tv = (
            each.predict(log.with_columns(device=pl.lit(device))).astype(float) for device in ("phone", "tv")
        )
        gaps = np.log(phone / (1 - phone)) - np.log(tv / (1 - tv))
        assert np.ptp(gaps) < 1e-5 < abs(gaps[0])


def test_a_linear_only_name_must_be_a_column(clicks, train):
    with pytest.raises(FwfmError, match="the nearest is 'position'"):
        train(clicks, linear_only=["positon"])
