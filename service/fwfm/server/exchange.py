"""One scoring request, from its headers to its reply."""

import asyncio
import hmac
import math
from bisect import bisect_left
from functools import lru_cache
from time import monotonic
from typing import Any, Protocol

import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from fwfm.errors import InputError
from fwfm.server.board import SECONDS, Board
from fwfm.server.logs import FailureLog
from fwfm.server.refusals import Overloaded, Refusal, TooLarge, Unauthorized
from fwfm.server.settings import Settings
from fwfm.server.wire import Wire
from fwfm.server.wire.base import JSON

REQUEST_BYTES = 2048  # what a waiting request holds besides its body

Headers = dict[bytes, bytes]


def check_key(key: str | None, headers: Headers) -> None:
    if key:
        scheme, _, sent = headers.get(b"authorization", b"").partition(b" ")
        if (
            not hmac.compare_digest(sent.strip(), key.encode(errors="surrogateescape"))
            or scheme.lower() != b"bearer"
        ):
            raise Unauthorized("send the API key as `Authorization: Bearer KEY`")


@lru_cache(256)
def seconds_left(header: bytes) -> float:
    try:
        if not math.isnan(milliseconds := float(header)):
            return milliseconds / 1000
    except ValueError:
        pass
    raise InputError(("x-timeout-ms",), "expected a number of milliseconds", "header")


@lru_cache(64)
def _written(wire: type[Wire], kind: type[Refusal], reason: str) -> tuple[bytes, bytes, int]:
    """Refusals repeat, and in overload each must cost a small part of what scoring does."""
    status, content = wire.write_error(kind(reason))
    return content, JSON + b"".join(b"%b: %b\r\n" % each for each in kind.headers), status


class Queue(Protocol):
    def refusal_in_advance(self, exchange: "Exchange") -> Refusal | None: ...

    def submit(self, exchange: "Exchange") -> None: ...


class Desk:
    """What the exchanges of one worker share."""

    def __init__(self, settings: Settings, board: Board, worker: int, queue: Queue) -> None:
        self.settings, self.queue = settings, queue
        self.room = settings.max_queue_bytes
        self.failures = FailureLog()
        self.requests: Any = board.requests[worker].data
        self.seconds: Any = board.request_seconds[worker].data


class Client(Protocol):
    transport: asyncio.Transport

    def unread_seconds(self) -> float: ...

    def respond(self, status_line: bytes, headers: bytes, content: bytes, keep_alive: bool) -> None: ...


class Exchange(msgspec.Struct, gc=False, eq=False):
    """Stands where uvicorn keeps a request's `cycle`, and has the three attributes that it uses there."""

    desk: Desk
    client: Client
    wire: type[Wire]
    version: str | None  # if the path names one
    headers: Headers
    arrived: float
    keep_alive: bool
    response_started: bool = False
    response_complete: bool = False
    timeout: float = math.inf
    queued: float = 0.0
    chunks: list[bytes] = []
    size: int = 0
    held: int = 0  # of the desk's room
    whole: bool = False
    has_turn: bool = False  # replies on a connection go in order, so a pipelined request waits

    def start(self) -> None:
        """Refuse what the headers alone condemn, before any of the body is read."""
        self.has_turn = True
        headers, settings = self.headers, self.desk.settings
        try:
            if settings.api_key:
                check_key(settings.api_key, headers)
            if b"x-timeout-ms" in headers:
                self.timeout = seconds_left(headers[b"x-timeout-ms"])
            if refusal := self.desk.queue.refusal_in_advance(self):
                return self.fail(refusal)
            if headers.get(b"content-encoding", b"identity") != b"identity":
                raise InputError(("content-encoding",), "send the body uncompressed", "header")
            if int(headers.get(b"content-length", 0)) > settings.max_body_bytes:
                raise self._too_large()
        except (Refusal, InputError) as error:
            return self.fail(error)
        if self.timeout < math.inf:
            self.arrived -= self.client.unread_seconds()
        if self.whole:
            self.end()
        elif b"expect" in headers and headers[b"expect"].lower() == b"100-continue":
            self.client.transport.write(STATUS_LINE[100] + b"\r\n")
        return None

    def receive(self, chunk: bytes) -> None:
        desk, size = self.desk, len(chunk)
        self.chunks.append(chunk)
        self.size += size
        size += 0 if self.held else REQUEST_BYTES
        self.held += size
        desk.room -= size
        if self.has_turn:  # until then, reading is paused
            if self.size > desk.settings.max_body_bytes:
                self.fail(self._too_large())
            elif desk.room < 0 and desk.room + self.held < desk.settings.max_queue_bytes:
                self.fail(Overloaded("the server's queue is full; try another replica, or again shortly"))

    def end(self) -> None:
        self.whole = True
        if self.has_turn and not self.response_complete:
            self.queued = monotonic()
            self.desk.queue.submit(self)

    def take_body(self) -> bytes:
        if self.size > self.desk.settings.max_body_bytes:
            raise self._too_large()
        body = b"".join(self.chunks)
        self.chunks.clear()
        return body

    def reply(self, content: bytes, headers: bytes, status: int = 200) -> None:
        if self.response_complete:
            return
        self.response_started = self.response_complete = True
        desk, seconds = self.desk, monotonic() - self.arrived
        desk.room += self.held
        desk.requests[status] += 1
        desk.seconds[bisect_left(SECONDS, seconds)] += 1
        desk.seconds[-1] += seconds
        if b"x-request-id" in self.headers:  # the parser admits no line break into a header
            headers += b"x-request-id: %b\r\n" % self.headers[b"x-request-id"]
        self.client.respond(STATUS_LINE[status], headers, content, self.keep_alive)

    def fail(self, error: Refusal | InputError) -> None:
        if not self.response_complete:
            self.chunks.clear()
            if isinstance(error, Refusal):
                content, headers, status = _written(self.wire, type(error), str(error))  # type: ignore[arg-type]
            else:
                (status, content), headers = self.wire.write_error(error), JSON
            self.desk.failures.record(status, error, self.headers.get(b"x-request-id"))
            if not self.whole and b"expect" in self.headers:
                self.keep_alive = False  # the body may or may not follow
            self.reply(content, headers, status)

    def _too_large(self) -> TooLarge:
        limit = self.desk.settings.max_body_bytes
        return TooLarge(f"a request's body may have at most {limit} bytes (--max-body-bytes)")
