"""uvicorn's HTTP connection, with a short cut for scoring requests and the limits that uvicorn lacks.

A scoring request goes from httptools' callbacks straight to the queue, and its reply leaves in one write.
ASGI's task, events and messages would cost more than scoring one candidate. All else goes on to FastAPI.
"""

import asyncio
import socket
import sys
import time
from collections.abc import Callable
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fwfm.server.exchange import Desk, Exchange, Headers
from fwfm.server.refusals import Abandoned
from fwfm.server.routes import Route

LONGEST_HEAD = 2**20  # bytes of request line and headers
MOST_UNREAD = 2**24  # bytes of replies that a client has not taken
ON_LINUX = sys.platform == "linux"
LAST_DATA_RECV = slice(52, 56)  # in struct tcp_info: milliseconds, counted in kernel ticks
KERNEL_TICK = time.clock_getres(6) if ON_LINUX else 0.0  # CLOCK_MONOTONIC_COARSE

IDLE, IN_HEAD, IN_BODY, UPGRADING = range(4)


class Connection(HttpToolsProtocol):
    cycle: Any  # the latest request: uvicorn's RequestResponseCycle, or an Exchange
    desk: Desk
    route: Callable[[bytes], Route | None]
    open_count: Any  # this worker's cell on the board

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.open_count[0] = len(self.connections)
        self._socket = transport.get_extra_info("socket")
        self._header_values: Headers = {}
        self._reading, self._began, self._head_bytes = IN_HEAD, monotonic(), 0
        self._date_source: object = None
        self._date = b""

    def connection_lost(self, exc: Exception | None) -> None:
        for cycle in (self.cycle, *(waiting for waiting, _ in self.pipeline)):
            if isinstance(cycle, Exchange):
                cycle.fail(Abandoned("the client has gone"))
        self.pipeline.clear()
        if isinstance(self.cycle, Exchange):
            self.cycle = None
        super().connection_lost(exc)
        self._unset_keepalive_if_required()  # uvicorn leaves the timer of a reset connection running
        self.open_count[0] = len(self.connections)

    def data_received(self, data: bytes) -> None:
        if self.timeout_keep_alive_task:
            self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            return self.send_400_response("Invalid HTTP request received.")
        if self._reading == IN_HEAD:
            self._head_bytes += len(data)
            if self._head_bytes > LONGEST_HEAD:
                self.send_400_response("The request's headers are too long.")
        return None

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's HttpClient offers HTTP/2 by default, and the parser then drops the body. Parse again."""
        if self._header_values.pop(b"upgrade", None) is None:
            return self.send_400_response("Invalid HTTP request received.")
        lines = [
            b"%b %b HTTP/1.1" % (self.parser.get_method(), self.url),
            *map(b": ".join, self._header_values.items()),
        ]
        self.parser = httptools.HttpRequestParser(self)
        return self.data_received(b"\r\n".join([*lines, b"", rest]))

    def on_message_begin(self) -> None:
        self.url, self._header_values = b"", {}
        self._reading, self._began, self._head_bytes = IN_HEAD, monotonic(), 0

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._reading == IN_HEAD:  # else it is a chunked body's trailer
            self._header_values[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        # The parser is asked only what the headers leave open: each call counts when refusing in overload.
        self._reading, parser, earlier, headers = IN_BODY, self.parser, self.cycle, self._header_values
        route = self.route(self.url) if parser.get_method() == b"POST" else None
        if (route is None or b"upgrade" in headers) and parser.should_upgrade():
            self._reading = UPGRADING
            return None
        if route is None:
            return self._pass_to_app()
        keep_alive = parser.should_keep_alive() and self._began < self.deadline
        if b"connection" in headers and parser.get_http_version() != "1.1":
            keep_alive = False
        self.cycle = Exchange(self.desk, self, route[0], route[1], headers, self._began, keep_alive)
        if earlier is None or earlier.response_complete:
            return self.cycle.start()  # type: ignore[no-any-return]
        self.flow.pause_reading()
        return self.pipeline.appendleft((self.cycle, self.app))

    def _pass_to_app(self) -> None:
        url = self.url
        super().on_message_begin()
        self.url = url
        for name, value in self._header_values.items():
            super().on_header(name, value)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if type(self.cycle) is not Exchange:
            super().on_body(body)
        elif not self.cycle.response_complete:
            self.cycle.receive(body)

    def on_message_complete(self) -> None:
        if self._reading == UPGRADING:
            return
        self._reading = IDLE
        if type(self.cycle) is not Exchange:
            super().on_message_complete()
        elif not self.cycle.response_complete:
            self.cycle.end()
        elif not self.cycle.keep_alive:
            self.transport.close()

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        """uvicorn's call when a pipelined request's turn has come."""
        if type(cycle) is Exchange:
            self.loop.call_soon(cycle.start)
        else:
            super()._start_asgi_task(cycle, app)

    def respond(self, status_line: bytes, headers: bytes, content: bytes, keep_alive: bool) -> None:
        transport = self.transport
        if transport.is_closing():
            return
        if self._date_source is not self.server_state.default_headers:  # renewed each second
            self._date_source = defaults = self.server_state.default_headers
            self._date = b"".join(b"%b: %b\r\n" % each for each in defaults)
        if not keep_alive:
            headers += b"connection: close\r\n"
        transport.write(
            b"%b%b%bcontent-length: %d\r\n\r\n%b" % (status_line, self._date, headers, len(content), content)
        )
        if not keep_alive:
            if self._reading != IN_BODY:  # else closing would reset the connection, and lose the reply
                transport.close()
        elif self.flow.write_paused and transport.get_write_buffer_size() > MOST_UNREAD + len(content):
            transport.abort()
        elif self.pipeline or self.flow.read_paused:
            self.on_response_complete()

    def unread_seconds(self) -> float:
        """At least how long the latest data lay in the kernel while this process was busy or throttled."""
        if not ON_LINUX or self.transport.is_closing():
            return 0.0
        info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, LAST_DATA_RECV.stop)
        return max(int.from_bytes(info[LAST_DATA_RECV], sys.byteorder) / 1000 - KERNEL_TICK, 0.0)

    def close_if_stalled(self, now: float) -> None:
        """Called every so often, which costs requests nothing, as a timer of their own would."""
        stalled = self._reading != IDLE or self.flow.write_paused
        limit = self.desk.settings.read_timeout_seconds if stalled else self.timeout_keep_alive
        if now - self._began > limit:
            self.transport.abort()
