"""`fwfm update`, and the rows that `train` learns last. Each mechanism has a test that needs it."""

import gzip
import itertools
import json
import shutil

import numpy as np
import polars as pl
import pytest

import fwfm
import fwfm_export
from fwfm.cli import main
from fwfm.errors import FwfmError
from fwfm_export.training import lineage
from fwfm_export.updating import learning, period
from support.bundles import random_bundle

SITES = np.linspace(-1, 1, 8)
ADS = np.array([0.5, -0.5, 0.2, -0.2, 0.8, -0.8])
GRID = pl.DataFrame({"site": np.arange(48) // 6, "ad": np.arange(48) % 6})
seeds = itertools.count()


def rates(rows, level=0.0, ads=ADS, taste=0.8):
    """Even sites like even ads."""
    site, ad = rows["site"].to_numpy(), rows["ad"].to_numpy()
    return 1 / (1 + np.exp(2.5 - level - SITES[site] - ads[ad] - taste * (-1.0) ** (site + ad)))


def market(rows, **world):
    random = np.random.default_rng(next(seeds))
    log = pl.DataFrame({"site": random.integers(8, size=rows), "ad": random.integers(6, size=rows)})
    return log.with_columns(click=random.random(rows) < rates(log, **world))


@pytest.fixture(autouse=True)
def same_rows_in_any_order():
    global seeds
    seeds = itertools.count(1)


class Chain:
    """Bundles that each go on from the last."""

    def __init__(self, folder, bundle=None):
        self.folder, self.bundle, self.names = folder, bundle, itertools.count()

    def file(self, log):
        path = self.folder / f"{next(self.names)}.csv"
        log.write_csv(path)
        return path

    def train(self, log, **options):
        self.bundle = self.folder / f"bundle{next(self.names)}"
        return fwfm_export.train(self.file(log), self.bundle, **{"l2": 15, "epochs": 8} | options)

    def update(self, log, **options):
        parent, self.bundle = self.bundle, self.folder / f"bundle{next(self.names)}"
        return fwfm_export.update(parent, self.file(log), self.bundle, **options)

    def predict(self, rows=GRID):
        return fwfm.load(self.bundle).predict(rows)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    global seeds
    seeds = itertools.count(1000)
    chain = Chain(tmp_path_factory.mktemp("base"))
    chain.train(market(30_000), min_count=10)
    return chain.bundle


@pytest.fixture
def chain(base, tmp_path):
    return Chain(tmp_path, base)


def with_campaign(log, rows, rate, ad=99):
    campaign = market(rows).with_columns(
        ad=pl.lit(ad, pl.Int64), click=(pl.int_range(rows) < rows * rate).shuffle(0)
    )
    return pl.concat([log, campaign]), campaign


def test_the_command_updates_a_folders_live_version_and_records_how_it_went(chain, tmp_path, capsys):
    main(["publish", str(chain.bundle), str(tmp_path / "models")])
    data = chain.file(with_campaign(market(10_000), 2000, 0.4)[0])
    capsys.readouterr()
    main(["update", str(tmp_path / "models"), str(data), "--out", str(tmp_path / "new"), "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert (printed["rows"], printed["added"], printed["dropped"]) == (12_000, 1, 0)
    assert printed["before"] == pytest.approx(fwfm_export.evaluate(chain.bundle, data).model_dump(), rel=1e-5)

    old, new = (fwfm.load(bundle).manifest for bundle in (chain.bundle, tmp_path / "new"))
    assert (new.fields, new.training.options) == (old.fields, old.training.options)
    assert new.training.update.parent == new.training.ancestors[0] == old.version
    trial = new.training.update.trial
    assert trial.new == new.training.valid and trial.new.rows == 1200
    assert trial.old.log_loss - trial.new.log_loss > 1.5 * trial.error > 0
    assert new.training.valid_id != old.training.valid_id
    main(["publish", str(tmp_path / "new"), str(tmp_path / "models")])


def test_the_trial_is_on_rows_that_the_new_model_has_not_learnt(chain):
    log = market(9000).with_row_index("at")
    chain.train(log, time_column="at")
    later, _ = with_campaign(market(9000), 1000, 0.6)
    trial = chain.update(later.with_row_index("at", 9000)).manifest.training.update.trial
    assert trial.new.calibration < 0.3
    assert chain.predict(later[9000:]).mean() == pytest.approx(0.6, rel=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "lr"},
        {"model": "fm"},
        {"linear": "lw"},
        {"linear": "felv"},
        {"linear": "ones"},
        {"groups": {"a": ["Site"]}},
    ],
)
def test_each_model_learns_a_new_campaigns_rate_and_keeps_the_rest(chain, options):
    chain.train(market(10_000), epochs=3, **options)
    before = chain.predict()
    log, campaign = with_campaign(market(5000), 1000, 0.4)
    chain.update(log)
    assert chain.predict(campaign).mean() == pytest.approx(0.4, rel=0.04)
    assert chain.predict().mean() == pytest.approx(before.mean(), rel=0.1)


@pytest.mark.parametrize("rate", [0.02, 0.4])
def test_a_campaign_alone_in_an_update_moves_nothing_else(chain, rate):
    before = chain.predict()
    _, campaign = with_campaign(market(1), int(400 / rate), rate)
    assert not chain.update(campaign).manifest.training.update.wild
    assert chain.predict(campaign).mean() == pytest.approx(rate, rel=0.1)
    assert chain.predict().mean() == pytest.approx(before.mean(), rel=0.1)


def test_a_campaign_is_learnt_in_a_field_that_never_mattered(chain):
    def tagged(log):
        return log.with_columns(campaign=pl.int_range(len(log)) % 5)

    chain.train(tagged(market(20_000)), model="lr", epochs=30)
    new = market(1000).with_columns(click=pl.int_range(1000) < 400, campaign=pl.lit(99, pl.Int64))
    chain.update(pl.concat([tagged(market(5000)), new]))
    assert chain.predict(new).mean() == pytest.approx(0.4, rel=0.1)


def test_counts_and_sampling_teach_what_their_impressions_do(chain, base):
    log, campaign = with_campaign(market(20_000, level=0.3), 4000, 0.3)
    counts = log.group_by("site", "ad", maintain_order=True).agg(pl.col("click").sum(), shown=pl.len())
    kept = log.filter(pl.col("click") | (pl.int_range(len(log)) % 4 == 0))
    for rows, options in [(counts, {"impressions": "shown"}), (kept, {"sampled_at": 0.25})]:
        chain.bundle = base
        assert chain.update(rows, **options).rows == len(rows)
        assert chain.predict().mean() == pytest.approx(rates(GRID, level=0.3).mean(), rel=0.06)
        assert chain.predict(campaign).mean() == pytest.approx(0.3, rel=0.1)


def test_a_model_of_sampled_rows_takes_its_updates_as_sampled_too(chain):
    def sampled(log):
        return log.filter(pl.col("click") | (pl.int_range(len(log)) % 5 == 0))

    chain.train(sampled(market(20_000)), sampled_at=0.2)
    assert chain.update(sampled(market(20_000))).before.calibration == pytest.approx(1, abs=0.08)
    assert chain.predict().mean() == pytest.approx(rates(GRID).mean(), rel=0.06)


def test_a_new_member_of_a_list_is_learnt(chain):
    def listed(log, first):
        return log.with_columns(tags=pl.format("{}|t{}", pl.lit(first), pl.int_range(len(log)) % 7))

    chain.train(listed(market(8000), "old"), epochs=3, lists=["tags"])
    keen = listed(market(1500).with_columns(click=pl.int_range(1500) < 600), "keen")
    assert chain.update(pl.concat([listed(market(5000), "old"), keen])).added == 1
    assert chain.predict(keen).mean() == pytest.approx(0.4, rel=0.15)


def test_a_feature_reaches_min_count_over_several_updates_and_from_training(chain):
    chain.train(with_campaign(market(3000), 3, 0)[0], min_count=10, epochs=1)
    assert [chain.update(with_campaign(market(300), 3, 0)[0]).added for _ in range(3)] == [0, 0, 1]


def test_absent_features_are_forgotten_so_size_levels_off_but_mainstays_stay(chain):
    def hour(number, day):
        users = pl.int_range(600) % 30 + 100 * number
        return market(600).with_columns(user=users, day=pl.lit(day))

    chain.train(pl.concat([hour(0, "sat"), hour(1, "sun")]), epochs=1)
    updates = [chain.update(hour(number, "mon")) for number in range(2, 20)]
    assert sum(each.dropped for each in updates[:13]) == 0
    assert updates[-1].dropped == updates[-1].added == 30
    assert updates[-1].manifest.sizes == updates[-2].manifest.sizes
    assert "sat" in json.loads((chain.bundle / "vocabulary.json").read_text())["day"]


def test_what_the_rows_do_not_touch_keeps_its_score(chain):
    others = GRID.filter(pl.col("site") >= 4, pl.col("ad") >= 3)
    before = chain.predict(others)
    chain.update(market(20_000).filter(pl.col("site") < 4, pl.col("ad") < 3))
    assert chain.predict(others) == pytest.approx(before, rel=0.12)


def test_an_ad_whose_rate_jumps_is_followed_at_once(chain):
    ads = ADS + 1.0 * (np.arange(6) == 1)
    chain.update(market(4000, ads=ads))
    ad = GRID.filter(ad=1)
    assert chain.predict(ad).mean() == pytest.approx(rates(ad, ads=ads).mean(), rel=0.25)


def test_old_evidence_fades(chain):
    for _ in range(10):
        chain.update(market(2000))
    with np.load(chain.bundle / "checkpoint.npz") as saved:
        kept = saved["evidence"][:9].sum()
    whole = 50_000 * (rates(GRID) * (1 - rates(GRID))).mean()
    assert 0.65 * whole < kept < 0.85 * whole


def test_pairs_follow_the_new_rows(chain):
    chain.update(market(60_000, taste=0.4))
    logits = np.log(1 / (1 / chain.predict() - 1))
    assert np.mean(logits * (-1.0) ** GRID.sum_horizontal().to_numpy()) == pytest.approx(0.48, abs=0.1)


def test_the_level_is_that_of_the_latest_rows(chain):
    chain.train(market(10_000).with_row_index("at"), time_column="at")
    day = pl.concat([market(10_000), market(5000, level=-0.6)]).with_row_index("at", 10_000)
    chain.update(day.sample(fraction=1, shuffle=True, seed=0))
    assert chain.predict().mean() == pytest.approx(rates(GRID, level=-0.6).mean(), rel=0.1)


@pytest.mark.parametrize(("rows", "hours", "within"), [(400, 30, 0.05), (6000, 6, 0.015)])
def test_users_who_never_return_do_not_move_the_level(chain, rows, hours, within):
    def hour(number, rows):
        """Each user has ten impressions, and a keenness of their own."""
        log = market(rows).with_columns(user=pl.int_range(rows) // 10 + 10_000 * number)
        random = np.random.default_rng([number, 1])
        keenness = random.normal(0, 1, rows // 10).repeat(10)
        return log.with_columns(click=random.random(rows) < rates(log, level=keenness))

    chain.train(hour(0, 20_000))
    logs = [hour(1 + number, rows) for number in range(hours)]
    predicted = [chain.update(log).before.calibration * log["click"].sum() for log in logs]
    assert sum(predicted[1:]) == pytest.approx(pl.concat(logs[1:])["click"].sum(), rel=within)


def crowd(rows, weekday):
    """Rare clicks, and many features that are each seen a few times and mean nothing."""
    log = market(rows, level=-1.5).with_columns(weekday=weekday)
    random = np.random.default_rng(next(seeds))
    return log.with_columns(**{f"tag{n}": random.integers(1000, size=rows).astype(str) for n in range(6)})


def test_learning_features_leaves_the_level_and_the_other_weekdays_where_they_were(chain, monkeypatch):
    def mean_score(weekday):
        return chain.predict(later.with_columns(weekday=weekday)).mean()

    later = crowd(20_000, 0).drop("click")
    chain.train(pl.concat([crowd(5000, day) for day in range(2)]), categorical=later.columns, epochs=2)
    monkeypatch.setattr(period, "follow_level", lambda *_: None)
    monkeypatch.setattr(learning, "_blame_period", lambda *_: 0.0)
    monday, wednesday = mean_score(0), mean_score(2)
    for _ in range(20):
        chain.update(crowd(500, 2))
    assert mean_score(2) == pytest.approx(wednesday, rel=0.05)
    assert mean_score(0) / mean_score(2) == pytest.approx(monday / wednesday, rel=0.02)


def test_an_hours_own_effect_is_mended_rather_than_chased_by_the_level(chain):
    def hour(number, rows, effect):
        return market(rows, level=effect * (-1) ** number).with_columns(hour=number % 2)

    chain.train(pl.concat([hour(number, 2000, 0) for number in range(2)]), model="lr")
    for number in range(8):
        chain.update(hour(number, 4000, 0.15))
    even, odd = (chain.predict(GRID.with_columns(hour=number)).mean() for number in range(2))
    assert even / odd > 1.09


@pytest.mark.parametrize(
    ("hour", "wild"),
    [
        (lambda: market(1), False),
        (lambda: market(25).with_columns(click=False), False),
        (lambda: market(300).with_columns(click=False), True),
        (lambda: market(20_000, level=2.5), True),
        (lambda: market(20_000, level=-2), True),
        (lambda: market(500).with_columns(click=True), True),
        (lambda: market(20_000).with_columns(pl.col("click").shuffle(0)), True),
    ],
)
def test_a_tiny_or_wild_hour_does_not_wreck_the_model(chain, hour, wild):
    before = chain.predict()
    assert chain.update(hour()).manifest.training.update.wild == wild
    assert chain.predict() == pytest.approx(before, rel=0.03)


def test_a_wild_hour_is_passed_over_at_the_end_of_a_day_and_doubted_on_a_new_weekday(chain):
    log = market(10_000).with_row_index("at").with_columns(weekday=pl.col("at") % 2)
    chain.train(log, time_column="at")
    grid = GRID.with_columns(weekday=2)
    day = pl.concat([market(11_500), market(500).with_columns(click=True)]).with_columns(weekday=0)
    assert not chain.update(day.with_row_index("at", 10_000)).manifest.training.update.wild
    assert chain.update(market(3000, level=2.5).with_columns(weekday=2)).manifest.training.update.wild
    assert chain.predict(grid).mean() == pytest.approx(rates(GRID).mean(), rel=0.1)


def test_a_second_wild_hour_is_believed_unless_it_has_no_clicks(chain):
    for _ in range(2):
        chain.update(market(5000).with_columns(click=False))
    assert chain.predict().mean() == pytest.approx(rates(GRID).mean(), rel=0.06)
    for _ in range(2):
        chain.update(market(20_000, level=-1.6))
    assert chain.predict().mean() == pytest.approx(rates(GRID, level=-1.6).mean(), rel=0.1)


def test_many_fields_that_say_the_same_do_not_overshoot_together(chain):
    def repeated(log):
        return log.with_columns(**{f"copy{number}": pl.col("ad") for number in range(40)})

    chain.train(repeated(market(600)), model="lr", epochs=2)
    chain.update(repeated(market(30_000)))
    test = repeated(market(20_000))
    assert fwfm_export.evaluate(chain.bundle, chain.file(test)).normalized_entropy < 0.94


def test_a_file_is_learnt_once_under_any_name_but_empty_parts_may_recur(chain, base, tmp_path):
    empty, data = chain.file(market(1).clear()), chain.file(market(500))
    fwfm_export.update(base, [empty, data], tmp_path / "first")
    fwfm_export.update(tmp_path / "first", [empty, chain.file(market(500))], tmp_path / "second")
    (tmp_path / "copy.csv.gz").write_bytes(gzip.compress(data.read_bytes()))
    for repeat in (tmp_path / "copy.csv.gz", next(base.parent.glob("*.csv"))):
        with pytest.raises(FwfmError, match=f"already learnt .*{repeat.name}"):
            fwfm_export.update(tmp_path / "second", [chain.file(market(500)), repeat], tmp_path / "third")
    with pytest.raises(FwfmError, match="the same rows as"):
        fwfm_export.update(base, [data, tmp_path / "copy.csv.gz"], tmp_path / "third")
    assert not (tmp_path / "third").exists()

    fwfm_export.update(base, data, tmp_path / "again")  # as after a job that was killed before it published
    assert (fwfm.load(tmp_path / "again").predict(GRID) == fwfm.load(tmp_path / "first").predict(GRID)).all()


@pytest.mark.parametrize("skip_learnt", [False, True])
def test_a_log_that_has_grown_since_it_was_learnt_is_refused(chain, tmp_path, skip_learnt):
    log = market(2000)
    chain.update(log[:1000])
    with pytest.raises(FwfmError, match="begins with a file that the model has already learnt"):
        fwfm_export.update(chain.bundle, chain.file(log), tmp_path / "doubled", skip_learnt=skip_learnt)
    assert chain.update(log[1000:], skip_learnt=skip_learnt).rows == 1000


def test_the_record_of_files_is_bounded(chain, monkeypatch):
    monkeypatch.setattr(lineage, "REMEMBERED_FILES", 2)
    records = [chain.update(market(50)).manifest.training.learnt_files for _ in range(2)]
    assert len(records[1]) == 2 and records[1][0] == records[0][1]


def test_a_bundle_without_training_state_is_refused_with_the_cure(chain, base, tmp_path):
    def refusal(bundle):
        with pytest.raises(FwfmError) as error:
            fwfm_export.update(bundle, chain.file(market(50)), tmp_path / "new")
        return str(error.value)

    assert "fwfm train DATA --like" in refusal(random_bundle(tmp_path / "imported").path)
    chain.train(market(500), model="poly2", epochs=1)
    assert "--model lr, fm or fwfm" in refusal(chain.bundle)
    copy = shutil.copytree(base, tmp_path / "copy")
    (copy / "checkpoint.npz").write_bytes(b"damaged")
    assert "checkpoint.npz is damaged" in refusal(copy)
    (copy / "checkpoint.npz").unlink()
    assert "copy checkpoint.npz back" in refusal(copy)
    assert len(fwfm.load(copy).predict(GRID)) == 48


@pytest.mark.parametrize(("model", "within"), [("fwfm", 0.15), ("ffm", 0.25)])
def test_training_learns_a_campaign_that_only_the_validation_rows_have(chain, model, within):
    log, campaign = with_campaign(market(15_000), 1000, 0.39)
    late = log[14_000:].sample(fraction=1, shuffle=True, seed=0)
    day = pl.int_range(16_000) // 2000
    chain.train(pl.concat([log[:14_000], late]).with_columns(day=day), time_column="day", model=model)
    assert chain.predict(campaign).mean() == pytest.approx(0.39, rel=within)


@pytest.mark.parametrize("own_validation", [False, True])
def test_training_ends_at_the_level_of_the_latest_rows(chain, own_validation):
    days = [market(6000, level=-0.05 * day).with_columns(day=day) for day in range(12)]
    options = {"valid": chain.file(market(2000))} if own_validation else {}
    chain.train(pl.concat(days), time_column="day", epochs=2, **options)
    assert chain.predict().mean() == pytest.approx(rates(GRID, level=-0.55).mean(), rel=0.1)


def test_recent_rows_count_for_more_in_training(chain):
    log = pl.concat([market(15_000, taste=-0.5), market(15_000, taste=0.5)]).with_row_index("at")
    chain.train(log, time_column="at", valid=chain.file(market(3000, taste=0.5)))
    logits = np.log(1 / (1 / chain.predict() - 1))
    assert np.mean(logits * (-1.0) ** GRID.sum_horizontal().to_numpy()) > 0.1
