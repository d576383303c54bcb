"""One scoring process, serving the connections that the supervisor hands over."""

import asyncio
import fcntl
import gc
import socket
import ssl
import sys
import termios
import threading
import time

import uvloop

from fwfm.engine.engine import Engine
from fwfm.engine.registry import FOLLOW_SECONDS, Registry
from fwfm.engine.shared import SharedServer
from fwfm.http.app import build_app
from fwfm.http.connections import TICK_SECONDS, Connections
from fwfm.http.uvicorn_bridge import AppRunner
from fwfm.protocols import CODECS
from fwfm.settings import Settings

LAST_CALL_SECONDS = 0.25  # for connections that were accepted just as the grace period ended
FINISH_SECONDS = 10  # for requests still in flight then
ADOPTIONS_PER_TURN = 16  # a client in a hurry opens connections as fast as they are taken
FULL_PAUSE_SECONDS = 0.005
NO_TELEMETRY = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


def work(
    settings: Settings, shared: SharedServer, worker: int, channel: socket.socket, tls: ssl.SSLContext | None
) -> None:
    """Serve until the server has drained."""
    registry = Registry(settings, CODECS, shared, worker)
    threading.Thread(target=_follow_versions, args=(registry,), daemon=True).start()
    uvloop.run(_serve(registry, channel, tls))


def _follow_versions(registry: Registry) -> None:
    while True:
        time.sleep(FOLLOW_SECONDS)
        registry.follow()


async def _serve(registry: Registry, channel: socket.socket, tls: ssl.SSLContext | None) -> None:
    shared = registry.shared
    engine = Engine(registry, asyncio.get_running_loop().call_soon)
    app = build_app(registry, lambda: engine, telemetry=NO_TELEMETRY)
    connections = Connections(registry, engine, AppRunner(app), tls)
    gc.freeze()  # a full collection over the imported libraries would stall requests for 100 ms
    channel.setblocking(False)
    # A predecessor may have died between taking a connection and counting it.
    in_channel = int.from_bytes(fcntl.ioctl(channel, termios.FIONREAD, bytes(4)), sys.byteorder)
    shared.connections_taken[registry.worker] = shared.connections_dealt[registry.worker] - in_channel
    _listen_to(channel, connections, registry)

    async def tick() -> None:
        shared.beat(registry.worker)
        connections.tick()
        await asyncio.sleep(TICK_SECONDS)

    while not shared.draining[0]:
        await tick()
    connections.drain()
    last_call = time.monotonic() + registry.settings.grace_seconds + LAST_CALL_SECONDS
    while time.monotonic() < last_call:
        await tick()
    while connections and time.monotonic() < last_call + FINISH_SECONDS:
        connections.close_idle()
        await tick()


def _listen_to(channel: socket.socket, connections: Connections, registry: Registry) -> None:
    loop = connections.loop

    def take_connections() -> None:
        for _ in range(ADOPTIONS_PER_TURN):
            if not connections.make_room():
                loop.remove_reader(channel)
                loop.call_later(FULL_PAUSE_SECONDS, loop.add_reader, channel, take_connections)
                return
            try:
                _, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
            except BlockingIOError:
                return
            registry.shared.connections_taken[registry.worker] += 1
            for descriptor in descriptors:
                connections.adopt(socket.socket(fileno=descriptor))

    loop.add_reader(channel, take_connections)
