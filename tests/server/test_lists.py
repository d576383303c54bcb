"""List fields in every protocol."""

import numpy as np
import pytest
import tritonclient.http as triton

from support.bundles import list_bundle
from support.servers import serve

CONTEXT = {"segments": ["s1", "s2", "s2", "unseen"], "site": "nba.com"}
TAGS = [["sport", "news"], ["17"], [], ["news", "unseen", "news"]]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return list_bundle(tmp_path_factory.mktemp("lists") / "model")


@pytest.fixture(scope="module")
def server(made):
    with serve(made.path) as running:
        yield running


@pytest.fixture(scope="module")
def expected(made):
    return pytest.approx([made.probability(CONTEXT | {"tags": tags}) for tags in TAGS], abs=1e-6)


@pytest.mark.parametrize("linear", ["lw", "felv", "filv"])
def test_served_scores_match_the_formula(tmp_path, linear):
    made, lengths = list_bundle(tmp_path / "model", linear=linear, dim=10), set()
    with serve(made.path) as server:
        for number, (context, rows, probabilities) in enumerate(made.auctions(40, sizes=(1, 11, 12, 90))):
            body = {"instances": rows}
            if number % 2 and rows[0]:
                body = {"columns": {name: [row[name] for row in rows] for name in rows[0]}}
            reply = server.client.post("/predict", json=body | {"context": context})
            np.testing.assert_allclose(reply.json()["predictions"], probabilities, rtol=0, atol=1e-6)
            for place, row in (("context", context), *(("candidate", row) for row in rows)):
                lengths |= {(place, len(value)) for value in row.values() if isinstance(value, list)}
    assert {(place, length) for place in ("context", "candidate") for length in (0, 1000)} <= lengths


def test_lone_values_joined_text_and_the_other_json_routes(server, expected):
    def ask(path, **body):
        return server.client.post(path, json=body).json()

    rows = [{"tags": tags} for tags in ("news|sport", 17, None, ["news", None, "unseen", "news"])]
    assert ask("/predict", context=CONTEXT, instances=rows)["predictions"] == expected
    explained = ask("/explain", context=CONTEXT, instances=rows)["explanations"]
    assert [each["probability"] for each in explained] == expected
    tensorflow = "/v1/models/fwfm:predict"
    assert ask(tensorflow, instances=[CONTEXT | row for row in rows])["predictions"] == expected
    assert ask(tensorflow, context=CONTEXT, inputs={"tags": TAGS})["outputs"] == expected
    ragged = {"name": "tags", "shape": [4, 3], "datatype": "BYTES", "data": TAGS}
    context = [
        {"name": name, "shape": [1, np.size(value)], "datatype": "BYTES", "data": np.ravel(value).tolist()}
        for name, value in CONTEXT.items()
    ]
    assert ask("/v2/models/fwfm/infer", inputs=[ragged, *context])["outputs"][0]["data"] == expected


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("repeats", [1, 2500])
def test_tritonclient_pads_lists_with_empty_strings(server, expected, binary, repeats):
    padded = [tags + [""] * (3 - len(tags)) for tags in TAGS] * repeats
    inputs = []
    for name, values in {"tags": padded, "segments": [CONTEXT["segments"]], "site": ["nba.com"]}.items():
        inputs.append(triton.InferInput(name, np.shape(values), "BYTES"))
        inputs[-1].set_data_from_numpy(np.array(values, object), binary_data=binary)
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        scores = client.infer("fwfm", inputs).as_numpy("probability")
        shapes = {each["name"]: each["shape"] for each in client.get_model_metadata("fwfm")["inputs"]}
    assert (len(scores), scores[-4:].tolist()) == (4 * repeats, expected)
    assert (shapes["tags"], shapes["site"]) == ([-1, -1], [-1])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"site": ["nba.com"]}, "must be a string"),
        ({"tags": ["a"] * 1001}, "1000"),
        ({"tags": "|".join(["a"] * 1001)}, "1000"),
        ({"tags": [["a"]]}, "must be a string"),
    ],
)
def test_bad_lists_are_refused_by_their_place(server, row, message):
    reply = server.client.post("/predict", json={"instances": [{}, row]})
    (fault,) = reply.json()["detail"]
    assert (reply.status_code, fault["loc"][:4]) == (422, ["body", "instances", 1, *row])
    assert message in fault["msg"].replace(",", "")


def test_the_metrics_and_the_openapi_page_know_lists(server):
    def counts():
        return np.array(
            [server.metric(f"fwfm_field_{kind}_total", field="tags") for kind in ("null", "missing")]
        )

    before = counts()
    rows = [{"tags": tags} for tags in (["new", "newer"], ["new", "news"], [], [None])]
    server.client.post("/predict", json={"instances": rows})
    assert (counts() - before).tolist() == [1, 2]
    values = server.client.get("/openapi.json").json()["components"]["schemas"]["Values"]["properties"]
    assert [name for name, schema in values.items() if "'maxItems': 1000" in str(schema)] == [
        "segments",
        "tags",
    ]
    assert server.client.post("/predict", json=server.client.get("/model").json()["example"]).is_success
