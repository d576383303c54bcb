"""The OpenAPI document, which follows the live version's fields."""

from functools import lru_cache
from typing import Any

from fastapi import FastAPI

from fwfm.engine.job import Codec
from fwfm.engine.registry import Registry
from fwfm.protocols import schema
from fwfm.protocols.predict import Explain, Predict

DESCRIPTION = """Click probabilities from a Field-weighted Factorization Machine.

Two things that serializers get wrong, and that change scores without any error:

- **Dropping a zero.** Protobuf's JSON mapping and Go's `omitempty` leave out `0` and `false`. A key
  that is left out means *missing*, another feature. Always send them; `--require-field` enforces it.
- **Passing ids through a float.** JavaScript numbers and `float64` round ids above 2^53.
  Send ids as strings: `"17"` and `17` are one feature.
"""
HEADERS = {
    "X-Request-Id": "Echoed, and logged if the request fails",
    "X-Timeout-Ms": "The time left; work that has waited past it is not scored",
    "X-Routing-Key": "Equal keys reach the same side of a canary",
}
OTHER_PROTOCOLS: dict[str, Any] = {
    "tags": ["other servers' protocols"],
    "responses": {"4XX": {"model": schema.ProtocolError}, "5XX": {"model": schema.ProtocolError}},
}
REPLIES = {Predict: schema.Predictions, Explain: schema.Explanations}


def route_options(codec: type[Codec], path: str, model_name: str) -> dict[str, Any]:
    """What FastAPI cannot tell from a scoring route, since the engine reads its headers and body."""
    text = {"type": "string"}
    if codec in REPLIES:
        refusals = {status: {"model": schema.Refused} for status in (401, 413, 503, 504)}
        headers = [
            {"name": name, "in": "header", "description": description, "schema": text}
            for name, description in HEADERS.items()
        ]
        return {
            "operation_id": path.removeprefix("/"),
            "response_model": REPLIES[codec],
            "responses": {422: {"model": schema.Invalid}, **refusals},
            "openapi_extra": {"parameters": headers},
        }
    parameters = [
        {"name": "name", "in": "path", "required": True, "schema": text | {"examples": [model_name]}}
    ]
    if "{version}" in path:
        parameters.append({"name": "version", "in": "path", "required": True, "schema": text})
    body = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}
    return OTHER_PROTOCOLS | {"openapi_extra": {"requestBody": body, "parameters": parameters}}


def follow_live_version(app: FastAPI, registry: Registry) -> None:
    describe_routes = app.openapi

    @lru_cache(1)
    def document(_version: object, unused: frozenset[str]) -> dict[str, Any]:
        app.openapi_schema = None
        described = describe_routes()
        model = schema.request_model(
            registry.default.live.model.manifest, unused, registry.settings.max_instances
        )
        request = model.model_json_schema(ref_template="#/components/schemas/{model}")
        described["components"]["schemas"] |= {**request.pop("$defs"), "Request": request}
        content = {"schema": {"$ref": "#/components/schemas/Request"}, "example": request["examples"][0]}
        for path in (*Predict.PATHS, *Explain.PATHS):
            described["paths"][path]["post"]["requestBody"] = {
                "required": True,
                "content": {"application/json": content},
            }
        return described

    def current_document() -> dict[str, Any]:
        live = registry.default.live
        return document(live.staged, live.served.unused)

    app.openapi = current_document  # type: ignore[method-assign]
