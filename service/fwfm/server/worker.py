"""One scoring process: uvicorn, serving the connections that the supervisor hands over."""

import asyncio
import gc
import signal
import socket
import ssl
import time
from contextlib import suppress
from types import FrameType

import uvicorn
import uvloop

from fwfm.errors import FwfmError
from fwfm.server.app import App
from fwfm.server.batcher import Batcher
from fwfm.server.connection import Connection
from fwfm.server.exchange import Desk
from fwfm.server.routes import router
from fwfm.server.settings import Settings
from fwfm.server.versions import Versions

LAST_CALL_SECONDS = 0.25  # for connections that were accepted just as the grace period ended
ADOPTIONS_PER_TURN = 8  # a client in a hurry opens connections as fast as they are taken
FINISH_SECONDS = 10  # for requests still in flight then


def uvicorn_config(settings: Settings) -> uvicorn.Config:
    config = uvicorn.Config(
        App,  # each worker puts its own instance in
        http=Connection,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=settings.keep_alive_seconds,  # type: ignore[arg-type]
        timeout_lame_duck=settings.grace_seconds + LAST_CALL_SECONDS,  # type: ignore[arg-type]
        timeout_graceful_shutdown=FINISH_SECONDS,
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
    return config


class Worker(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, versions: Versions, channel: socket.socket) -> None:
        super().__init__(config)
        self._versions, self._channel = versions, channel
        self._counts = versions.board.connections[versions.worker]
        self._counts[1] = 0
        self._app: App | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def work(self) -> None:
        uvloop.run(self.serve(sockets=[]))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._app = self.config.loaded_app = App(self._versions)
        versions = self._versions
        self._desk = Desk(versions.settings, versions.board, versions.worker, Batcher(versions))
        self._route = router(versions.settings.name)
        await super().startup(sockets)
        await self.on_tick(0)
        gc.freeze()  # a full collection over the imported libraries would stall requests for 100 ms
        self._tasks.add(asyncio.create_task(self._versions.follow()))
        self._channel.setblocking(False)
        asyncio.get_running_loop().add_reader(self._channel, self._take_connections)

    async def on_tick(self, counter: int) -> bool:
        if counter % 5 == 0:
            now = time.monotonic()
            for connection in list(self.server_state.connections):
                assert isinstance(connection, Connection)
                connection.close_if_stalled(now)
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM:  # Ctrl-C is the supervisor's to handle
            self.should_exit = True
            if self._app:
                self._app.draining = True

    def _take_connections(self) -> None:
        with suppress(BlockingIOError):
            for _ in range(ADOPTIONS_PER_TURN):
                _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
                if not descriptors:  # this process is out of them, and the kernel has closed the connection
                    self._counts[0] += 1
                    return
                task = asyncio.create_task(self._adopt(socket.socket(fileno=descriptors[0])))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def _adopt(self, client: socket.socket) -> None:
        def connection() -> Connection:
            made = Connection(self.config, self.server_state, {})
            made.desk, made.route, made.open_count = self._desk, self._route, self._counts[1:]
            return made

        handshake = self._versions.settings.read_timeout_seconds if self.config.ssl else None
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                connection, client, ssl=self.config.ssl, ssl_handshake_timeout=handshake
            )
        except OSError:  # the client left, or failed the TLS handshake
            client.close()
        finally:
            self._counts[0] += 1
