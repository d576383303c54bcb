import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest

import fwfm
from fwfm.bundle.manifest import Field
from fwfm.encoding.candidates import from_python, from_rows
from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export.networks.fwfm import FwFM
from support.bundles import list_bundle, random_bundle
from support.docs import code_block


@pytest.fixture(scope="module")
def model(bundle):
    return fwfm.load(bundle.path)


def test_every_input_form_scores_alike(bundle, model):
    rows = bundle.rows(300)
    columns = {name: [row[name] for row in rows] for name in bundle.features}
    scores = model.predict(rows)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, [bundle.probability(row) for row in rows], rtol=1e-5)
    for other in (
        columns,
        pl.DataFrame(columns),
        pd.DataFrame(columns),
        pd.DataFrame(columns).assign(click=1),
    ):
        np.testing.assert_allclose(model.predict(other), scores, rtol=1e-6)


def test_any_number_of_rows(bundle, model):
    rows = bundle.rows(10, names=["ad", "site"])
    assert model.predict([]).shape == model.predict({"ad": []}).shape == (0,)
    for context in (None, {"gender": "f"}):
        many = model.predict(rows * 5000, context).reshape(-1, 10)
        assert (many == many[0]).all()
        np.testing.assert_allclose(many[0], model.predict(rows, context), rtol=1e-5)


def test_unseen_values_score_alike_and_missing_is_a_feature_where_training_saw_it(model):
    assert len(set(model.predict([{"site": f"new-{n}"} for n in range(500)]))) == 1
    assert len(set(model.predict([{"site": "new"}, {"site": None}]))) == 2
    assert len(set(model.predict([{"gender": "new"}, {"gender": None}, {}]))) == 1


@pytest.mark.parametrize(
    ("instances", "context", "message"),
    [
        ([{}, {"gendr": "m"}], None, "instances.1.gendr: .* nearest is 'gender'"),
        ([{}], {"Site": "x"}, "nearest is 'site'"),
        ([{3: "x"}], None, "no field '3'"),
        ([{"site": None}], {"site": "x"}, "context too"),
        ({"site": ["a"], "ad": [1, 2]}, None, "equally long"),
        ({"site": "abc"}, None, "list of values"),
        ({"ad": [1, [2]]}, None, "columns.ad.1: a value must be"),
        (pd.DataFrame({"ad": pd.to_datetime(["2026-01-02"])}), None, "many spellings"),
        (["ab"], None, "dict"),
        ("site", None, "list of dicts"),
        ([{}], ["site"], "context"),
    ],
)
def test_bad_input(model, instances, context, message):
    with pytest.raises(fwfm.InputError, match=message):
        model.predict(instances, context)


def test_explanations_sum_to_the_logit(bundle, model):
    row = {"site": "cnn.com", "gender": "new", "ad": "3", "advertiser": "nike", "mobile": "true"}
    (explained,) = model.explain([{"ad": 3}], {name: value for name, value in row.items() if name != "ad"})
    total = (
        explained["bias"] + sum(explained["fields"].values()) + sum(p["value"] for p in explained["pairs"])
    )
    assert total == pytest.approx(explained["logit"], abs=1e-9)
    assert 1 / (1 + np.exp(-total)) == pytest.approx(bundle.probability(row), rel=1e-5)
    assert explained["null_fields"] == ["gender"]
    pair = pytest.approx(bundle.r[0, 1] * bundle.v[2] @ bundle.v[5], rel=1e-5)
    assert explained["pairs"][0] == {"fields": ["site", "gender"], "value": pair}


@pytest.mark.parametrize("names", [["only"], ["100%b", 'say "\0"', "%%s\\"]])
def test_explanations_name_any_fields(tmp_path, names):
    made = random_bundle(tmp_path / "model", features={name: ["a"] for name in names})
    model = fwfm.load(made.path)
    (explained,) = model.explain([{}])
    (text,) = model.explain_as_json(from_python([{}], None, frozenset())).texts
    assert json.loads(text) == explained
    assert [tuple(pair["fields"]) for pair in explained["pairs"]] == list(combinations(names, 2))


@pytest.mark.parametrize("bias", [-14, -200, 200])
def test_extreme_logits_are_accurate_and_finite(tmp_path, bias):
    made = random_bundle(tmp_path / "model", bias=bias)
    rows = made.rows(200)
    expected = [made.probability(row) for row in rows]
    np.testing.assert_allclose(fwfm.load(made.path).predict(rows), expected, rtol=1e-4, atol=1e-30)


def test_threads_share_a_model(bundle, model):
    requests = [bundle.rows(30, seed, ["ad", "site"]) for seed in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(model.predict, requests)), list(map(model.predict, requests)))


def test_a_loaded_model_survives_its_files(bundle, tmp_path):
    copy = shutil.copytree(bundle.path, tmp_path / "copy")
    model, rows = fwfm.load(copy), bundle.rows(20)
    before = model.predict(rows)
    for file in copy.iterdir():
        file.write_bytes(b"")
    assert (model.predict(rows) == before).all()


@pytest.mark.parametrize("method", ["served_logits", "context_logits"])
def test_a_bundle_is_never_overwritten_or_left_half_written(bundle, tmp_path, monkeypatch, method):
    with pytest.raises(fwfm.FwfmError, match="never overwritten"):
        random_bundle(bundle.path)
    correct = getattr(FwFM, method)
    monkeypatch.setattr(FwFM, method, lambda *args: correct(*args) + 0.01)
    with pytest.raises(fwfm.FwfmError, match="do not reproduce"):
        random_bundle(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_feature_listed_twice_is_refused():
    with pytest.raises(fwfm.FwfmError, match="values 1 and 3 of field 'ad'"):
        Vocabulary.build([Field(name="ad")], [["17", "18", "17"]])


def test_the_documented_use_of_stock_onnxruntime(bundle, tmp_path):
    shutil.copytree(bundle.path, tmp_path / "model")
    script = code_block("docs/bundle.md", "session.run")
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    expected = bundle.probability({"site": "nba.com", "advertiser": "nike"})
    assert float(printed.strip("[]\n")) == pytest.approx(expected, rel=1e-5)


def test_scoring_imports_no_training_library(bundle):
    script = f"import fwfm, sys; fwfm.load({str(bundle.path)!r}).predict([{{}}]); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "onnxruntime" in loaded
    assert not loaded & {"torch", "onnx", "polars", "pandas", "fastapi"}


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (random_bundle, {"dim": 10}),
        (random_bundle, {"linear": "lw", "dim": 1}),
        (random_bundle, {"features": {f"f{field}": ["a", "b"] for field in range(150)}}),
        (list_bundle, {"linear": "felv", "dim": 17}),
        (list_bundle, {"linear": "lw", "dim": 10}),
    ],
)
def test_a_score_does_not_depend_on_what_is_batched_with_it(tmp_path, make, options):
    made = make(tmp_path / "model", **options)
    model, names = fwfm.load(made.path), list(made.features)
    batches = {}
    for seed, size in enumerate([1, 1, 2, 3, 12, 13, 17, 31] * (3 if "features" in options else 20)):
        shared = 3 if seed % 5 else len(names)
        (context,) = made.rows(1, seed, names[:shared])
        rows = made.rows(size, seed, names[shared:]) * (300 if seed == 7 else 1)
        encoded = model.encode(from_rows(rows, context, frozenset()))
        batches.setdefault(encoded.batch_key, []).append(encoded)
    assert len(batches) > 1
    for parts in batches.values():
        assert np.array_equal(model.score(parts), np.concatenate([model.score([part]) for part in parts]))


def test_the_private_run_of_onnxruntime_equals_its_public_one(bundle, model):
    encoded = model.vocabulary.encode(bundle.rows(5))
    public = onnxruntime.InferenceSession(bundle.path / "explain.onnx").run(None, {"ids": encoded.ids})
    assert np.allclose(model.scorer.terms(encoded).pairs, public[2], rtol=1e-6, atol=1e-7)
