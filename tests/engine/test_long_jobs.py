"""Large requests are scored in parts, between which small ones pass them."""

import json
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fwfm.protocols.open_inference import OpenInference
from fwfm.protocols.predict import Explain, Predict
from fwfm.protocols.splitting import json_column
from fwfm.protocols.tensorflow import TensorFlow

SMALL = {"instances": [{"ad": 1}]}
CONTEXT = {"site": "cnn.com"}
NAMES = ["ad", "advertiser"]


def as_columns(rows):
    return {name: [row[name] or "" for row in rows] for name in rows[0]}


def as_tensors(rows, binary):
    columns = as_columns(rows) | {name: [value] for name, value in CONTEXT.items()}
    inputs, blocks = [], []
    for name, values in columns.items():
        inputs.append({"name": name, "shape": [len(values)], "datatype": "BYTES"})
        if binary:
            blocks.append(b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, values)))
            inputs[-1]["parameters"] = {"binary_data_size": len(blocks[-1])}
        else:
            inputs[-1]["data"] = values
    head = json.dumps({"inputs": inputs}).encode()
    return {"body": head + b"".join(blocks), "codec": OpenInference, "json_size": len(head)}


FORMS = {
    "instances": lambda rows: {"body": {"context": CONTEXT, "instances": rows}},
    "columns": lambda rows: {"body": {"columns": as_columns(rows), "context": CONTEXT}},
    "tensorflow": lambda rows: {"body": {"inputs": as_columns(rows) | CONTEXT}, "codec": TensorFlow},
    "tensors": lambda rows: as_tensors(rows, binary=False),
    "binary tensors": lambda rows: as_tensors(rows, binary=True),
}


def scores_in(reply):
    assert reply.status == 200, reply.content
    content = json.loads(reply.content)
    scores = content.get("predictions") or content["outputs"]
    return scores[0]["data"] if isinstance(scores[0], dict) else scores


@pytest.fixture(scope="module")
def rows(bundle):
    return bundle.rows(10_000, names=NAMES)


@pytest.mark.parametrize("form", FORMS)
def test_small_requests_pass_a_large_one_whose_scores_stay_right(bench, bundle, rows, form):
    bench.ask(SMALL)
    large, passed = bench.send(**FORMS[form](rows)), 0
    while not large:
        small = bench.send(SMALL)
        bench.turn()
        assert small
        passed += 1
    assert passed >= 5
    assert max(len(encoded) for run in bench.runs for encoded in run) < 2100
    scores = scores_in(large[0])
    assert len(scores) == len(rows)
    expected = [bundle.probability(CONTEXT | row) for row in rows[::37]]
    np.testing.assert_allclose(scores[::37], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("codec", "body"),
    [
        (Predict, {"instances": [{"ad": 10**4000}] * 300}),
        (Predict, {"columns": {"ad": [10**4000] * 300 + [1] * 3000}}),
        (Explain, {"instances": [{"site": "x" * 9000}] * 100}),
    ],
    ids=["huge integers", "skewed column", "explanations"],
)
def test_costly_values_are_taken_a_few_at_a_time(bench, codec, body):
    bench.ask(SMALL)
    reply = bench.send(body, codec)
    assert bench.finish() > 25
    assert reply[0].status == 200


def test_with_no_small_requests_about_a_large_one_is_not_cut_up(bench, rows):
    assert len(scores_in(bench.ask({"instances": rows}))) == len(rows)
    assert len(bench.runs) == 1


def test_a_large_request_goes_on_while_small_ones_never_run_out(bench, rows):
    bench.seconds_per_encoding = 0.001
    large, sent = bench.send({"instances": rows}), 0
    bench.send(SMALL)
    while not large:
        bench.send(SMALL)
        bench.turn()
        sent += 1
        assert sent < 500
    assert sent > 3 * sum(len(run[0]) > 1 for run in bench.runs)


def test_a_reply_from_parts_is_that_of_the_whole(bench, rows):
    body = {"instances": [*rows[:9000], {"click": 1}, *rows[9001:]], "top_k": 50}
    whole = bench.ask(body)
    bench.ask(SMALL)
    assert bench.ask(body) == whole
    assert json.loads(whole.content)["ignored_fields"] == ["click"]


@pytest.mark.parametrize(
    ("form", "cell", "location"),
    [
        ("instances", {"ad": [1]}, ["instances", 9000, "ad"]),
        ("instances", {"add": 1}, ["instances", 9000, "add"]),
        ("instances", {"site": "x"}, ["instances", 9000, "site"]),
        ("columns", {"ad": 1e300}, ["columns", "ad", 9000]),
    ],
)
def test_a_fault_in_a_part_is_located_in_the_whole(bench, rows, form, cell, location):
    bench.ask(SMALL)
    reply = bench.ask(**FORMS[form]([*rows[:9000], rows[9000] | cell, *rows[9001:]]))
    assert json.loads(reply.content)["detail"][0]["loc"] == ["body", *location]


def test_a_large_request_stops_when_its_time_runs_out(bench, rows):
    bench.ask(SMALL)
    bench.seconds_per_encoding = 0.01
    assert bench.ask({"instances": rows}, timeout=0.025).status == 504
    assert len(bench.runs) == 1 + 3


TEXT = st.text('"\\[]{},é ', max_size=5)
JSON = st.recursive(
    TEXT | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.lists(JSON, min_size=1, max_size=6), st.sampled_from([None, 1]))
def test_any_json_array_is_cut_between_its_items(items, indent):
    finding = json_column(json.dumps(items, indent=indent).encode(), 10)
    with pytest.raises(StopIteration) as ending:
        while True:
            next(finding)
    column = ending.value.value
    assert [json.loads(bytes(column.json(slice(at, at + 1))))[0] for at in range(len(column))] == items
