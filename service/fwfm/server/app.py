"""The FastAPI application of one worker: it describes the scoring routes and answers all others."""

import re
from importlib.metadata import version as installed_version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from starlette.types import Message, Receive, Scope, Send

from fwfm.server import schema
from fwfm.server.exchange import check_key
from fwfm.server.metrics import Totals
from fwfm.server.protocols import protocol_routes
from fwfm.server.refusals import Refusal, Unauthorized
from fwfm.server.versions import Versions
from fwfm.server.wire import Predict, Wire

DESCRIPTION = """Click probabilities from a Field-weighted Factorization Machine.

Two things that serializers get wrong, and that change scores without any error:

- **Dropping a zero.** Protobuf's JSON mapping and Go's `omitempty` leave out `0` and `false`. A key
  that is left out means *missing*, another feature. Always send them; `--require-field` enforces it.
- **Passing ids through a float.** JavaScript numbers and `float64` round ids above 2^53.
  Send ids as strings: `"17"` and `17` are one feature.
"""
NEEDS_NO_KEY = re.compile(r"/health/(live|ready)|/metrics|/v2/health/(live|ready)")
HEADERS = {
    "X-Request-Id": "Echoed, and logged if the request fails",
    "X-Timeout-Ms": "The time left; work that has waited past it is not scored",
    "X-Routing-Key": "Equal keys reach the same side of a canary",
}


async def refusal_response(request: Request, error: Exception) -> Response:
    wire = Wire if request.scope["path"].startswith(("/v1", "/v2")) else Predict
    status, content = wire.write_error(error)
    response = Response(content, status, media_type="application/json")
    response.raw_headers += getattr(error, "headers", ())
    return response


class App(FastAPI):
    def __init__(self, versions: Versions) -> None:
        super().__init__(
            title="fwfm",
            version=installed_version("fwfm"),
            description=DESCRIPTION,
            redoc_url=None,
            redirect_slashes=False,
            exception_handlers={Refusal: refusal_response},
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
        self.draining = False
        self._versions = versions
        self._described: tuple[object, dict[str, Any]] | None = None
        self._declare_routes()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start" and b"x-request-id" in headers:
                message["headers"] = [*message["headers"], (b"x-request-id", headers[b"x-request-id"])]
            await send(message)

        try:
            if not NEEDS_NO_KEY.fullmatch(scope["path"]):
                check_key(self._versions.settings.api_key, headers)
        except Unauthorized as error:
            response = await refusal_response(Request(scope), error)
            return await response(scope, receive, send_with_id)
        return await super().__call__(scope, receive, send_with_id)

    def openapi(self) -> dict[str, Any]:
        """Follows the live version's fields."""
        live = self._versions.live
        if self._described is None or self._described[0] != (live.staged, live.unused):
            self.openapi_schema = None
            document = super().openapi()
            model = schema.request_model(
                live.model.manifest, live.unused, self._versions.settings.max_instances
            )
            request = model.model_json_schema(ref_template="#/components/schemas/{model}")
            document["components"]["schemas"] |= {**request.pop("$defs"), "Request": request}
            for path in ("/predict", "/explain"):
                content = {
                    "schema": {"$ref": "#/components/schemas/Request"},
                    "example": request["examples"][0],
                }
                body = {"required": True, "content": {"application/json": content}}
                document["paths"][path]["post"]["requestBody"] = body
            self._described = (live.staged, live.unused), document
        return self._described[1]

    def _declare_routes(self) -> None:
        versions, registry = self._versions, CollectorRegistry()
        registry.register(Totals(versions))

        async def dispatched() -> None:
            raise AssertionError("`Connection` answers this route; it is declared for OpenAPI")

        for path, summary, reply in (
            ("/predict", "Score candidates", schema.Predictions),
            ("/explain", "Split each candidate's logit by field and pair", schema.Explanations),
        ):
            refusals: dict[int | str, Any] = {
                status: {"model": schema.Refused} for status in (401, 413, 503, 504)
            }
            headers = [
                {"name": name, "in": "header", "description": description, "schema": {"type": "string"}}
                for name, description in HEADERS.items()
            ]
            self.add_api_route(
                path,
                dispatched,
                methods=["POST"],
                summary=summary,
                operation_id=path[1:],
                response_model=reply,
                responses={422: {"model": schema.Invalid}, **refusals},
                openapi_extra={"parameters": headers},
            )

        @self.get("/", include_in_schema=False)
        async def home() -> RedirectResponse:
            return RedirectResponse("docs")

        @self.get("/health/live")
        async def live() -> dict[str, str]:
            return {"status": "live"}

        @self.get("/health/ready", responses={503: {"description": "Draining"}})
        async def ready() -> JSONResponse:
            return (
                JSONResponse({"status": "draining"}, 503)
                if self.draining
                else JSONResponse({"status": "ready"})
            )

        @self.get("/model")
        async def model() -> dict[str, Any]:
            """The live version's fields and training metrics, and a valid request."""
            manifest = versions.live.model.manifest
            return manifest.summary() | {
                "version": versions.live.name,
                "canary": next((each.name for each in versions.in_use[1:]), None),
                "ignored": sorted(versions.live.unused),
                "example": manifest.example_request(),
            }

        @self.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
        async def metrics() -> Response:
            return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

        self.include_router(protocol_routes(versions, lambda: not self.draining))
