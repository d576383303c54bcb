"""What training decides about columns, and that it encodes them as serving does."""

import gzip
import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fwfm_export
from fwfm.bundle.files import FEATURES
from fwfm.bundle.manifest import Field
from fwfm.errors import FwfmError
from fwfm_export.data import files
from fwfm_export.dataset.buckets import bucket_edges
from fwfm_export.dataset.dataset import open_dataset
from fwfm_export.training.options import read_options

ROWS = 4000
RANDOM = np.random.default_rng(0)
IDS, ROW = RANDOM.integers(300, size=ROWS).tolist(), range(ROWS)
MOMENTS = [datetime(2026, 3, 1) + timedelta(seconds=row // 5) for row in ROW]

WORDS = {"text": "categorical", "buckets": "numeric"}
KINDS = {
    "float_ids": ([f"{each}.0" for each in IDS], "text"),
    "hex_ids": ([f"{each % 90 + 10}e{each:05d}" for each in IDS], "text"),
    "long_ids": ([2**62 + each for each in IDS], "text"),
    "ten_digit_ids": ([1_700_000_000 + each for each in IDS], "text"),
    "mostly_new_users": ([row if row % 20 else row % 100 for row in ROW], "text"),
    "versions": ([["1.1", "1.10", "1.2", "2.5"][each % 4] for each in IDS], "text"),
    "long_versions": ([["9.3", "9.3.5", "10.1"][each % 3] for each in IDS], "text"),
    "many_versions": ([f"{10 + row % 7}.{row % 13}" for row in ROW], "text"),
    "typed_cents": ([f"{row % 7}.{[5, 10, 25, 99, 80][row % 5]}" for row in ROW], "buckets"),
    "small_cents": ([f"{row % 7}.{row % 13:02d}" for row in ROW], "buckets"),
    "tenths": ([f"{10 + row % 7}.{row % 10}" for row in ROW], "buckets"),
    "sometimes_an_id": ([row if row % 2 else None for row in ROW], "text"),
    "price": (RANDOM.lognormal(size=ROWS), "buckets"),
    "tiny": ([f"{each:.3e}" for each in RANDOM.lognormal(-12, size=ROWS)], "buckets"),
    "rating": ([each % 9 / 2 if each % 7 else None for each in IDS], "buckets"),
    "row_id": (list(ROW), None),
    "request": ([f"{each:x}" for each in RANDOM.integers(2**60, size=ROWS)], None),
    "served": (MOMENTS, None),
    "event_time": ([1_700_000_000 + row // 5 for row in ROW], None),
    "clock": ([1_700_000_000 + row / 7 for row in ROW], None),
    "constant": (["x"] * ROWS, None),
    "empty": (pl.Series([None] * ROWS, dtype=pl.String), None),
}


@pytest.fixture(scope="module")
def odd(clicks):
    return pl.DataFrame({"click": clicks["click"], **{name: values for name, (values, _) in KINDS.items()}})


def test_each_column_is_taken_for_what_it_is_and_the_log_says_so(odd, train, caplog):
    caplog.set_level("INFO")
    _, model = train(odd)
    transforms = {field.name: field.transform for field in model.manifest.fields}
    assert {name: transforms.get(name) for name in KINDS} == {name: kind for name, (_, kind) in KINDS.items()}
    usual = caplog.text.partition("  categorical: ")[2].splitlines()[0].split(", ")
    for name, (_, kind) in KINDS.items():
        word = WORDS.get(kind, "left out")
        assert name in usual if word == "categorical" else f"  {name}: {word}" in caplog.text
    assert len(model.predict(odd)) == ROWS  # the label and what was left out are ignored


def test_options_overrule_the_guesses(odd, train):
    _, model = train(odd, numeric="Row ID", categorical=["price", "constant"], ignore=["hex_ids"])
    transforms = {field.name: field.transform for field in model.manifest.fields}
    assert [transforms[name] for name in ("row_id", "price", "constant")] == ["buckets", "text", "text"]
    assert "hex_ids" in model.manifest.ignored


def test_training_gives_each_row_the_ids_that_serving_gives_it(odd, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 100_000)
    odd.write_csv(tmp_path / "log.csv")
    with open_dataset(tmp_path / "log.csv", None, tmp_path / "log.csv", read_options({}), None) as dataset:
        batches = list(dataset.test.examples(dataset.vocabulary, dataset.test.all))
        ids = np.concatenate([batch.encoded.ids for batch in batches]).T
        labels = np.concatenate([batch.outcomes.clicks for batch in batches])
    served = dataset.vocabulary.encode(odd.select(field.name for field in dataset.vocabulary.fields))
    assert (served.ids == ids.T).all() and (labels == odd["click"].to_numpy()).all()


def test_variants_of_a_file_give_the_same_model(clicks, train, tmp_path):
    expected = train(clicks)[1].predict(clicks)
    text = clicks.write_csv()
    variants = {
        "log.tsv.gz": gzip.compress(clicks.write_csv(separator="\t").encode()),
        "excel.csv": b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        "commas.csv": clicks.write_csv(separator=";", decimal_comma=True).encode(),
        "floats.csv": clicks.cast({"hour": pl.Float64, "click": pl.Boolean}).write_csv().encode(),
        "log.jsonl": clicks.write_ndjson().encode(),
    }
    for name, content in variants.items():
        (tmp_path / name).write_bytes(content)
    clicks.cast({"floor_price": pl.Float32, "site": pl.Categorical}).write_parquet(tmp_path / "log.parquet")
    clicks[:1500].write_csv(tmp_path / "first.csv")
    clicks[1500:].select(reversed(clicks.columns)).write_parquet(tmp_path / "second.parquet")
    paths = [tmp_path / name for name in (*variants, "log.parquet")]
    for data in (*paths, [tmp_path / "first.csv", tmp_path / "second.parquet"]):
        assert (train(data)[1].predict(clicks) == expected).all(), data


def test_the_vocabulary_holds_only_features_that_training_rows_have_often_enough(clicks, train):
    sites = ["twice"] * 2 + ["thrice"] * 3 + [r"\N"] * 3 + clicks["site"].to_list()[8:]
    held = clicks.with_columns(site=pl.lit("held out"))
    _, model = train(clicks.with_columns(site=pl.Series(sites)), valid=held, min_count=3, null_token=r"\N")
    listed = json.loads((model.path / FEATURES).read_text())["site"]
    assert set(listed) == {*clicks["site"], "thrice", ""}


@pytest.mark.parametrize("options", [{}, {"numeric": ["floor_price"]}])
def test_text_among_numbers_is_reported_with_its_line(clicks, train, options):
    prices = clicks["floor_price"].cast(pl.String).scatter(2998, "free")
    with pytest.raises(FwfmError, match=r"log0.csv, line 3000, column 'floor_price'"):
        train(clicks.with_columns(prices), **options)
    assert train(clicks.with_columns(prices), null_token="free")[1].manifest.fields[-1].kind == "numeric"


def test_the_null_token_gives_one_score_in_a_file_and_in_a_request(clicks, train, tmp_path):
    log = clicks.with_columns(pl.col("gender").fill_null("NA"))
    _, model = train(log, null_token="NA")
    from_file = fwfm_export.score(model, tmp_path / "log0.csv")["probability"]
    np.testing.assert_allclose(model.predict(log.to_dicts()), from_file, atol=1e-6)
    np.testing.assert_allclose(model.predict(clicks), from_file, atol=1e-6)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers(0, 30), max_size=200))
def test_bucket_edges_rise_and_leave_no_bucket_empty(numbers):
    edges = Field(
        name="x",
        transform="buckets",
        edges=bucket_edges(np.array(numbers, float), np.ones(len(numbers)), 8, 2),
    ).edges
    assert not numbers or set(np.searchsorted(edges, numbers, "right")) == set(range(len(edges) + 1))
