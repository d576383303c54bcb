"""The ASGI side of a scoring request: headers, body, a place in the queue, and the reply."""

import hmac
import math
from bisect import bisect_left
from time import monotonic
from typing import Any

from starlette.types import Receive, Scope, Send

from fwfm.errors import InputError
from fwfm.server.batcher import Batcher, Job
from fwfm.server.board import SECONDS
from fwfm.server.logs import FailureLog
from fwfm.server.refusals import Abandoned, Overloaded, Refusal, TooLarge, Unauthorized
from fwfm.server.versions import Versions
from fwfm.server.wire import Reply, Wire
from fwfm.server.wire.base import JSON
from fwfm.server.wire.open_inference import LENGTH_HEADER

REQUEST_BYTES = 8192  # what a waiting request holds besides its body


def seconds_left(header: bytes) -> float:
    try:
        if not math.isnan(milliseconds := float(header)):
            return milliseconds / 1000
    except ValueError:
        pass
    raise InputError(("x-timeout-ms",), "expected a number of milliseconds", "header")


class Scoring:
    def __init__(self, versions: Versions) -> None:
        settings, board = versions.settings, versions.board
        self._key = settings.api_key and settings.api_key.encode(errors="surrogateescape")
        self._largest_body = settings.max_body_bytes
        self._room = self._all_room = settings.max_queue_bytes
        self._batcher = Batcher(versions)
        self._failures = FailureLog()
        self._requests: Any = board.requests[versions.worker].data
        self._seconds: Any = board.request_seconds[versions.worker].data

    def check_key(self, headers: dict[bytes, bytes]) -> None:
        if self._key:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            if not hmac.compare_digest(key.strip(), self._key) or scheme.lower() != b"bearer":
                raise Unauthorized("send the API key as `Authorization: Bearer KEY`")

    async def serve(
        self, wire: type[Wire], version: str | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        arrived, headers, held = monotonic(), dict(scope["headers"]), 0
        outcome: Reply | Exception
        try:
            if self._key:
                self.check_key(headers)
            connection, timeout = scope["state"]["connection"], math.inf
            if b"x-timeout-ms" in headers:
                timeout = seconds_left(headers[b"x-timeout-ms"])
                arrived -= connection.unread_seconds()
            size = int(headers.get(b"content-length", 0))
            if size > self._largest_body:
                raise self._too_large()
            chunks, size = [], 0
            while True:
                message = await receive()
                if message["type"] != "http.request":
                    raise Abandoned("the client left before it had sent the whole request")
                chunks.append(message["body"])
                size += len(message["body"])
                if size > self._largest_body:
                    raise self._too_large()
                self._room, held = self._room + held - size - REQUEST_BYTES, size + REQUEST_BYTES
                if self._room < 0 and self._room + held < self._all_room:
                    raise Overloaded("the server's queue is full; try another replica, or again shortly")
                if not message["more_body"]:
                    break
            future = self._batcher.loop.create_future()
            body, routing_key = b"".join(chunks), headers.get(b"x-routing-key")
            del chunks, message
            json_length, transport = headers.get(LENGTH_HEADER), connection.transport
            self._batcher.submit(
                Job(wire, body, json_length, arrived, timeout, routing_key, version, transport, future)
            )
            outcome = await future
        except (Refusal, InputError) as error:
            outcome = error.with_traceback(None)
        finally:
            self._room += held

        request_id = headers.get(b"x-request-id")
        if isinstance(outcome, tuple):
            status, (content, reply_headers) = 200, outcome
        else:
            status, content = wire.write_error(outcome)
            reply_headers = [JSON, *getattr(outcome, "headers", ())]
            self._failures.record(status, outcome, request_id)
        reply_headers.append((b"content-length", b"%d" % len(content)))
        if request_id is not None:
            reply_headers.append((b"x-request-id", request_id))
        seconds = monotonic() - arrived
        self._requests[status] += 1
        self._seconds[bisect_left(SECONDS, seconds)] += 1
        self._seconds[-1] += seconds
        await send({"type": "http.response.start", "status": status, "headers": reply_headers})
        await send({"type": "http.response.body", "body": content})

    def _too_large(self) -> TooLarge:
        return TooLarge(f"a request's body may have at most {self._largest_body} bytes (--max-body-bytes)")
