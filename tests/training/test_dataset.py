"""Weights and counts in a dataset: its split, its vocabulary, its buckets and its reference shares."""

from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fwfm_export
from fwfm.errors import FwfmError
from fwfm_export.data import files
from fwfm_export.dataset import spool
from fwfm_export.dataset.dataset import open_dataset
from fwfm_export.dataset.numbering import Numbering
from fwfm_export.dataset.packed import CodedColumn, PackedColumn
from fwfm_export.training.options import read_options
from fwfm_export.workers import working

RANDOM = np.random.default_rng(0)
IMPRESSIONS = RANDOM.integers(1, 60, size=400)
COUNTED = pl.DataFrame(
    {
        "clicks": RANDOM.binomial(IMPRESSIONS, 0.02),
        "impressions": IMPRESSIONS,
        "site": RANDOM.choice(list("abcd"), 400),
    }
)


@pytest.fixture
def opened(tmp_path):
    @contextmanager
    def run(frame, valid=None, **options):
        frame.write_csv(tmp_path / "log.csv")
        with open_dataset(tmp_path / "log.csv", valid, None, read_options(options), None) as dataset:
            yield dataset

    return run


def test_a_row_of_counts_is_divided_between_training_and_validation(opened):
    with opened(COUNTED) as dataset:
        train, valid = dataset.train.outcomes, dataset.valid.outcomes
    assert len(train) <= 400 and len(valid) <= 400
    assert train.clicks.sum() + valid.clicks.sum() == COUNTED["clicks"].sum()
    assert train.weights.sum() + valid.weights.sum() == IMPRESSIONS.sum()
    assert valid.weights.sum() == pytest.approx(IMPRESSIONS.sum() / 10, rel=0.1)


@pytest.mark.parametrize("most", [1, 99])
def test_counts_give_the_true_rate_and_the_bundle_remembers_them(most, train, tmp_path):
    log = COUNTED.with_columns(pl.col("clicks").clip(0, most))
    _, model = train(log)
    rate = log["clicks"].sum() / IMPRESSIONS.sum()
    assert np.average(model.predict(log), weights=IMPRESSIONS) == pytest.approx(rate, rel=0.1)
    assert (model.manifest.names, model.manifest.impressions_column) == (["site"], "impressions")
    assert fwfm_export.evaluate(model, tmp_path / "log0.csv").calibration == pytest.approx(1, abs=0.1)


def test_like_and_evaluate_use_the_weight_column_only_where_data_has_it(clicks, train, tmp_path):
    thinned = clicks.filter((pl.col("click") == 1) | (pl.int_range(len(clicks)) % 4 == 0))
    thinned = thinned.with_columns(stands_for=4 - 3 * pl.col("click"))
    trained, model = train(thinned, weight="Stands For", test=clicks)
    assert trained.test.calibration == pytest.approx(1, abs=0.15)
    assert fwfm_export.evaluate(model, tmp_path / "log1.csv").calibration == pytest.approx(1, abs=0.15)
    assert train(thinned, like=model.path)[1].manifest.weight_column == "stands_for"
    assert train(clicks, like=model.path)[1].manifest.weight_column is None


def test_a_feature_is_as_common_as_its_impressions(opened, tmp_path):
    extra = pl.DataFrame({"clicks": 0, "impressions": [500, 1, 1, 1], "site": ["big", *["small"] * 3]})
    log = pl.concat([COUNTED, extra], how="vertical_relaxed")
    with opened(log, min_count=10) as dataset:
        assert set(dataset.vocabulary.features[0]) == {*"abcd", "big"}


def test_buckets_share_out_impressions_and_not_rows(opened):
    prices = np.linspace(0.001, 0.999, 400)
    log = COUNTED.with_columns(price=prices, impressions=np.where(prices > 0.75, 1000, 10))
    with opened(log) as dataset:
        assert min(dataset.vocabulary.fields[1].edges) > 0.75


def test_reference_shares_are_of_impressions(opened, tmp_path):
    (tmp_path / "valid.csv").write_text("clicks,impressions,site\n1,70,a\n1,20,new\n0,10,\n")
    with opened(COUNTED, tmp_path / "valid.csv") as dataset:
        assert dataset.coverage.null_ratio["site"] == pytest.approx(0.2)
        assert dataset.coverage.missing_ratio["site"] == pytest.approx(0.1)


def test_what_a_report_of_counts_adds_to_its_rows_is_no_field(opened):
    large = COUNTED["impressions"] > 30
    log = COUNTED.with_columns(
        ctr=pl.col("clicks") / pl.col("impressions"),
        spend=pl.col("clicks") * 0.3,
        row=pl.int_range(400),
        ad=pl.int_range(400),
        top=large,
    )
    with opened(log) as dataset:
        assert [field.name for field in dataset.vocabulary.fields] == ["site", "ad", "top"]


def test_the_latest_tenth_is_of_impressions_and_stamps_become_seconds(opened):
    log = COUNTED.with_columns(hour=26022800 + pl.int_range(400) // 20)
    log = log.with_columns(impressions=pl.when(pl.col("hour") == 26022819).then(900).otherwise(50))
    with opened(log, time_column="hour") as dataset:
        assert dataset.held_out.rows.tolist() == list(range(380, 400))
        assert dataset.log.times[-1] == datetime(2026, 2, 28, 19, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("3,2,1", {}, "3 clicks among 2 impressions"),
        ("0,2.5,1", {}, "'impressions' is '2.5'"),
        ("-1,2,1", {}, "'clicks' is '-1'"),
        ("0,2,", {"weight": "w"}, "'w' is empty"),
        ("0,2,-1", {"weight": "w"}, "'w' is '-1'"),
        ("0,2,inf", {"weight": "w"}, "'w' is 'inf'"),
    ],
)
def test_a_bad_count_or_weight_is_named_with_its_line(row, options, message, tmp_path):
    (tmp_path / "log.csv").write_text(f"clicks,impressions,w\n1,5,1\n{row}\n")
    with pytest.raises(FwfmError, match=f"line 3: {message}"):
        fwfm_export.train(tmp_path / "log.csv", tmp_path / "out", **options)


@pytest.mark.parametrize(
    ("written", "meant"),
    [(["15", "1,500", "23.000", "1 000 000", "7,0"], 1_024_522), (["15.000", "20.000"], 35)],
)
def test_counts_may_have_marks_between_their_thousands(written, meant, opened):
    with opened(pl.DataFrame({"clicks": 2, "impressions": written, "site": range(len(written))})) as dataset:
        assert dataset.log.all.outcomes.weights.sum() == meant


def test_a_folder_on_the_way_to_the_files_is_neither_label_nor_field(tmp_path):
    paths = [tmp_path / "y=2026" / "log.csv", tmp_path / "more.csv"]
    paths[0].parent.mkdir()
    for path in paths:
        COUNTED.select("site", bought=pl.col("clicks") > 0).write_csv(path)
    with open_dataset(paths, None, None, read_options({}), None) as dataset:
        assert (dataset.log.outcome_columns.label, dataset.ignored) == ("bought", ["y"])


def test_lists_are_counted_and_encoded_as_requests_are_wherever_blocks_end(opened, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 500)
    monkeypatch.setattr(spool, "CHUNK_ROWS", 70)
    tags = [RANDOM.integers(40, size=row % 5).tolist() for row in range(400)]
    log = COUNTED.with_columns(tags=pl.Series(["|".join(map(str, each)) for each in tags]))
    with opened(log) as dataset:
        counts = dataset.log.count(dataset.vocabulary.fields[1], dataset.log.all)
        spelt = dict(zip(counts.spell(slice(None)), counts.counts, strict=True))
        (examples,) = dataset.valid.batches(400)
    expected = Counter()
    for members, impressions in zip(tags, IMPRESSIONS, strict=True):
        for member in members or [""]:
            expected[str(member)] += impressions
    assert spelt == expected
    rows = [{"site": log["site"][row], "tags": tags[row]} for row in dataset.held_out.rows.tolist()]
    served = dataset.vocabulary.encode(rows)
    assert np.array_equal(served.ids, examples.encoded.ids)
    assert np.array_equal(served.tails.ids, examples.encoded.tails.ids)


def test_a_list_that_is_too_long_is_named_with_its_line(opened):
    tags = pl.Series(["a|b", "b"] * 200).scatter(7, "|".join(["a"] * 1001))
    with (
        pytest.raises(FwfmError, match=r"line 9, column 'tags': .*1,000"),
        opened(COUNTED.with_columns(tags=tags)),
    ):
        pass


@given(
    st.data(),
    st.sampled_from([st.text(), st.integers(-(2**63), 2**63 - 1), st.lists(st.text(), max_size=20)]),
)
def test_any_rows_can_be_taken_from_a_coded_column(data, cells):
    values = data.draw(st.lists(st.none() | cells, min_size=1, max_size=20))
    rows = sorted(data.draw(st.sets(st.integers(0, len(values) - 1), min_size=1)))
    cut = data.draw(st.integers(0, len(values)))
    whole = CodedColumn.of([PackedColumn.of(pl.Series(piece)) for piece in (values[:cut], values[cut:])])
    taken = CodedColumn.of_rows(whole.distinct, whole.codes, np.array(rows))
    expected = [values[row] for row in rows]
    assert msgspec.msgpack.decode(taken.distinct.take(taken.codes).packed) == expected
    assert taken.firsts.tolist() == sorted(set(map(expected.index, expected)))


def test_a_numbering_survives_the_growth_of_its_table():
    keys = RANDOM.integers(2**64, size=20_000, dtype=np.uint64)[RANDOM.integers(20_000, size=50_000)]
    numbering = Numbering()
    numbers = np.concatenate([numbering.number(piece)[0] for piece in np.split(keys, 25)])
    assert numbering.keys.tolist() == list(dict.fromkeys(keys.tolist()))
    assert np.array_equal(numbering.keys[numbers], keys)


def mixed_log(rows=1500):
    random = np.random.default_rng(1)
    tags = ["|".join(map(str, random.zipf(1.3, size=row % 4))) for row in range(rows)]
    prices = pl.Series(random.random(rows).round(2)).scatter(range(0, rows, 9), None)
    users = pl.Series(random.zipf(1.3, rows)).scatter(range(0, rows, 7), None)
    return pl.DataFrame(
        {"click": random.integers(2, size=rows), "tags": tags, "user": users, "price": prices}
    )


def test_a_dataset_depends_on_neither_the_workers_nor_the_chunks(opened, monkeypatch):
    def contents(workers):
        with working(workers), opened(mixed_log()) as dataset:
            (train,) = dataset.train.batches(1500)
            arrays = [
                train.encoded.ids,
                train.encoded.weights,
                train.encoded.tails.ids,
                train.outcomes.clicks,
            ]
            arrays += [each.counts for each in dataset.counts]
            vocabulary = dataset.vocabulary
            return (
                vocabulary.fields,
                vocabulary.features,
                dataset.coverage,
                [each.tolist() for each in arrays],
            )

    whole = contents(1)
    monkeypatch.setattr(files, "BLOCK", 1000)
    monkeypatch.setattr(spool, "CHUNK_ROWS", 200)
    assert contents(1) == whole and contents(3) == whole


def test_rows_are_encoded_and_their_nulls_counted_as_a_server_does(opened):
    log = mixed_log()
    with opened(log) as dataset:
        (stored,) = dataset.valid.batches(1500)
    counts = np.zeros((2, 3), np.int64)
    served = dataset.vocabulary.encode(log.drop("click")[dataset.held_out.rows], counts)
    assert np.array_equal(served.ids, stored.encoded.ids)
    assert np.array_equal(served.weights, stored.encoded.weights)
    assert np.array_equal(served.tails.lengths, stored.encoded.tails.lengths)
    shares = [list(dataset.coverage.null_ratio.values()), list(dataset.coverage.missing_ratio.values())]
    assert counts[:, :2].all() and np.allclose(shares, counts / len(served))
