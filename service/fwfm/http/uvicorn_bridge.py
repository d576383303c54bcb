"""All that `fwfm serve` asks of uvicorn: TLS settings, and running the application for one request.

uvicorn's protocol class is no public interface, so its minor version is pinned.
"""

import asyncio
import ssl
import time
from collections.abc import Callable
from email.utils import formatdate

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from fwfm.errors import FwfmError
from fwfm.settings import Settings


async def _no_app(scope: Scope, receive: Receive, send: Send) -> None:
    """uvicorn makes a TLS context only as it loads an application."""


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    config = uvicorn.Config(
        _no_app,
        interface="asgi3",
        log_config=None,
        ws="none",
        ssl_certfile=settings.ssl_certfile,
        ssl_keyfile=settings.ssl_keyfile,
        ssl_keyfile_password=settings.ssl_keyfile_password,
        ssl_ca_certs=settings.ssl_ca_certs,
        ssl_cert_reqs=ssl.CERT_REQUIRED if settings.ssl_ca_certs else ssl.CERT_NONE,
    )
    try:
        config.load()
    except OSError as error:
        raise FwfmError(f"cannot use the certificate {settings.ssl_certfile} and its key: {error}") from None
    return config.ssl


class AppRunner:
    """Hands requests that do not take the short cut to uvicorn, one at a time."""

    def __init__(self, app: ASGIApp) -> None:
        self._config = uvicorn.Config(
            app,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
        )
        self._config.load()
        self._state = ServerState()

    def start(
        self, transport: asyncio.Transport, head: bytes, on_done: Callable[[], None]
    ) -> asyncio.Protocol:
        """Answer a request with no body. Until `on_done`, tell the result of the transport's events."""
        self._state.default_headers = [(b"date", formatdate(time.time(), usegmt=True).encode())]
        protocol = OneRequestProtocol(self._config, self._state, {})
        protocol.on_done = on_done
        protocol.connection_made(transport)
        protocol.data_received(head)
        return protocol


class OneRequestProtocol(HttpToolsProtocol):
    """uvicorn's protocol, which gives the connection back after one reply."""

    on_done: Callable[[], None]

    def on_response_complete(self) -> None:
        self.connections.discard(self)
        self.on_done()
