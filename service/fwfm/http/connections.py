"""One worker's open connections: what they share, how many there may be, and their end."""

import asyncio
import resource
import socket
import ssl
import time
from email.utils import formatdate
from functools import partial

from fwfm.engine.engine import Engine
from fwfm.engine.failures import FailureLog
from fwfm.engine.refusals import Overloaded
from fwfm.engine.registry import Registry
from fwfm.http.connection import Connection
from fwfm.http.uvicorn_bridge import AppRunner

TICK_SECONDS = 0.1
MOST_CONNECTIONS = 50_000
SPARE_DESCRIPTORS = 48  # for the process itself, and for loading a version
OVERFLOW_SHARE = 1 / 8  # of the connections, kept for those that get one reply and are closed
OVERFLOW_SECONDS = 0.1  # that such a one may take to send its request, while others wait for its place


def most_connections() -> int:
    """How many this process has descriptors for."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(min(descriptors - SPARE_DESCRIPTORS, MOST_CONNECTIONS), 1)


class Connections:
    """Near its limit it keeps no further connection alive, so a probe or a scrape always finds room."""

    def __init__(
        self, registry: Registry, engine: Engine, app: AppRunner, tls: ssl.SSLContext | None
    ) -> None:
        self.engine = engine
        self.app = app
        self.tls = tls
        self.loop = asyncio.get_running_loop()
        self.date_line = b""
        self.on_time_until = 0.0  # up to then, what is read cannot have lain in the kernel for long
        self._last_tick = time.monotonic()
        self._shared = registry.shared
        self._worker = registry.worker
        self._failures = FailureLog()
        self._most = most_connections()
        self._is_draining = False
        self._open: set[Connection] = set()
        self._overflow: dict[Connection, None] = {}  # oldest first
        self._opening: set[asyncio.Task[None]] = set()
        self._publish_count()
        self.tick()

    def __len__(self) -> int:
        return len(self._open) + len(self._opening)

    def tick(self) -> None:
        """Call it every TICK_SECONDS."""
        now = time.monotonic()
        is_on_time = now - self._last_tick < 1.5 * TICK_SECONDS
        self.on_time_until = now + 1.5 * TICK_SECONDS if is_on_time else 0.0
        self._last_tick = now
        self.date_line = b"date: %b\r\n" % formatdate(usegmt=True).encode()

    def make_room(self) -> bool:
        """Whether one more can be adopted now. A descriptor that is freed here is ready by the next turn."""
        if len(self) < self._most:
            return True
        for connection in list(self._overflow):
            if time.monotonic() - connection.began > OVERFLOW_SECONDS and not connection.is_waiting_for_us:
                self.turn_away(connection, "the server has too many connections")
                connection.transport.abort()
        return False

    def adopt(self, client: socket.socket) -> None:
        task = self.loop.create_task(self._connect(client))
        self._opening.add(task)
        task.add_done_callback(self._opened)
        self._publish_count()

    async def _connect(self, client: socket.socket) -> None:
        handshake = self.engine.settings.read_timeout_seconds if self.tls else None
        try:
            await self.loop.connect_accepted_socket(
                partial(Connection, self), client, ssl=self.tls, ssl_handshake_timeout=handshake
            )
        except OSError:  # the client left, or failed the TLS handshake
            client.close()

    def _opened(self, task: asyncio.Task[None]) -> None:
        self._opening.discard(task)
        self._publish_count()

    def add(self, connection: Connection) -> None:
        if len(self._open) - len(self._overflow) >= (1 - OVERFLOW_SHARE) * self._most:
            self._overflow[connection] = None
            self._count_refusal("the server has too many connections to keep another alive")
        connection.closes_after_reply = self._is_draining or connection in self._overflow
        self._open.add(connection)

    def remove(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._overflow.pop(connection, None)
        self._publish_count()

    def turn_away(self, connection: Connection, reason: str) -> None:
        self._count_refusal(reason)
        connection.reject(Overloaded.status, reason)

    def drain(self) -> None:
        """From now on each reply closes its connection, which sends the client to another replica."""
        self._is_draining = True
        for connection in self._open:
            connection.closes_after_reply = True

    def close_idle(self) -> None:
        for connection in list(self._open):
            if not connection.is_in_request and not connection.owes_reply:
                connection.transport.close()

    def _count_refusal(self, reason: str) -> None:
        self._shared.connections_refused[self._worker] += 1
        self._failures.record(Overloaded.status, Overloaded(reason))

    def _publish_count(self) -> None:
        self._shared.connections_open[self._worker] = len(self)
