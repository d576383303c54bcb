"""The Open Inference Protocol's `infer` over REST, with Triton's binary tensor extension."""

from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
import numpy as np
import orjson

from fwfm.encoding.candidates import from_columns
from fwfm.encoding.encoded import Floats
from fwfm.encoding.packing import Prefixed, cells_of
from fwfm.encoding.vocabulary import LONGEST_QUOTE, unknown_field
from fwfm.errors import InputError
from fwfm.server.wire.base import HARMLESS_BYTES, JSON, Reply, Request, Value, Wire

OUTPUT = "probability"
LENGTH_HEADER = b"inference-header-content-length"
NUMBERS = {
    "BOOL": np.dtype("?"),
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}

Size = Annotated[int, msgspec.Meta(ge=0)]


class Parameters(msgspec.Struct, gc=False):
    binary_data_size: Size | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False


class Tensor(msgspec.Struct, gc=False):
    name: str
    shape: list[Size]
    datatype: str
    data: list[Value | tuple[Value]] | None = None
    parameters: Parameters | None = None


class Output(msgspec.Struct, gc=False):
    name: str
    parameters: Parameters | None = None


class Inference(msgspec.Struct, gc=False):
    inputs: list[Tensor]
    id: str | None = None
    parameters: Parameters | None = None
    outputs: list[Output] | None = None


class TensorOutline(msgspec.Struct, gc=False):
    name: str
    datatype: str
    data: msgspec.Raw = msgspec.Raw()


class Outline(msgspec.Struct, gc=False):
    inputs: list[TensorOutline]


decode_inference = msgspec.json.Decoder(Inference).decode


def bad_tensor(tensor: Tensor, reason: str) -> InputError:
    return InputError(("inputs", tensor.name[:LONGEST_QUOTE]), reason, "extra_forbidden")


class OpenInference(Wire):
    def lists(self, body: bytes) -> Iterable[msgspec.Raw]:
        return [tensor.data for tensor in msgspec.json.decode(body, type=Outline).inputs]

    def decode(self, body: bytes, headers: dict[bytes, bytes]) -> Request:
        at = len(body)
        if (json_length := headers.get(LENGTH_HEADER)) is not None:
            if not (json_length.isdigit() and len(json_length) < 19 and int(json_length) <= len(body)):
                raise InputError(
                    (), "Inference-Header-Content-Length must be the length of the body's JSON part"
                )
            at = int(json_length)
        head = body[:at]
        if at > HARMLESS_BYTES:
            self.count_first(head)
        message = decode_inference(head)

        columns: dict[str, Any] = {}
        for tensor in message.inputs:
            shape, data = tensor.shape, tensor.data
            rows = shape[0] if shape else 1
            if len(shape) > 1 and shape[1:] != [1]:
                raise bad_tensor(tensor, "the shape must be [candidates] or [candidates, 1]")
            if rows > self.limit:
                raise self.too_many()
            if tensor.datatype != "BYTES" and tensor.datatype not in NUMBERS:
                raise bad_tensor(tensor, f"the datatype must be BYTES or one of {', '.join(NUMBERS)}")
            if data is None:
                size = tensor.parameters.binary_data_size if tensor.parameters else None
                if size is None or at + size > len(body):
                    raise bad_tensor(
                        tensor, "it has no `data`, and no `binary_data_size` that the body holds"
                    )
                data = self._binary(tensor, rows, body[at : at + size])
                at += size
            elif data and type(data[0]) is tuple:
                data = [row[0] if type(row) is tuple else row for row in data]
            if tensor.data and tensor.datatype in ("FP16", "FP32") and set(map(type, data)) <= {int, float}:
                data = self._narrowed(tensor, data)
            if len(data) != rows:
                raise bad_tensor(tensor, f"its shape says {rows} values and it has {len(data)}")
            if tensor.name not in self.names:
                raise unknown_field(("inputs",), tensor.name, self.fields)
            columns[tensor.name] = data
        if len(columns) != len(message.inputs):
            raise InputError(("inputs",), "two inputs have the same name")
        if at != len(body):
            raise InputError((), "the body goes on after the last tensor's binary data")

        # A tensor of one value is context, unless all are: then there is one candidate.
        context = {name: data[0] for name, data in columns.items() if len(data) == 1}
        if len(context) == len(columns):
            context = {}
        for name in context:
            del columns[name]
        return Request(from_columns(columns, context, self.unused), (message.id, self._wants_binary(message)))

    @staticmethod
    def _narrowed(tensor: Tensor, numbers: list[Any]) -> Any:
        """Clients write a float32 with a double's digits, and 0.10000000149 is not the feature 0.1."""
        try:
            with np.errstate(over="ignore"):  # the value rule refuses the infinity
                return cells_of(np.array(numbers, NUMBERS[tensor.datatype]))
        except OverflowError:
            raise bad_tensor(tensor, "a number is too large for its datatype") from None

    @staticmethod
    def _binary(tensor: Tensor, rows: int, data: bytes) -> Any:
        try:
            if tensor.datatype != "BYTES":
                return cells_of(np.frombuffer(data, NUMBERS[tensor.datatype]))
            if rows == 1 and int.from_bytes(data[:4], "little") == len(data) - 4:
                return [data[4:].decode(errors="replace")]
            return Prefixed(data, rows)
        except ValueError:
            raise bad_tensor(tensor, "its binary data does not match its shape and datatype") from None

    @staticmethod
    def _wants_binary(message: Inference) -> bool:
        binary = bool(message.parameters and message.parameters.binary_data_output)
        for output in message.outputs or ():
            if output.name != OUTPUT:
                raise InputError(("outputs",), f"the one output is {OUTPUT!r}")
            if output.parameters and output.parameters.binary_data is not None:
                binary = output.parameters.binary_data
        return binary

    def write(self, request: Request, probabilities: Floats) -> Reply:
        request_id, binary = request.options
        output: dict[str, Any] = {"name": OUTPUT, "datatype": "FP32", "shape": probabilities.shape}
        reply: dict[str, Any] = {
            "model_name": self.settings.name,
            "model_version": self.version,
            "outputs": [output],
        }
        if request_id is not None:
            reply["id"] = request_id
        if request.candidates.ignored:
            reply["parameters"] = {"ignored_fields": ",".join(sorted(request.candidates.ignored))}
        if not binary:
            output["data"] = probabilities
            return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY), JSON
        output["parameters"] = {"binary_data_size": probabilities.nbytes}
        head = orjson.dumps(reply)
        headers = b"content-type: application/octet-stream\r\n%b: %d\r\n" % (LENGTH_HEADER, len(head))
        return head + probabilities.tobytes(), headers
