"""The OpenAPI document, which follows the live version's fields."""

from typing import Any

from fastapi import FastAPI

from fwfm.engine.job import Codec
from fwfm.engine.registry import Registry
from fwfm.protocols import schema
from fwfm.protocols.predict import Explain, Predict, Rank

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
REPLIES = {Predict: schema.Predictions, Rank: schema.Ranking, Explain: schema.Explanations}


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
    described_generation = None

    def document() -> dict[str, Any]:
        nonlocal described_generation
        generation = registry.shared.followed[registry.worker]
        if app.openapi_schema is None or described_generation != generation:
            app.openapi_schema = None
            app.openapi_schema = _with_bodies(describe_routes(), registry)
            described_generation = generation
        return app.openapi_schema

    app.openapi = document  # type: ignore[method-assign]


def _with_bodies(document: dict[str, Any], registry: Registry) -> dict[str, Any]:
    lineup = registry.lineup
    live = lineup.models[registry.settings.name].live
    example = live.model.manifest.example_request()
    ads = lineup.catalogue and lineup.catalogue.ads.get(live.staged.folder)
    whole_row = example["context"] | example["instances"][0]
    context = {name: value for name, value in whole_row.items() if not ads or name not in ads.names}
    schemas = document["components"]["schemas"]
    for path, model in schema.request_models(live.served).items():
        body = model.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas |= {**body.pop("$defs"), model.__name__: body}
        content = {
            "schema": {"$ref": f"#/components/schemas/{model.__name__}"},
            "example": {"context": context, "top_k": 3} if path in Rank.PATHS else example,
        }
        document["paths"][path]["post"]["requestBody"] = {
            "required": True,
            "content": {"application/json": content},
        }
    return document
