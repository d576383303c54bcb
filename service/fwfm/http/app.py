"""The FastAPI application. It answers every route by itself, the scoring ones through an engine."""

import asyncio
import re
import time
from collections.abc import Callable
from importlib.metadata import version as installed_version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fwfm.engine.engine import Engine
from fwfm.engine.health import check_health
from fwfm.engine.job import Reply
from fwfm.engine.metrics import ServerMetrics
from fwfm.engine.refusals import Abandoned, Refusal, Unauthorized
from fwfm.engine.registry import Registry
from fwfm.http import openapi
from fwfm.http.intake import REQUEST_ID, check_key, find_target, open_job
from fwfm.protocols import CODECS, open_inference, predict, tensorflow

NEEDS_NO_KEY = re.compile(r"/|/metrics|(/v2)?/health/(live|ready)")
OTHER_PROTOCOLS = re.compile(r"/v[12](/|$)")


def build_app(registry: Registry, current_engine: Callable[[], Engine], **fastapi_options: Any) -> FastAPI:
    """`current_engine` gives the engine of the running event loop."""
    app = FastAPIOffline(
        title="fwfm",
        version=installed_version("fwfm"),
        description=openapi.DESCRIPTION,
        redoc_url=None,
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None},  # else the page reports its address to swagger.io
        exception_handlers={Refusal: _refusal_response, HTTPException: _routing_error_response},
        **fastapi_options,
    )
    app.add_middleware(Doorkeeper, api_key=registry.settings.api_key)

    async def score(request: Request) -> Response:
        return _response(await _answer(current_engine(), request))

    for codec in CODECS:
        for path, summary in codec.PATHS.items():
            described = openapi.route_options(codec, path, registry.settings.name)
            app.add_api_route(path, score, methods=["POST"], summary=summary, **described)
    _add_operators_routes(app, registry)
    app.include_router(predict.metadata_routes(registry))
    for protocol in (tensorflow, open_inference):
        app.include_router(protocol.metadata_routes(registry), **openapi.OTHER_PROTOCOLS)
    openapi.follow_live_version(app, registry)
    return app


async def _answer(engine: Engine, request: Request) -> Reply:
    answered: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
    target = find_target(_own_path(request.scope))
    assert target  # the routes are made from the same paths
    job = open_job(engine, target, dict(request.scope["headers"]), answered.set_result, time.monotonic())
    try:
        chunks = request.stream()
        while not job.answered:
            chunk = await anext(chunks, None)
            if chunk is None:
                break
            engine.receive(job, chunk)
        engine.submit(job)
        await asyncio.shield(answered)
    except ClientDisconnect:
        pass
    finally:
        engine.refuse(job, Abandoned("the client has gone"))  # unless it is answered
    return answered.result()


def _add_operators_routes(app: FastAPI, registry: Registry) -> None:
    collectors = CollectorRegistry()
    collectors.register(ServerMetrics(registry))

    @app.get("/", include_in_schema=False)
    async def home(request: Request) -> Response:
        if "text/html" in request.headers.get("accept", ""):
            return RedirectResponse("docs")
        return JSONResponse(tensorflow.SERVER_LIVE)

    @app.get("/health/live")
    async def live() -> dict[str, str]:
        return {"status": "live"}

    @app.get("/health/ready", responses={503: {"description": "Draining, or serving a withdrawn version"}})
    async def ready() -> JSONResponse:
        health = check_health(registry.shared)
        content: dict[str, Any] = {"status": health.status}
        if health.problems:
            content["problems"] = health.problems
        return JSONResponse(content, 200 if health.is_ready else 503)

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        return Response(generate_latest(collectors), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class Doorkeeper:
    """Echoes request ids, and checks the key of all but scoring requests, which the engine must count."""

    def __init__(self, app: ASGIApp, api_key: str | None) -> None:
        self._app = app
        self._api_key = api_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, path = dict(scope["headers"]), _own_path(scope)

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start" and REQUEST_ID in headers:
                message["headers"] = [*message["headers"], (REQUEST_ID, headers[REQUEST_ID])]
            await send(message)

        is_scoring = scope["method"] == "POST" and find_target(path)
        respond = self._app
        try:
            if self._api_key and not is_scoring and not NEEDS_NO_KEY.fullmatch(path):
                check_key(self._api_key, headers)
        except Unauthorized as error:
            respond = await _refusal_response(Request(scope), error)
        return await respond(scope, receive, send_with_id)


def _own_path(scope: Scope) -> str:
    """The path below the place where this application is mounted."""
    path = str(scope["path"])
    root = scope.get("root_path", "")
    return path.removeprefix(root) if path.startswith(f"{root}/") else path


def _response(reply: Reply) -> Response:
    response = Response(reply.content, reply.status)
    response.raw_headers += reply.headers
    return response


async def _refusal_response(request: Request, error: Exception) -> Response:
    codec = tensorflow.TensorFlow if OTHER_PROTOCOLS.match(_own_path(request.scope)) else predict.Predict
    return _response(codec.write_error(error))


async def _routing_error_response(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if OTHER_PROTOCOLS.match(_own_path(request.scope)):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    return await http_exception_handler(request, error)
