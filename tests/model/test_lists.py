import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import fwfm
from fwfm.bundle.manifest import Field
from fwfm.encoding.candidates import from_rows
from fwfm.encoding.encoded import join
from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export.export import write_bundle
from fwfm_export.networks.baselines import FFM, LR, Poly2
from fwfm_export.networks.cells import Cells
from fwfm_export.networks.variants import FM
from support.bundles import list_bundle
from support.docs import code_block


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    return {linear: list_bundle(root / linear, linear=linear) for linear in ("lw", "felv", "filv")}


@pytest.fixture(scope="module")
def model(bundles):
    return fwfm.load(bundles["filv"].path)


@pytest.mark.parametrize("linear", ["lw", "felv", "filv"])
def test_scores_and_explanations_follow_the_formula(bundles, linear):
    model = fwfm.load(bundles[linear].path)
    lengths = {"context": set(), "candidates": set()}
    for context, instances, expected in bundles[linear].auctions(80):
        np.testing.assert_allclose(model.predict(instances, context), expected, rtol=0, atol=1e-6)
        logits = np.array([each["logit"] for each in model.explain(instances, context)])
        np.testing.assert_allclose(1 / (1 + np.exp(-logits)), expected, rtol=0, atol=1e-6)
        for place, row in (("context", context), ("candidates", instances[0])):
            lengths[place] |= {len(value) for value in row.values() if isinstance(value, list)}
    assert {0, 1, 1000} <= lengths["context"] & lengths["candidates"]


def test_spellings_of_one_list(model):
    for spellings in (
        [["s1", "s2"], ["s2", "s1"], "s1|s2", " s2 ||s1|", ("s1", None, "", "s2"), ["s1", "s2"] * 2],
        [["s1"], "s1", ["s1", "s1"], np.array(["s1"]), {"s1"}, pl.Series(["s1"])],
        [[], None, "", [None], "|", float("nan")],
        [["new"], ["newer", "newest"], ["s1|s2"]],
    ):
        assert len(set(model.predict([{"segments": each} for each in spellings]))) == 1
    different = [["s1", "s2"], ["s1", "s1", "s2"], ["s1"], ["s1", "new"], [], ["new"]]
    assert len(set(model.predict({"segments": different}))) == len(different)
    assert len(set(model.predict({"tags": [17, [17.0], "17", ["17", 17]]}))) == 1


def test_frames_and_joined_text_score_as_dicts_do(bundles, model):
    rows = bundles["filv"].rows(300)
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    joined = columns | {"tags": ["|".join(filter(None, cell)) for cell in columns["tags"]]}
    arrays = columns | {"tags": [np.array(cell, object) for cell in columns["tags"]]}
    for form in (
        columns,
        pl.DataFrame(columns),
        pd.DataFrame(columns),
        pl.DataFrame(joined),
        pd.DataFrame(arrays),
    ):
        assert np.array_equal(model.predict(form), model.predict(rows))


@pytest.mark.parametrize(
    ("instances", "context", "message"),
    [
        ([{}, {"tags": ["news"] * 1001}], None, "instances.1.tags: .* at most 1,000 members"),
        ([{}], {"tags": "|".join(["news"] * 1001)}, "context.tags: .* at most 1,000 members"),
        ([{"tags": [["news"]]}], None, "takes a list of strings"),
        ([{"tags": {"news": 1}}], None, "takes a list of strings"),
        ([{"tags": object()}], None, "takes a list of strings"),
        (pl.DataFrame({"tags": [None, [["news"]]]}), None, "columns.tags.1: .* list of strings"),
        ([{"tags": [1, float("inf")]}], None, "finite"),
        ([{"site": ["nba.com"]}], None, "a value must be"),
        (pl.DataFrame({"site": [None, ["nba.com"]]}), None, "columns.site.1: a value must be"),
        ([{"tags": []}], {"tags": ["news"]}, "context too"),
    ],
)
def test_bad_lists(model, instances, context, message):
    with pytest.raises(fwfm.InputError, match=message):
        model.predict(instances, context)


def test_a_list_counts_once_for_each_candidate(model):
    rows = [{"tags": tags} for tags in (["a", "b", "c"], ["a", "news"], ["news", "a"], [], [None, None])]
    counts = np.zeros((2, len(model.manifest.fields)), np.int64)
    model.encode(from_rows([*rows, {}], {"segments": ["x", "y"]}, frozenset()), counts)
    by_name = dict(zip(model.manifest.names, counts.T.tolist(), strict=True))
    assert (by_name["tags"], by_name["segments"], by_name["site"]) == ([1, 3], [6, 0], [0, 6])
    explained = model.explain(rows[:3], {"segments": ["x", "y"]})
    assert ["tags" in each["null_fields"] for each in explained] == [True, False, False]
    assert all("segments" in each["null_fields"] for each in explained)


@pytest.mark.parametrize("rows", [[{}] * 3, [{"ad": 1}] * 3, [{"ad": 1}] * 300])
def test_a_contexts_list_is_never_repeated(model, rows):
    encoded = model.encode(from_rows(rows, {"segments": ["s1"] * 50}, frozenset()))
    assert (len(encoded.tails.ids), len(encoded.context.tails.ids)) == (0, 49)


def test_rows_are_taken_split_and_joined_with_their_lists(bundles, model):
    rows = bundles["filv"].rows(50)
    encoded, scores = model.vocabulary.encode(rows), model.predict(rows)
    order = np.random.default_rng(0).integers(50, size=70)
    assert np.array_equal(model.score([encoded.take(order)]), scores[order])
    assert np.array_equal(model.score([join(list(encoded.split(7)))]), scores)
    assert np.array_equal(model.predict(rows * 200), np.tile(scores, 200))  # several runs


def small_vocabulary(**first_field):
    fields = [Field(name="first", **first_field), Field(name="site"), Field(name="ad")]
    return Vocabulary.build(fields, [["a", "b", "c"], ["x", "y"], ["1", "2"]])


def baseline(name):
    def weights(*shape):
        return torch.from_numpy(np.random.default_rng(len(shape)).standard_normal(shape, np.float32))

    networks = {
        "LR": LR(3, weights(10)),
        "FM": FM(3, weights(10, 4), weights(10)),
        "Poly2": Poly2(3, weights(10), weights(64)),
        "FFM": FFM(3, weights(10), weights(10, 2, 4)),
    }
    return networks[name]


@pytest.mark.parametrize("name", ["LR", "FM"])
def test_a_list_is_the_mean_of_its_members_in_lr_and_fm(tmp_path, name):
    network, vocabulary = baseline(name), small_vocabulary(is_list=True)
    write_bundle(tmp_path / "model", network, vocabulary, model=name)
    model = fwfm.load(tmp_path / "model")
    members = ["a", "b", "b", "new"]
    # The logit is linear in one field's vectors.
    mean = np.mean([each["logit"] for each in model.explain({"first": members}, {"site": "x", "ad": 1})])
    row = {"first": members, "site": "x", "ad": 1}
    trained = network.logits(network.pooled(Cells.of(vocabulary.encode([row, {}]))))[0].item()
    assert trained == pytest.approx(mean, abs=1e-5)
    for scores in (model.predict([row]), model.predict([{"ad": 1}] * 20, {"first": members, "site": "x"})):
        np.testing.assert_allclose(scores, 1 / (1 + np.exp(-mean)), rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["Poly2", "FFM"])
def test_poly2_and_ffm_refuse_lists_by_name(name):
    with pytest.raises(fwfm.FwfmError, match=f"{name} takes no list fields, such as 'first'"):
        baseline(name).adapt_to(small_vocabulary(is_list=True).fields)


@pytest.mark.parametrize("name", ["FM", "Poly2", "FFM"])
def test_a_linear_only_field_has_no_pair_terms(tmp_path, name):
    write_bundle(tmp_path / "model", baseline(name), small_vocabulary(linear_only=True), model=name)
    (explained,) = fwfm.load(tmp_path / "model").explain([{"first": "a", "site": "x", "ad": 1}])
    assert [pair["value"] != 0 for pair in explained["pairs"]] == [False, False, True]
    assert explained["fields"]["first"] != 0


def test_linear_only_fields_follow_the_formula(tmp_path):
    made = list_bundle(tmp_path / "model", linear_only=["gender", "tags"])
    model = fwfm.load(made.path)
    for context, instances, expected in made.auctions(20):
        np.testing.assert_allclose(model.predict(instances, context), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("segments", [["s1", "s2", "s2"], []])
def test_the_documented_use_of_stock_onnxruntime(bundles, tmp_path, monkeypatch, capsys, segments):
    (tmp_path / "model").symlink_to(bundles["felv"].path)
    monkeypatch.chdir(tmp_path)
    exec(code_block("docs/bundle.md", "tail_cells += ").replace('["s1", "s2", "s2"]', repr(segments)), {})
    expected = bundles["felv"].probability({"site": "nba.com", "segments": segments})
    assert float(capsys.readouterr().out.strip("[]\n")) == pytest.approx(expected, rel=1e-5)


NO_REQUEST_COMPILES = """
import gc, sys, numba, fwfm
from fwfm.encoding.packing import Prefixed
from fwfm.encoding.candidates import from_columns
from fwfm.model.model import compile_kernels

def signatures():
    kernels = [each for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher]
    return sum(len(kernel.signatures) for kernel in kernels)

compile_kernels()
before = signatures()
for path in sys.argv[1:]:
    model = fwfm.load(path)
    context = {"segments": ["s1", "s2"]} if model.vocabulary.has_lists else {"gender": "f"}
    for rows in (0, 1, 20, 20_000):
        for column in (["nba.com"] * rows, Prefixed(b"\\1\\0\\0\\0x" * rows, rows)):
            model.score([model.encode(from_columns({"site": column}, context, frozenset()))] * 2)
        model.explain([{}] * min(rows, 20), context)
assert signatures() == before > 0
"""


def test_no_request_waits_for_the_compiler(bundle, bundles):
    subprocess.run([sys.executable, "-c", NO_REQUEST_COMPILES, bundle.path, bundles["felv"].path], check=True)
