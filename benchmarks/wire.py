"""Each way of writing a request in HTTP, and of reading the scores in its reply."""

import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import orjson

from benchmarks.workloads import Request

MODEL_NAME = "bench"
SECOND_NAME = "second"
BOTH_MODELS = {"models": [MODEL_NAME, SECOND_NAME]}
TENSORFLOW_PATH = f"/v1/models/{MODEL_NAME}:predict"
INFERENCE_PATH = f"/v2/models/{MODEL_NAME}/infer"
JSON_LENGTH = "Inference-Header-Content-Length"
READY = b"GET /health/ready HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"
DESCRIBE = b"GET /model HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"


@dataclass(frozen=True)
class Form:
    name: str
    write: Callable[[Request], bytes]  # a whole HTTP request
    read: Callable[[Any], Any] = lambda reply: reply["predictions"]


def post(path: str, body: bytes, header: str = "Content-Type: application/json") -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{header}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def _native(request: Request, key: str, path: str = "/predict", option: int = 0) -> bytes:
    body = {"context": request.context} if request.context else {}
    return post(path, orjson.dumps(body | {key: getattr(request, key)}, option=option))


def _tensors(request: Request) -> Iterable[tuple[dict[str, Any], list[Any]]]:
    """A tensor of length 1 is context."""
    for name, values in (
        {name: [value] for name, value in request.context.items()} | request.columns
    ).items():
        yield {"name": name, "shape": [len(values)], "datatype": "BYTES"}, values


def _inference_json(request: Request) -> bytes:
    inputs = [tensor | {"data": values} for tensor, values in _tensors(request)]
    return post(INFERENCE_PATH, orjson.dumps({"inputs": inputs}))


def _inference_binary(request: Request) -> bytes:
    inputs, blocks = [], []
    for tensor, values in _tensors(request):
        blocks.append(b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, values)))
        inputs.append(tensor | {"parameters": {"binary_data_size": len(blocks[-1])}})
    head = orjson.dumps({"inputs": inputs})
    return post(INFERENCE_PATH, b"".join([head, *blocks]), f"{JSON_LENGTH}: {len(head)}")


INSTANCES = Form("instances", lambda request: _native(request, "instances"))
COLUMNS = Form("columns", lambda request: _native(request, "columns"))
PRETTY = Form("pretty", lambda request: _native(request, "instances", option=orjson.OPT_INDENT_2))
EXPLAIN = Form(
    "explain",
    lambda request: _native(request, "instances", "/explain"),
    lambda reply: [explanation["probability"] for explanation in reply["explanations"]],
)
# TensorFlow Serving's forms have no context, so they go with traffic that has none.
TENSORFLOW_ROWS = Form("tensorflow-rows", lambda request: _native(request, "instances", TENSORFLOW_PATH))
TENSORFLOW_COLUMNS = Form(
    "tensorflow-columns",
    lambda request: post(TENSORFLOW_PATH, orjson.dumps({"inputs": request.columns})),
    lambda reply: reply["outputs"],
)
INFERENCE_JSON = Form("inference-json", _inference_json, lambda reply: reply["outputs"][0]["data"])
INFERENCE_BINARY = Form("inference-binary", _inference_binary, INFERENCE_JSON.read)
