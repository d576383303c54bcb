"""HTTP/1.1 on the wire: cutting bytes into requests, one at a time, and writing whole replies.

httptools parses all that it is given and cannot pause. So it is given one head, or one chunked body.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import lru_cache
from http import HTTPStatus
from time import monotonic
from urllib.parse import unquote

import httptools

from fwfm.engine.job import Reply
from fwfm.engine.refusals import Headers, Overloaded
from fwfm.http.intake import HeaderValues, Target, find_target

LONGEST_HEAD = 2**16  # bytes of request line and headers; likewise of what lies between a body's chunks
USUAL_HEAD_BYTES = 2048
MOST_HEADERS = 100
BLANK_LINE = b"\r\n\r\n"  # ends a head, and a chunked body
CHUNKED_PIECE = 2**13  # bytes parsed at a time
CHUNKED_SECONDS = 0.001  # tiny chunks are slow to parse, so other connections get a turn after this long
INVALID = "Invalid HTTP request received."
TOO_LONG = f"A request may have {MOST_HEADERS} headers, of {LONGEST_HEAD} bytes in all."


class BadRequest(Exception):
    """Bytes that are no acceptable HTTP request."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Head:
    """A request's line and headers. It may be shared, so nothing changes it. Raises BadRequest."""

    __slots__ = ("awaits_continue", "body_bytes", "headers", "is_last", "method", "target", "url")

    def __init__(self, text: bytes) -> None:
        if len(text) > LONGEST_HEAD or text.count(b"\n") > MOST_HEADERS + 2:
            raise BadRequest(431, TOO_LONG)
        self.url = b""
        self.headers: HeaderValues = {}
        parser = httptools.HttpRequestParser(self)
        try:
            parser.feed_data(text)
        except httptools.HttpParserUpgrade:
            pass  # Java's HttpClient offers HTTP/2 by default; carrying on in HTTP/1.1 declines it
        except httptools.HttpParserError:
            raise BadRequest(400, INVALID) from None
        self.method = parser.get_method()
        target = _target_of(self.url)
        self.target = target if self.method == b"POST" else None
        headers = self.headers
        self.body_bytes: int | None = int(headers.get(b"content-length", 0))  # None if it is chunked
        if b"transfer-encoding" in headers:
            if headers[b"transfer-encoding"].lower() != b"chunked":
                raise BadRequest(501, "The only transfer encoding is chunked.")
            self.body_bytes = None
        options = headers.get(b"connection", b"").lower()
        self.is_last = b"close" in options or parser.get_http_version() != "1.1"
        self.awaits_continue = headers.get(b"expect", b"").lower() == b"100-continue"

    def on_url(self, part: bytes) -> None:
        self.url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value.rstrip(b" \t")


_usual_head = lru_cache(1024)(Head)  # callers that send no request id repeat their heads


@lru_cache(64)
def _target_of(url: bytes) -> Target | None:
    try:
        return find_target(unquote(httptools.parse_url(url).path or b""))
    except httptools.HttpParserInvalidURLError:
        raise BadRequest(400, INVALID) from None


class ChunkedBody:
    """Decodes one. The `on_` methods are httptools' callbacks."""

    def __init__(self, receive: Callable[[bytes], None]) -> None:
        self.is_whole = False
        self._receive = receive
        self._framing_bytes = 0  # since the last of the body itself
        self._parser = httptools.HttpRequestParser(self)
        self._parser.feed_data(b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n")

    def parse(self, data: bytes, start: int) -> int:
        """Gives how far it got: to the end of the body or of `data`, or less if that takes long."""
        pause_at = monotonic() + CHUNKED_SECONDS
        while start < len(data) and not self.is_whole and monotonic() < pause_at:
            piece = data[start : start + CHUNKED_PIECE]
            if piece[0] in BLANK_LINE:
                piece = piece[:1]  # the last blank line may have begun in the piece before
            elif BLANK_LINE in piece:
                piece = piece[: piece.index(BLANK_LINE) + len(BLANK_LINE)]
            self._framing_bytes += len(piece)
            if self._framing_bytes > LONGEST_HEAD:
                raise BadRequest(431, TOO_LONG)
            try:
                self._parser.feed_data(piece)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                raise BadRequest(400, INVALID) from None
            start += len(piece)
        return start

    def on_body(self, chunk: bytes) -> None:
        self._framing_bytes = 0
        self._receive(chunk)

    def on_message_complete(self) -> None:
        self.is_whole = True


class RequestReader(ABC):
    """Turns `unparsed` into three kinds of event for each request."""

    def __init__(self) -> None:
        self.unparsed = b""
        self.is_in_request = False
        self.began = monotonic()  # the latest request, or else the connection
        self.head_bytes = 0  # of that request, so far
        self._head_so_far = b""
        self._body_left = 0
        self._chunked: ChunkedBody | None = None

    @abstractmethod
    def head_received(self, head: Head) -> None: ...

    @abstractmethod
    def body_received(self, chunk: bytes) -> None: ...

    @abstractmethod
    def request_received(self) -> None: ...

    def parse(self) -> None:
        """Parse up to the end of one request, and leave the rest in `unparsed`. Raises BadRequest."""
        data = self.unparsed
        self.unparsed = b""
        start = 0
        if not self._body_left and not self._chunked:
            data = self._head_so_far + data if self.is_in_request else data.lstrip(b"\r\n")
            start = self._parse_head(data)
            if not start:
                return
        if self._chunked:
            end = self._chunked.parse(data, start)
            if self._chunked.is_whole:
                self._chunked = None
        else:
            end = start + self._body_left
            chunk = data[start:end]
            self._body_left -= len(chunk)
            self.body_received(chunk)
        self.unparsed = data[end:]
        if not self._body_left and not self._chunked:
            self.is_in_request = False
            self.request_received()

    def _parse_head(self, data: bytes) -> int:
        """Gives its length; 0 unless it is whole."""
        if not data:
            return 0
        if not self.is_in_request:
            self.is_in_request = True
            self.began = monotonic()
        found = data.find(BLANK_LINE)
        if found < 0:
            self.head_bytes = len(data)
            if len(data) > LONGEST_HEAD or not self._head_so_far:
                _check_beginning(data)
            self._head_so_far = data
            return 0
        size = self.head_bytes = found + len(BLANK_LINE)
        self._head_so_far = b""
        head = _usual_head(data[:size]) if size <= USUAL_HEAD_BYTES else Head(data[:size])
        if head.body_bytes is None:
            self._chunked = ChunkedBody(self.body_received)
        else:
            self._body_left = head.body_bytes
        self.head_received(head)
        return size

    def forget_request(self) -> None:
        self.unparsed = self._head_so_far = b""
        self.head_bytes = 0


def _check_beginning(text: bytes) -> None:
    """Refuse at once what can never become a head, such as the start of TLS."""
    if len(text) > LONGEST_HEAD:
        raise BadRequest(431, TOO_LONG)
    try:
        httptools.HttpRequestParser(None).feed_data(text)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        raise BadRequest(400, INVALID) from None


def header_lines(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join(b"%b: %b\r\n" % header for header in headers)


@lru_cache(64)
def _opening(status: int, headers: Headers) -> bytes:
    return b"HTTP/1.1 %d %b\r\n%b" % (status, HTTPStatus(status).phrase.encode(), header_lines(headers))


def whole_reply(reply: Reply, more_lines: bytes) -> bytes:
    opening = _opening(reply.status, reply.headers)
    return b"%b%bcontent-length: %d\r\n\r\n%b" % (opening, more_lines, len(reply.content), reply.content)


def closing_reply(status: int, reason: str) -> bytes:
    """For a connection that ends before any protocol is known."""
    headers: Headers = ((b"content-type", b"text/plain; charset=utf-8"),)
    if status == Overloaded.status:
        headers += Overloaded.headers
    return whole_reply(Reply(reason.encode(), status, headers), b"connection: close\r\n")
