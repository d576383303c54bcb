"""The health and metadata routes that TensorFlow Serving, KServe and Triton clients ask for."""

from collections.abc import Callable
from importlib.metadata import version as installed_version
from typing import Annotated, Any

from fastapi import APIRouter, Path
from fastapi.responses import JSONResponse

from fwfm.server.refusals import NotFound
from fwfm.server.schema import ProtocolError
from fwfm.server.versions import Version, Versions
from fwfm.server.wire.open_inference import OUTPUT

INFER_ROUTES = {
    "/v1/models/{name}:predict": "TensorFlow Serving's predict, in row or column form",
    "/v1/models/{name}/versions/{version}:predict": "The same, by the live version or the canary",
    "/v2/models/{name}/infer": "Open Inference: one input tensor per field, output `probability`",
    "/v2/models/{name}/versions/{version}/infer": "The same, by the live version or the canary",
}


def protocol_routes(versions: Versions, is_ready: Callable[[], bool]) -> APIRouter:
    errors: dict[int | str, dict[str, Any]] = {
        "4XX": {"model": ProtocolError},
        "5XX": {"model": ProtocolError},
    }
    router = APIRouter(tags=["other servers' protocols"], responses=errors)
    served = versions.settings.name

    def find(name: str, version: str | None = None) -> Version:
        if name != served:
            raise NotFound(f"no such model; this server's is named {served!r} (--name)")
        return versions.live if version is None else versions.named(version)

    Name = Annotated[str, Path(examples=[served])]

    async def infer(name: Name) -> None:
        find(name)  # requests for the served name are dispatched before routing
        raise NotFound("no such version")

    for path, summary in INFER_ROUTES.items():
        body = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}
        version = [{"name": "version", "in": "path", "required": True, "schema": {"type": "string"}}]
        extra = {"requestBody": body, "parameters": version if "{version}" in path else []}
        router.add_api_route(path, infer, methods=["POST"], summary=summary, openapi_extra=extra)

    @router.get("/v1/models")
    async def model_names() -> dict[str, list[str]]:
        return {"models": [served]}

    @router.get("/v1/models/{name}")
    @router.get("/v1/models/{name}/versions/{version}")
    async def model_status(name: Name, version: str | None = None) -> dict[str, Any]:
        status = {"error_code": "OK", "error_message": ""}
        states = [{"version": find(name, version).name, "state": "AVAILABLE", "status": status}]
        return {"name": name, "ready": is_ready(), "model_version_status": states}

    @router.get("/v1/models/{name}/metadata")
    @router.get("/v1/models/{name}/versions/{version}/metadata")
    async def signature(name: Name, version: str | None = None) -> dict[str, Any]:
        def tensor(name: str, dtype: str) -> dict[str, Any]:
            shape = {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}
            return {"dtype": dtype, "tensor_shape": shape, "name": name}

        found, dtypes = find(name, version), {"categorical": "DT_STRING", "numeric": "DT_DOUBLE"}
        default = {
            "inputs": {
                each.name: tensor(each.name, dtypes[each.kind]) for each in found.model.manifest.fields
            },
            "outputs": {OUTPUT: tensor(OUTPUT, "DT_FLOAT")},
            "method_name": "tensorflow/serving/predict",
        }
        return {
            "model_spec": {"name": name, "signature_name": "", "version": found.name},
            "metadata": {"signature_def": {"signature_def": {"serving_default": default}}},
        }

    @router.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "fwfm", "version": installed_version("fwfm"), "extensions": ["binary_tensor_data"]}

    @router.get("/v2/health/live")
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/v2/health/ready")
    async def server_ready() -> JSONResponse:
        return JSONResponse(
            {"ready": is_ready()}, 200 if is_ready() else 400
        )  # the protocol's false is a 4xx

    @router.get("/v2/models/{name}/ready")
    @router.get("/v2/models/{name}/versions/{version}/ready")
    async def model_ready(name: Name, version: str | None = None) -> JSONResponse:
        find(name, version)
        return JSONResponse({"name": name, "ready": is_ready()}, 200 if is_ready() else 400)

    @router.get("/v2/models/{name}")
    @router.get("/v2/models/{name}/versions/{version}")
    async def model_metadata(name: Name, version: str | None = None) -> dict[str, Any]:
        datatypes = {"categorical": "BYTES", "numeric": "FP64"}
        fields = find(name, version).model.manifest.fields
        return {
            "name": name,
            "versions": [each.name for each in versions.in_use],
            "platform": "onnxruntime_onnx",
            "inputs": [
                {"name": field.name, "datatype": datatypes[field.kind], "shape": [-1]} for field in fields
            ],
            "outputs": [{"name": OUTPUT, "datatype": "FP32", "shape": [-1]}],
        }

    return router
