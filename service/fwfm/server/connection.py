"""uvicorn's HTTP connection, with the limits that it lacks and the time at which data really arrived."""

import asyncio
import socket
import sys
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LONGEST_HEAD = 2**20  # bytes of request line and headers
ON_LINUX = sys.platform == "linux"
LAST_DATA_RECV = slice(
    52, 56
)  # tcpi_last_data_recv within struct tcp_info: milliseconds, counted in kernel ticks
KERNEL_TICK = time.clock_getres(6) if ON_LINUX else 0.0  # CLOCK_MONOTONIC_COARSE


class Connection(HttpToolsProtocol):
    open_count: Any  # this worker's cell on the board
    _read: object = None  # the last request that arrived whole
    _head_bytes = 0
    _phase: tuple[object, bool] | None = None
    _phase_since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"connection": self}  # each request's scope["state"]
        self._socket = transport.get_extra_info("socket")
        self.open_count[0] = len(self.connections)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()  # uvicorn leaves the timer of a reset connection running
        self.app_state, self.cycle, self.scope, self._read, self._phase = {}, None, None, None, None  # type: ignore[assignment]
        self.open_count[0] = len(self.connections)

    def data_received(self, data: bytes) -> None:
        HttpToolsProtocol.data_received(self, data)
        if self.scope is not self._read and "method" not in self.scope:
            self._head_bytes += len(data)
            if self._head_bytes > LONGEST_HEAD:
                self.send_400_response("The request's headers are too long.")

    def on_message_complete(self) -> None:
        self._read, self._head_bytes = self.scope, 0
        HttpToolsProtocol.on_message_complete(self)

    def unread_seconds(self) -> float:
        """At least how long the latest data lay in the kernel while this process was busy or throttled."""
        if not ON_LINUX or self.transport.is_closing():
            return 0.0
        info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, LAST_DATA_RECV.stop)
        return max(int.from_bytes(info[LAST_DATA_RECV], sys.byteorder) / 1000 - KERNEL_TICK, 0.0)

    def close_if_stalled(self, now: float, read_timeout: float) -> None:
        """Called every so often, which costs requests nothing, as a timer of their own would."""
        stalled = self.scope is not self._read or self.flow.write_paused
        if not self._phase or self._phase[0] is not self.scope or self._phase[1] != stalled:
            self._phase, self._phase_since = (self.scope, stalled), now
        elif now - self._phase_since > (read_timeout if stalled else self.timeout_keep_alive):
            self.transport.abort()
