"""TensorFlow Serving's REST `:predict`, which is also KServe's V1 protocol."""

from typing import Any

import msgspec
import orjson

from fwfm.encoding.candidates import Candidates, from_columns
from fwfm.encoding.encoded import Floats
from fwfm.errors import InputError
from fwfm.server.wire.base import JSON, Reply, Request, Value
from fwfm.server.wire.objects import ObjectWire


class Anything(msgspec.Struct):
    """An object whose keys are skipped."""


class TensorFlow(ObjectWire):
    COLUMNS = "inputs"
    COLUMN = list[Value] | Value
    OPTIONS = [("signature_name", str), ("parameters", Anything)]  # noqa: RUF012

    def decode(self, body: bytes, headers: dict[bytes, bytes]) -> Request:
        candidates, message = self.decode_objects(body)
        return Request(candidates, "predictions" if message.inputs is None else "outputs")

    def from_columns(self, columns: dict[str, Any], context: dict[str, Any] | None) -> Candidates:
        """A scalar among the inputs is context."""
        lists = {name: each for name, each in columns.items() if isinstance(each, list)}
        scalars = {name: each for name, each in columns.items() if name not in lists}
        if context and (twice := scalars.keys() & context):
            raise InputError(("inputs", min(twice)), "this field is in the context too; send it in one place")
        if scalars and not lists:
            raise InputError(
                ("inputs",), "at least one input must be a list, with a value for each candidate"
            )
        return from_columns(lists, scalars | (context or {}), self.unused)

    def write(self, request: Request, probabilities: Floats) -> Reply:
        reply = {request.options: probabilities, "version": self.version}
        if request.candidates.ignored:
            reply["ignored_fields"] = sorted(request.candidates.ignored)
        return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY), JSON
