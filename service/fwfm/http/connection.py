"""One client's connection to `fwfm serve`, with the short cut for scoring requests.

A scoring request goes from the parser straight to the engine, and its reply leaves in one write: ASGI's
task, events and messages would cost more than scoring one candidate. All else goes on to FastAPI.

Requests are taken one at a time. What a client sends ahead waits, with reading paused, until the request
before it is answered and that reply is on its way. So no client can make its connection hold much.
"""

import asyncio
import math
from time import monotonic
from typing import TYPE_CHECKING

from fwfm.engine.job import Job, Reply
from fwfm.engine.refusals import Abandoned
from fwfm.http import tcp
from fwfm.http.framing import (
    USUAL_HEAD_BYTES,
    BadRequest,
    Head,
    RequestReader,
    closing_reply,
    header_lines,
    whole_reply,
)
from fwfm.http.intake import REQUEST_ID, open_job

if TYPE_CHECKING:
    from fwfm.http.connections import Connections

MOST_SKIPPED_BYTES = 2**24  # after a rejection
NOT_FOR_THE_APP = (b"content-length", b"transfer-encoding", b"expect", b"connection", b"upgrade")
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
GONE = Abandoned("the client has gone")


class Connection(RequestReader, asyncio.Protocol):
    """Between a transport and the engine, or the application."""

    transport: asyncio.Transport

    def __init__(self, connections: "Connections") -> None:
        super().__init__()
        self._connections = connections
        self._engine = connections.engine
        self.owes_reply = False
        self.closes_after_reply = False
        self._has_answered = False
        self._has_sent_all = False
        self._is_rejected = False
        self._skipped_bytes = 0
        self._is_read_paused = False
        self._is_write_paused = False
        self._held_bytes = 0  # of the engine's memory budget
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = 0.0
        # The request in hand is a job, or one for the application.
        self._job: Job | None = None
        self._request_id: bytes | None = None
        self._body_is_withheld = False  # until the client hears 100 Continue
        self._unread_seconds = 0.0
        self._app_head = b""
        self._app: asyncio.Protocol | None = None

    @property
    def is_waiting_for_us(self) -> bool:
        return self.owes_reply and not self.is_in_request

    # The transport's events.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        self._socket = transport.get_extra_info("socket")
        self._connections.add(self)
        self._watch()

    def data_received(self, data: bytes) -> None:
        if self._is_rejected:
            self._skipped_bytes += len(data)
            if self._skipped_bytes > MOST_SKIPPED_BYTES:
                self.transport.abort()
            return
        self.unparsed += data
        self._read_request()

    def eof_received(self) -> bool:
        """A client may shut its side once it has sent its requests. TLS cannot stay half open."""
        self._has_sent_all = True
        return (self.is_waiting_for_us or bool(self.unparsed)) and self._connections.tls is None

    def pause_writing(self) -> None:
        self._is_write_paused = True
        if self._app:
            self._app.pause_writing()
        self._account_for_memory()
        self._watch()

    def resume_writing(self) -> None:
        self._is_write_paused = False
        if self._app:
            self._app.resume_writing()
        self._connections.loop.call_soon(self._read_request)

    def connection_lost(self, error: Exception | None) -> None:
        if self._job:
            self._engine.refuse(self._job, GONE)
        if self._app:
            self._app.connection_lost(error)
        if self._timer:
            self._timer.cancel()
        self._engine.memory.held -= self._held_bytes
        self._held_bytes = 0
        self._app = None
        self.forget_request()
        self._connections.remove(self)

    # Reading.

    def _read_request(self) -> None:
        """Go on with the request in hand, or start the next if its turn has come."""
        if self.transport.is_closing() or self._is_rejected:
            return
        is_blocked = (self.owes_reply or self._is_write_paused) and not self.is_in_request
        if not is_blocked:
            try:
                self.parse()
            except BadRequest as error:
                self.reject(error.status, str(error))
                return
        if self.unparsed or self.is_in_request or self._is_read_paused or self._held_bytes:
            self._await_more(is_blocked)
        if self._has_sent_all and not self.unparsed and not self.is_waiting_for_us:
            self.transport.close()

    def _await_more(self, was_blocked: bool) -> None:
        """For all but the usual case, in which one read holds one whole request."""
        if self.transport.is_closing() or self._is_rejected:
            self.forget_request()
            return
        if self.unparsed and not was_blocked and not self.is_waiting_for_us:
            self._connections.loop.call_soon(self._read_request)  # after the other connections
        if self.unparsed and not self._is_read_paused:
            self.transport.pause_reading()
        elif self._is_read_paused and not self.unparsed:
            self.transport.resume_reading()
        self._is_read_paused = bool(self.unparsed)
        if self.is_in_request:
            tcp.acknowledge_now(self._socket)
            self._watch()
        self._account_for_memory()

    def head_received(self, head: Head) -> None:
        self.owes_reply = True
        if head.is_last:
            self.closes_after_reply = True
        self._body_is_withheld = head.awaits_continue
        if head.target is None:
            kept = [(name, value) for name, value in head.headers.items() if name not in NOT_FOR_THE_APP]
            self._app_head = b"%b %b HTTP/1.1\r\n%b" % (head.method, head.url, header_lines(kept))
        else:
            self._request_id = head.headers.get(REQUEST_ID)
            job = open_job(self._engine, head.target, head.headers, self._send_reply, self.began)
            if job.answered:
                return
            self._job = job
            self._unread_seconds = 0.0
            # Asking the kernel takes a system call, so it is asked only where the answer may matter.
            if (
                job.timeout < math.inf
                or not self._has_answered
                or self.began > self._connections.on_time_until
            ):
                self._unread_seconds = tcp.unread_seconds(self._socket)
                job.arrived -= self._unread_seconds
        if self._body_is_withheld:
            self._body_is_withheld = False
            self.transport.write(CONTINUE)
        if self.head_bytes > USUAL_HEAD_BYTES:
            self._account_for_memory()

    def body_received(self, chunk: bytes) -> None:
        """No route of the application reads a body, and a refused job needs none."""
        if self._job:
            self._engine.receive(self._job, chunk)

    def request_received(self) -> None:
        if self._is_rejected:
            return
        if self._job:
            self._engine.submit(self._job, self._unread_seconds)
        elif self._app_head:
            last = b"connection: close\r\n" if self.closes_after_reply else b""
            head = self._app_head + last + b"\r\n"
            self._app_head = b""
            self._app = self._connections.app.start(self.transport, head, self._finish_reply)
        elif self.closes_after_reply:
            self.transport.close()

    # Replying.

    def _send_reply(self, reply: Reply) -> None:
        self._job = None
        if self.transport.is_closing() or self._is_rejected:
            return
        extra = self._connections.date_line
        if self._request_id is not None:  # the parser admits no line break into a header
            extra += b"x-request-id: %b\r\n" % self._request_id
            self._request_id = None
        if self._body_is_withheld:  # so it may or may not follow
            self.closes_after_reply = True
        if self.closes_after_reply:
            extra += b"connection: close\r\n"
        self.transport.write(whole_reply(reply, extra))
        self._finish_reply()

    def _finish_reply(self) -> None:
        self.owes_reply = False
        self._has_answered = True
        self._app = None
        if self.is_in_request:
            return  # closing amid a body would reset the connection, and lose the reply
        if self.closes_after_reply:
            self.transport.close()
        elif self._is_read_paused or self._has_sent_all or self._held_bytes:
            self._connections.loop.call_soon(self._read_request)

    def reject(self, status: int, reason: str) -> None:
        """End the connection with this answer. What the client still sends is skipped, so that it hears."""
        if self._is_rejected or self.transport.is_closing():
            return
        self._is_rejected = True
        self.forget_request()
        if self._job:
            self._engine.refuse(self._job, GONE)
        if self._is_write_paused or self._app:
            self.transport.abort()
            return
        self.transport.write(closing_reply(status, reason))
        if self.transport.can_write_eof():
            self.transport.write_eof()
            self.transport.resume_reading()
            self._watch()
        else:
            self.transport.close()

    # Limits.

    def _account_for_memory(self) -> None:
        held = len(self.unparsed)
        if self.head_bytes > USUAL_HEAD_BYTES and (self.is_in_request or self.owes_reply):
            held += self.head_bytes
        if self._is_write_paused:
            held += self.transport.get_write_buffer_size()
        memory = self._engine.memory
        grew = held > self._held_bytes
        memory.held += held - self._held_bytes
        self._held_bytes = held
        if grew and held > USUAL_HEAD_BYTES and memory.is_exceeded_by(held):
            self._connections.turn_away(self, "the server holds too much for its clients (--max-queue-bytes)")

    def _deadline(self) -> float:
        settings = self._engine.settings
        if self.is_in_request or self._is_write_paused or self._is_rejected:
            return self.began + settings.read_timeout_seconds
        if self.owes_reply or self.unparsed:
            return monotonic() + settings.read_timeout_seconds  # the wait is not the client's doing
        if not self._has_answered:
            return self.began + settings.read_timeout_seconds
        return self.began + settings.keep_alive_seconds

    def _watch(self) -> None:
        """Have the timer ring by the deadline. It may ring early, so most requests can leave it alone."""
        deadline = self._deadline()
        if self._timer is None or deadline < self._rings_at:
            if self._timer:
                self._timer.cancel()
            self._rings_at = deadline
            self._timer = self._connections.loop.call_later(deadline - monotonic() + 0.001, self._ring)

    def _ring(self) -> None:
        self._timer = None
        if monotonic() >= self._deadline():
            self.transport.abort()
        else:
            self._watch()
