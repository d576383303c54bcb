import json
import re

import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import fwfm
from fwfm.bundle.files import read_manifest, write_manifest
from support.bundles import random_bundle
from support.servers import serve


def predict(server, **body):
    reply = server.client.post("/predict", json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


@pytest.mark.parametrize("linear", ["lw", "felv", "filv"])
def test_scores_match_the_papers_formula_for_any_context(tmp_path, linear):
    features = {f"f{field}": [f"v{value}" for value in range(field % 7 + 1)] for field in range(39)}
    features['awkward "name"\\\n'] = features.pop("f0") if linear == "lw" else features.pop("f1")
    made = random_bundle(tmp_path / "model", features=features, linear=linear, dim=10, bias=-4)

    @settings(max_examples=30)
    @given(
        st.permutations(list(features)),
        st.integers(0, 39),
        st.integers(0, 25),
        st.integers(0, 999),
        st.booleans(),
    )
    def check(names, shared, count, seed, as_columns):
        (context,), rows = made.rows(1, seed, names[:shared]), made.rows(count, seed + 1, names[shared:])
        body = {"instances": [{k: v for k, v in row.items() if v is not None or seed % 2} for row in rows]}
        if as_columns and shared < 39:
            body = {"columns": {name: [row[name] for row in rows] for name in names[shared:]}}
        scores = np.array(predict(server, context=context, **body)["predictions"])
        expected = np.array([made.probability(context | row) for row in rows])
        assert scores.shape == expected.shape
        assert (abs(scores - expected) < np.minimum(1e-6, 1e-4 * expected)).all()

    with serve(made.path) as server:
        check()
        assert server.metric("fwfm_field_null_total", field='awkward "name"\\\n') > 0


def test_a_learned_layout_changes_no_answer(server, bundle):
    bodies = [
        {"instances": bundle.rows(15, 1, ["ad", "site"]), "context": {"mobile": True}},
        {"instances": bundle.rows(15, 2, ["site"]), "context": {"ad": 3}},
        {"instances": [{"ad": 1, "click": [0]}, {"site": None}]},
        {"instances": [{"ad": 1}, {"trace": "x"}]},
        {"instances": [{"ad": 1}, {"site": None}], "context": {"site": "x"}},
    ]
    answers = [server.client.post("/predict", json=body).content for body in bodies]
    for usual in bodies[:3]:
        for _ in range(260):
            predict(server, **usual)
        assert [server.client.post("/predict", json=body).content for body in bodies] == answers


def test_top_is_best_first_and_stable(server, bundle):
    reply = predict(server, instances=[{"ad": ad % 5} for ad in range(50)], top_k=30)
    assert reply["top"] == sorted(range(50), key=lambda index: -reply["predictions"][index])[:30]
    assert len(set(reply["predictions"])) == 5
    assert predict(server, instances=[{}], top_k=10**30)["top"] == [0]
    assert predict(server, instances=[], top_k=1) == {"predictions": [], "top": [], "version": bundle.version}


def test_null_options_are_absent_and_any_content_type_is_json(server):
    body = json.dumps({"instances": [{"ad": 1}], "columns": None, "context": None, "top_k": None})
    reply = server.client.post("/predict?x=1", content=body, headers={"content-type": "text/plain"})
    assert reply.json() == predict(server, instances=[{"ad": "1.0"}])


def test_unused_names_are_ignored_and_listed(server):
    plain = predict(server, instances=[{"ad": 1}])
    assert "ignored_fields" not in plain
    listed = plain | {"ignored_fields": ["click", "row_id", "trace"]}
    assert (
        predict(server, instances=[{"ad": 1, "click": 1, "trace": {"a": []}}], context={"row_id": 1e300})
        == listed
    )
    assert predict(server, columns={"ad": [1], "click": [[0]], "row_id": [1], "trace": [None]}) == listed


@pytest.mark.parametrize(
    ("body", "location", "message"),
    [
        (b'{"instances": [{}, {"gendr": "m"}]}', ["instances", 1, "gendr"], "nearest is 'gender'"),
        (b'{"instances": [], "context": {"SITE": 1}}', ["context", "SITE"], "nearest is 'site'"),
        (b'{"columns": {"add": []}}', ["columns", "add"], "nearest is 'ad'"),
        (
            b'{"columns": {"a` - at `key` in `$.x\'\\"": []}}',
            ["columns", "a` - at `key` in `$.x'\""],
            "nearest",
        ),
        (b'{"instances": [{"ad": [1]}]}', ["instances", 0, "ad"], "must be a string"),
        (b'{"columns": {"ad": [1, {}]}}', ["columns", "ad", 1], "must be a string"),
        (b'{"instances": [{}], "context": {"ad": 9007199254740992.0}}', ["context", "ad"], "lost digits"),
        (b'{"instances": [{"ad": 1e999}]}', ["instances", 0, "ad"], "out of range"),
        (b'{"instances": [{"ad": null}], "context": {"ad": 1}}', ["instances", 0, "ad"], "context too"),
        (b'{"instances": [], "context": {"ad": []}}', ["context", "ad"], "must be a string"),
        (b'{"columns": {"ad": [1], "site": []}}', ["columns", "site"], "equally long"),
        (b'{"columns": {"ad": 1}}', ["columns", "ad"], "array"),
        (b'{"instances": [], "columns": {}}', ["instances"], "either"),
        (b"{}", ["instances"], "either"),
        (b'{"instances": [1]}', ["instances", 0], "object"),
        (b'{"instances": [], "top_k": 0}', ["top_k"], ">= 1"),
        (b'{"instances": [], "topk": 1}', ["topk"], "unknown key"),
        (b'{"instances": [], "' + b"k" * 10**6 + b'": 1}', ["k" * 80], "unknown key"),
        (b'{"instances": [{"' + b"k" * 10**6 + b'": 1}]}', ["instances", 0, "k" * 80], "no field"),
        (b'{"instances": [{"ad": NaN}]}', [], "not valid JSON"),
        (b'{"instances": [{"ad": "\xff"}]}', [], "not valid JSON"),
        (b'{"instances": [{"ad": "\\ud800"}]}', [], "not valid JSON"),
        (b'{"instances": [{"ad": ' + b"[" * 10**5, [], "not valid JSON"),
        (b"", [], "not valid JSON"),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_bad_requests_say_where_and_why(server, body, location, message):
    reply = server.client.post("/predict", content=body)
    (fault,) = reply.json()["detail"]
    assert (reply.status_code, fault["loc"]) == (422, ["body", *location])
    assert message in fault["msg"]
    assert len(reply.content) < 500


def test_limits(server):
    assert len(predict(server, instances=[{"site": "{,}"}] * 10_000)["predictions"]) == 10_000
    for path, body, limit in (
        ("/predict", {"instances": [{}] * 10_001}, "10000"),
        ("/predict", {"columns": {"ad": [1] * 10_001}}, "10000"),
        ("/predict", {"instances": [{"ad": "x" * 2**24}]}, "16777216"),
        ("/explain", {"instances": [{}] * 101}, "100 "),
    ):
        reply = server.client.post(path, json=body)
        assert reply.status_code == 413
        assert limit in reply.json()["detail"]
    assert server.client.post("/predict", content=(b" " * 2**20 for _ in range(17))).status_code == 413


def test_small_bodies_do_not_inflate_in_memory(server):
    before = server.peak_megabytes()
    for path, start, item, end in (
        ("/predict", b'{"instances":[', b"{},", b"{}]}"),
        ("/predict", b'{"instances":[', b"[],", b"[]]}"),
        ("/predict", b'{"instances":[', b"{},", b'{}],"instances":[]}'),
        ("/v2/models/ctr/infer", b'{"inputs":[', b'{"name":"","shape":[],"datatype":"","data":[]},', b"{}]}"),
        ("/predict", b'{"instances":[{"ad":[', b"[],", b"[]]}]}"),
        ("/predict", b'{"columns":{"ad":[', b'"ab",', b"1]}}"),
        ("/v1/models/ctr:predict", b'{"inputs":{"ad":[', b"[],", b"1]}}"),
        ("/v2/models/ctr/infer", b'{"inputs":[{"name":"ad","data":[', b"[],", b"1]}]}"),
        ("/v2/models/ctr/infer", b'{"inputs":[{"name":"ad","data":[[', b'"ab",', b"1]]}]}"),
        ("/v2/models/ctr/infer", b'{"inputs":[', b'{"name":"a"},', b"1]}"),
    ):
        body = start + item * ((2**24 - 100) // len(item)) + end
        assert server.client.post(path, content=body).status_code in (400, 413, 422)
        assert server.peak_megabytes() - before < 150, start


def test_failures_are_logged_by_request_id_without_values(server):
    body = {"instances": [{"site": "secret-1", "secret-2": 1}]}
    reply = server.client.post("/predict", json=body, headers={"x-request-id": 'req "7"'})
    assert reply.headers["x-request-id"] == 'req "7"'
    lines = [json.loads(line) for line in server.log().splitlines()]
    assert [line["status"] for line in lines if line.get("request_id") == 'req "7"'] == [422]
    assert "secret" not in server.log()
    assert server.client.get("/model", headers={"x-request-id": "8"}).headers["x-request-id"] == "8"


def test_metrics_count_scored_candidates_only(server, bundle):
    def read():
        return np.array(
            [
                server.metric("fwfm_requests_total", code="200"),
                server.metric("fwfm_requests_total", code="422"),
                server.metric("fwfm_predictions_total", version=bundle.version),
                server.metric("fwfm_batch_rows_sum"),
                server.metric("fwfm_field_null_total", field="site"),
                server.metric("fwfm_field_null_total", field="ad"),
                server.metric("fwfm_field_missing_total", field="ad"),
                server.metric("fwfm_field_missing_total", field="mobile"),
                server.metric("fwfm_click_probability_bucket", le="0.1"),
                server.metric("fwfm_click_probability_sum"),
            ]
        )

    before = read()
    rows = [{"ad": 1}, {"ad": "new"}, {"ad": None}, {}] * 5
    scores = np.array(predict(server, instances=rows, context={"site": "new"})["predictions"])
    server.client.post("/predict", json={"instances": [{"ad": "new"}, {"ad": 1e300}]})
    expected = [1, 1, 20, 20, 20, 5, 10, 20, (scores <= 0.1).sum(), scores.sum()]
    np.testing.assert_allclose(read() - before, expected, rtol=1e-6)
    assert server.metric("fwfm_model_info", version=bundle.version, role="live") == 1


def test_the_model_describes_itself_with_a_working_example(server, bundle):
    described = server.client.get("/model").json()
    assert [field["name"] for field in described["fields"]] == list(bundle.features)
    assert predict(server, **described["example"])["version"] == described["version"] == bundle.version
    document = server.client.get("/openapi.json").json()
    assert set(bundle.features) < set(document["components"]["schemas"]["Values"]["properties"])
    body = document["paths"]["/predict"]["post"]["requestBody"]
    assert body["content"]["application/json"]["example"] == described["example"]
    page = server.client.get("/docs").text
    assert "//" not in re.sub(r"<!--.*", "", page)  # nothing comes from another host
    for link in re.findall(r'(?:src|href)="(.*?)"', page):
        assert len(server.client.get(link).content) > 1000
    assert server.client.get("/predict").status_code == 405


def test_explain(server, bundle):
    body = {"context": {"site": "new"}, "instances": [{"ad": 1}, {"ad": 2}]}
    explanations = server.client.post("/explain", json=body).json()["explanations"]
    for each, score in zip(explanations, predict(server, **body)["predictions"], strict=True):
        total = each["bias"] + sum(each["fields"].values()) + sum(pair["value"] for pair in each["pairs"])
        assert total == pytest.approx(each["logit"], abs=1e-6)
        assert (
            each["probability"] == pytest.approx(score) == pytest.approx(1 / (1 + np.exp(-total)), rel=1e-5)
        )
        assert each["null_fields"] == ["site", "gender", "mobile"]


@pytest.mark.parametrize("features", [100, 101])
def test_no_route_shows_a_value_of_a_field_with_many(tmp_path, features):
    addresses = [f"192.0.2.{number}" for number in range(features)]
    made = random_bundle(tmp_path / "model", features={"device_ip": addresses, "site": ["a"]})
    # As format 1 stored it.
    write_manifest(
        made.path, read_manifest(made.path).model_copy(update={"example": {"device_ip": addresses[0]}})
    )
    client = TestClient(fwfm.create_app(made.path))
    paths = ("/model", "/openapi.json", "/metrics", "/v1/models/fwfm/metadata", "/v2/models/fwfm")
    assert any("192.0.2." in client.get(path).text for path in paths) == (features <= 100)
    assert client.post("/predict", json=client.get("/model").json()["example"]).status_code == 200
