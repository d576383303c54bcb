"""The Open Inference Protocol over REST (KServe V2), with Triton's binary tensors and model configuration."""

from collections.abc import Generator
from importlib.metadata import version as installed_version
from typing import Annotated, Any, ClassVar

import msgspec
import orjson
from fastapi import APIRouter, Path
from fastapi.responses import JSONResponse

from fwfm.bundle.manifest import Field
from fwfm.catalogue.decision import Decision
from fwfm.encoding.candidates import from_columns
from fwfm.encoding.vocabulary import unknown_field
from fwfm.engine.health import check_health
from fwfm.engine.job import Message, Query, Reply
from fwfm.engine.registry import Registry
from fwfm.errors import InputError
from fwfm.protocols.json_codec import OUTPUT, JsonCodec, Parts
from fwfm.protocols.splitting import UndecodedColumn, is_json_array, json_column
from fwfm.protocols.tensors import Parameters, RawTensor, Tensor

JSON_SIZE_HEADER = b"inference-header-content-length"
PLATFORM = "onnxruntime_onnx"
NULL = msgspec.Raw(b"null")


class Output(msgspec.Struct, gc=False):
    """An output that the caller asks for."""

    name: str
    parameters: Parameters | None = None


class Inference(msgspec.Struct, gc=False):
    """A request's JSON."""

    inputs: list[Tensor]
    id: str | None = None
    parameters: Parameters | None = None
    outputs: list[Output] | None = None

    def wants_binary_output(self) -> bool:
        binary = bool(self.parameters and self.parameters.binary_data_output)
        for output in self.outputs or ():
            if output.name != OUTPUT:
                raise InputError(("outputs",), f"the one output is {OUTPUT!r}")
            if output.parameters and output.parameters.binary_data is not None:
                binary = output.parameters.binary_data
        return binary


class RawInference(msgspec.Struct, gc=False):
    """The same, undecoded."""

    inputs: msgspec.Raw
    id: msgspec.Raw = NULL
    parameters: msgspec.Raw = NULL
    outputs: msgspec.Raw = NULL


decode_inference = msgspec.json.Decoder(Inference).decode


class OpenInference(JsonCodec):
    """One input tensor for each field. A tensor of one row is context, unless all are."""

    PATHS: ClassVar = {
        "/v2/models/{name}/infer": "Open Inference: one input tensor per field, output `probability`",
        "/v2/models/{name}/versions/{version}/infer": "The same, by the live version or the canary",
    }

    def decode(self, message: Message) -> Query:
        text, binary = _text_and_binary(message)
        inference = decode_inference(text)
        columns: dict[str, Any] = {}
        for tensor in inference.inputs:
            if tensor.rows > self.limit:
                raise self.too_many()
            if tensor.name not in self.names:
                raise unknown_field(("inputs",), tensor.name, self.fields)
            may_be_list = tensor.name in self.list_fields or tensor.name in self.served.unused
            columns[tensor.name] = tensor.cells(binary, may_be_list, inference.parameters)
            if tensor.data is None:
                binary = binary[tensor.binary_size :]
        if len(columns) != len(inference.inputs):
            raise InputError(("inputs",), "two inputs have the same name")
        if binary:
            raise InputError((), "the body goes on after the last tensor's binary data")

        context = {name: cells[0] for name, cells in columns.items() if len(cells) == 1}
        if len(context) == len(columns):
            context = {}
        for name in context:
            del columns[name]
        options = inference.id, inference.wants_binary_output()
        return Query(from_columns(columns, context, self.served.unused), options)

    def split(self, message: Message, scale: int) -> Parts:
        text, binary = _text_and_binary(message)
        outline = msgspec.json.decode(text, type=RawInference)
        tensors = yield from self._raw_tensors(outline.inputs)
        blocks: list[memoryview] = []  # each tensor's binary data
        columns: dict[int, UndecodedColumn] = {}  # by tensor, for those that are not context
        for place, tensor in enumerate(tensors):
            if tensor.rows > self.limit:
                raise self.too_many()
            blocks.append(binary[: 0 if tensor.has_json else tensor.binary_size])
            binary = binary[len(blocks[-1]) :]
            if tensor.rows != 1:
                column = yield from tensor.column(blocks[-1])
                if column is None:
                    return
                columns[place] = column
        if binary:
            return
        for rows in self.plan_parts(list(columns.values()), len(message.body), scale):
            for place, column in columns.items():
                blocks[place] = tensors[place].narrow(column, rows)
            outline.inputs = msgspec.Raw(msgspec.json.encode(tensors))
            head = msgspec.json.encode(outline)
            yield Message(b"".join([head, *blocks]), len(head))

    def _raw_tensors(self, inputs: msgspec.Raw) -> Generator[None, None, list[RawTensor]]:
        """Nothing, if they are malformed."""
        if not is_json_array(inputs):
            return []
        listed = yield from json_column(inputs, len(self.names))
        if len(listed) > len(self.names):
            return []
        tensors: list[RawTensor] = []
        for place in range(len(listed)):
            try:
                tensors += msgspec.json.decode(listed.json(slice(place, place + 1)), type=list[RawTensor])
            except msgspec.ValidationError:
                return []
            yield None
        return tensors

    def write(self, query: Query, decision: Decision) -> Reply:
        probabilities = decision.predictions
        request_id, binary = query.options
        output: dict[str, Any] = {"name": OUTPUT, "datatype": "FP32", "shape": probabilities.shape}
        reply: dict[str, Any] = {
            "model_name": self.served.model,
            "model_version": self.served.version,
            "outputs": [output],
        }
        if request_id is not None:
            reply["id"] = request_id
        if query.candidates.ignored:
            reply["parameters"] = {"ignored_fields": ",".join(sorted(query.candidates.ignored))}
        if not binary:
            output["data"] = probabilities
            return Reply(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY))
        output["parameters"] = {"binary_data_size": probabilities.nbytes}
        head = orjson.dumps(reply)
        headers = (b"content-type", b"application/octet-stream"), (JSON_SIZE_HEADER, b"%d" % len(head))
        return Reply(head + probabilities.tobytes(), 200, headers)


def _text_and_binary(message: Message) -> tuple[memoryview, memoryview]:
    body = memoryview(message.body)
    size = len(body) if message.json_size is None else message.json_size
    if not 0 <= size <= len(body):
        raise InputError((), "Inference-Header-Content-Length must be the length of the body's JSON part")
    return body[:size], body[size:]


def _shape(field: Field) -> list[int]:
    return [-1, -1] if field.is_list else [-1]


def metadata_routes(registry: Registry) -> APIRouter:
    router = APIRouter(prefix="/v2")
    Name = Annotated[str, Path(examples=[registry.settings.name])]

    def readiness(**facts: str) -> JSONResponse:
        if check_health(registry.shared).is_ready:
            return JSONResponse({**facts, "ready": True})
        return JSONResponse({**facts, "ready": False}, 400)  # the protocol's false is a 4xx

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        extensions = ["binary_tensor_data", "model_configuration"]
        return {"name": "fwfm", "version": installed_version("fwfm"), "extensions": extensions}

    @router.get("/health/live")
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready")
    async def server_ready() -> JSONResponse:
        return readiness()

    @router.get("/models/{name}/ready")
    @router.get("/models/{name}/versions/{version}/ready")
    async def model_ready(name: Name, version: str | None = None) -> JSONResponse:
        registry.lineup.find(name).named(version)
        return readiness(name=name)

    @router.get("/models/{name}")
    @router.get("/models/{name}/versions/{version}")
    async def model_metadata(name: Name, version: str | None = None) -> dict[str, Any]:
        model = registry.lineup.find(name)
        datatypes = {"categorical": "BYTES", "numeric": "FP64"}
        inputs = [
            {"name": field.name, "datatype": datatypes[field.kind], "shape": _shape(field)}
            for field in model.named(version).model.manifest.fields
        ]
        return {
            "name": name,
            "versions": [each.name for each in model.in_use],
            "platform": PLATFORM,
            "inputs": inputs,
            "outputs": [{"name": OUTPUT, "datatype": "FP32", "shape": [-1]}],
        }

    @router.get("/models/{name}/config")
    @router.get("/models/{name}/versions/{version}/config")
    async def model_config(name: Name, version: str | None = None) -> dict[str, Any]:
        """With a `max_batch_size` of 0, Triton's `dims` are whole shapes."""
        datatypes = {"categorical": "TYPE_STRING", "numeric": "TYPE_FP64"}
        inputs = [
            {"name": field.name, "data_type": datatypes[field.kind], "dims": _shape(field), "optional": True}
            for field in registry.lineup.find(name).named(version).model.manifest.fields
        ]
        outputs = [{"name": OUTPUT, "data_type": "TYPE_FP32", "dims": [-1]}]
        return {"name": name, "platform": PLATFORM, "max_batch_size": 0, "input": inputs, "output": outputs}

    return router
