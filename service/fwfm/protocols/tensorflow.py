"""TensorFlow Serving's REST protocol, which is also KServe's V1."""

from typing import Annotated, Any, ClassVar

import msgspec
import orjson
from fastapi import APIRouter, Path

from fwfm.bundle.manifest import Field
from fwfm.catalogue.decision import Decision
from fwfm.encoding.candidates import Candidates
from fwfm.engine.health import check_health
from fwfm.engine.job import Message, Query, Reply
from fwfm.engine.registry import Registry
from fwfm.errors import InputError
from fwfm.protocols.json_codec import OUTPUT, Value
from fwfm.protocols.objects import ObjectCodec

SERVER_LIVE = {"status": "alive"}  # what KServe's client asks of `GET /`


class Skipped(msgspec.Struct):
    """An object whose keys are not read."""


class TensorFlow(ObjectCodec):
    """Rows as `instances` give `predictions`, and columns as `inputs` give `outputs`."""

    PATHS: ClassVar = {
        "/v1/models/{name}:predict": "TensorFlow Serving's predict, in row or column form",
        "/v1/models/{name}/versions/{version}:predict": "The same, by the live version or the canary",
    }
    COLUMNS = "inputs"
    FORMS: ClassVar = ("instances", "inputs")
    OPTIONS: ClassVar = {"signature_name": str, "parameters": Skipped}

    def column_type(self, cell: Any) -> Any:
        return super().column_type(cell) | Value

    def decode(self, message: Message) -> Query:
        candidates, decoded = self.decode_objects(message.body)
        return Query(candidates, "predictions" if decoded.inputs is None else "outputs")

    def from_columns(self, columns: dict[str, Any], context: dict[str, Any] | None) -> Candidates:
        """A scalar among the inputs is context."""
        context = context or {}
        lists = {name: each for name, each in columns.items() if isinstance(each, list)}
        scalars = {name: each for name, each in columns.items() if name not in lists}
        twice = scalars.keys() & context
        if twice:
            raise InputError(("inputs", min(twice)), "this field is in the context too; send it in one place")
        if scalars and not lists:
            reason = "at least one input must be a list, with a value for each candidate"
            raise InputError(("inputs",), reason)
        return super().from_columns(lists, scalars | context)

    def write(self, query: Query, decision: Decision) -> Reply:
        reply = {query.options: decision.predictions, "version": self.served.version}
        if query.candidates.ignored:
            reply["ignored_fields"] = sorted(query.candidates.ignored)
        return Reply(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY))


def _tensor_info(name: str, dtype: str, dimensions: int = 1) -> dict[str, Any]:
    shape = {"dim": [{"size": "-1", "name": ""}] * dimensions, "unknown_rank": False}
    return {"dtype": dtype, "tensor_shape": shape, "name": name}


def _input_info(field: Field) -> dict[str, Any]:
    dtype = "DT_DOUBLE" if field.kind == "numeric" else "DT_STRING"
    return _tensor_info(field.name, dtype, 2 if field.is_list else 1)


def metadata_routes(registry: Registry) -> APIRouter:
    router = APIRouter(prefix="/v1/models")
    Name = Annotated[str, Path(examples=[registry.settings.name])]

    @router.get("")
    async def model_names() -> dict[str, list[str]]:
        return {"models": list(registry.lineup.models)}

    @router.get("/{name}")
    @router.get("/{name}/versions/{version}")
    async def model_status(name: Name, version: str | None = None) -> dict[str, Any]:
        status = {"error_code": "OK", "error_message": ""}
        state = {
            "version": registry.lineup.find(name).named(version).name,
            "state": "AVAILABLE",
            "status": status,
        }
        is_ready = check_health(registry.shared).is_ready
        return {"name": name, "ready": is_ready, "model_version_status": [state]}

    @router.get("/{name}/metadata")
    @router.get("/{name}/versions/{version}/metadata")
    async def signature(name: Name, version: str | None = None) -> dict[str, Any]:
        found = registry.lineup.find(name).named(version)
        default = {
            "inputs": {field.name: _input_info(field) for field in found.model.manifest.fields},
            "outputs": {OUTPUT: _tensor_info(OUTPUT, "DT_FLOAT")},
            "method_name": "tensorflow/serving/predict",
        }
        return {
            "model_spec": {"name": name, "signature_name": "", "version": found.name},
            "metadata": {"signature_def": {"signature_def": {"serving_default": default}}},
        }

    return router
