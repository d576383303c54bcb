import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

CONTEXT = {"site": "münchen.de", "mobile": True}
COLUMNS = {"ad": [17, 9007199254740993, 3], "advertiser": ["nike", "", "NA"]}
ROWS = [dict(zip(COLUMNS, values, strict=True)) | CONTEXT for values in zip(*COLUMNS.values(), strict=True)]


@pytest.fixture(scope="module")
def expected(server):
    return server.client.post("/predict", json={"instances": ROWS}).json()["predictions"]


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def tensor(name, values, binary, shape=(-1,)):
    array = np.array(values, object if isinstance(values[0], str) else None).reshape(shape)
    made = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary_data=binary)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_infers(client, bundle, expected, binary, shape):
    values = COLUMNS | {name: [value] for name, value in CONTEXT.items()} | {"trace": ["x"]}
    inputs = [tensor(name, each, binary, shape) for name, each in values.items()]
    for outputs in (None, [triton.InferRequestedOutput("probability", binary_data=binary)]):
        result = client.infer("ctr", inputs, outputs=outputs, request_id="7", model_version=bundle.version)
        np.testing.assert_allclose(result.as_numpy("probability"), expected, rtol=1e-6)
        assert (result.get_response()["id"], result.get_response()["model_version"]) == ("7", bundle.version)
    one = client.infer("ctr", [tensor(name, [value], binary) for name, value in ROWS[0].items()])
    np.testing.assert_allclose(one.as_numpy("probability"), expected[:1], rtol=1e-6)


def test_tritonclient_health_and_metadata(client, bundle):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("ctr")
    assert not client.is_model_ready("other") and not client.is_model_ready("ctr", "other")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert [each["name"] for each in client.get_model_metadata("ctr")["inputs"]] == list(bundle.features)


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("other", {"ad": [1]}, "named 'ctr'"),
        ("ctr", {"gendr": ["m", "f"]}, "nearest is 'gender'"),
        ("ctr", {"ad": [1, 2], "site": ["a", "b", "c"]}, "equally long"),
        ("ctr", {"ad": np.float32([2**24, 1])}, "lost digits"),
        ("ctr", {"ad": [1] * 10_001}, "at most 10000"),
    ],
)
@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_is_told_what_is_wrong(client, name, inputs, message, binary):
    with pytest.raises(InferenceServerException, match=message):
        client.infer(name, [tensor(field, values, binary) for field, values in inputs.items()])


@pytest.mark.parametrize("data", [b"", b"\x01\0\0\0a", b"\x01\0\0\0a\xff\xff\xff\xff", b"\0" * 9])
def test_binary_strings_must_add_up(server, data):
    head = b'{"inputs":[{"name":"ad","shape":[2],"datatype":"BYTES","parameters":{"binary_data_size":%d}}]}'
    head %= len(data)
    headers = {"Inference-Header-Content-Length": str(len(head))}
    reply = server.client.post("/v2/models/ctr/infer", content=head + data, headers=headers)
    assert (reply.status_code, "does not match" in reply.json()["error"]) == (400, True)


def test_tensorflow_servings_forms(server, bundle, expected):
    def ask(body, version=""):
        return server.client.post(f"/v1/models/ctr{version}:predict", json=body)

    assert ask({"instances": ROWS, "signature_name": "serving_default"}).json()["predictions"] == expected
    assert (
        ask({"inputs": {name: [row[name] for row in ROWS] for name in ROWS[0]}}).json()["outputs"] == expected
    )
    assert ask({"inputs": COLUMNS | CONTEXT}, f"/versions/{bundle.version}").json()["outputs"] == expected
    assert ask({"inputs": COLUMNS}, "/versions/0").status_code == 404
    refused = ask({"instances": [{"gendr": "m"}]})
    assert (refused.status_code, "'gender'" in refused.json()["error"]) == (400, True)
    status = server.client.get("/v1/models/ctr").json()
    assert status["ready"] and status["model_version_status"][0]["state"] == "AVAILABLE"
    signatures = server.client.get("/v1/models/ctr/metadata").json()["metadata"]["signature_def"][
        "signature_def"
    ]
    assert list(signatures["serving_default"]["inputs"]) == list(bundle.features)


def test_tritonclient_reads_the_configuration(client, bundle):
    config = client.get_model_config("ctr", bundle.version)
    assert [each["name"] for each in config["input"]] == list(bundle.features)
    assert config["output"] == [{"name": "probability", "data_type": "TYPE_FP32", "dims": [-1]}]
    with pytest.raises(InferenceServerException, match="Not Found"):
        client.get_model_repository_index()


def test_each_protocol_keeps_its_own_forms(server):
    assert server.client.get("/").json() == {"status": "alive"}  # KServe's V1 `is_server_live`
    assert server.client.get("/", headers={"accept": "text/html"}).headers["location"] == "docs"
    assert server.client.get("/v1/nothing").json() == {"error": "Not Found"}
    assert server.client.get("/v2/models/ctr/infer").json() == {"error": "Method Not Allowed"}
    assert server.client.get("/nothing").json() == {"detail": "Not Found"}
    for encoding, status in (("Identity", 200), ("gzip", 422)):
        reply = server.client.post("/predict", json={"instances": []}, headers={"content-encoding": encoding})
        assert reply.status_code == status


def infer(server, data, name="advertiser", datatype="BYTES", **parameters):
    tensor = {
        "name": name,
        "shape": [len(data)],
        "datatype": datatype,
        "data": data,
        "parameters": parameters,
    }
    reply = server.client.post("/v2/models/ctr/infer", json={"inputs": [tensor]}).json()
    return reply.get("error") or reply["outputs"][0]["data"]


def test_mlservers_content_types(server):
    plain = infer(server, ["nike", "adidas", None], content_type="str")
    assert infer(server, ["bmlrZQ==", "YWRpZGFz", None], content_type="base64") == plain
    assert len(set(plain)) == 3
    assert "base64" in infer(server, ["nike!", "x"], content_type="base64")
    assert "content_type" in infer(server, ["nike", "x"], content_type="pillow_image")


def test_no_candidate_changes_how_anothers_float32_is_read(server):
    almost_one = 1.00000001  # a float32 holds it as 1
    scores = {infer(server, [almost_one, other], "ad", "FP32")[0] for other in (2.0, None, "x", True)}
    assert scores == {infer(server, [1, 2], "ad", "INT32")[0]}
