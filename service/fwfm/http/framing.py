"""HTTP/1.1 on the wire: feeding httptools one request at a time, and writing whole replies."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache
from http import HTTPStatus
from time import monotonic
from typing import Any

import httptools

from fwfm.engine.job import Reply
from fwfm.engine.refusals import Headers, Overloaded
from fwfm.http.intake import HeaderValues

LONGEST_HEAD = 2**16  # bytes of request line and headers; likewise of what lies between a body's chunks
MOST_HEADERS = 100
BLANK_LINE = b"\r\n\r\n"  # ends a head, and a chunked body
CHUNKED_PIECE = 2**13  # bytes parsed at a time
CHUNKED_SECONDS = 0.001  # tiny chunks are slow to parse, so other connections get a turn after this long


class BadRequest(Exception):
    """Bytes that are no acceptable HTTP request."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class RequestReader(ABC):
    """Turns `unparsed` into three events for each request. The `on_` methods are httptools' callbacks.

    httptools parses all that it is given, so it is given no more than belongs to one request.
    """

    def __init__(self) -> None:
        self.unparsed = b""
        self.is_in_request = False
        self.began = monotonic()  # the latest request, or else the connection
        self.head_bytes = 0
        self._parser: Any = httptools.HttpRequestParser(self)
        self._is_in_body = False
        self._body_left = 0  # where Content-Length gives it
        self._framing_bytes = 0  # parsed since the last of a body
        self._url = b""
        self._headers: HeaderValues = {}

    @abstractmethod
    def head_received(self, method: bytes, url: bytes, headers: HeaderValues, is_last: bool) -> None: ...

    @abstractmethod
    def body_received(self, chunk: bytes) -> None: ...

    @abstractmethod
    def request_received(self) -> None: ...

    def parse(self) -> None:
        """Parse up to the end of one request; less, if that takes long. Raises BadRequest."""
        data, start = self.unparsed, 0
        view = memoryview(data)
        pause_at = 0.0
        while start < len(data):
            end = start + self._body_left if self._body_left else self._end_of_framing(data, start)
            try:
                self._parser.feed_data(view[start:end])
            except httptools.HttpParserUpgrade:
                self.unparsed = self._head_without_upgrade() + data[end:]
                return self.parse()
            except httptools.HttpParserError:
                raise BadRequest(400, "Invalid HTTP request received.") from None
            if self._parser is None:
                return None
            if len(self._headers) > MOST_HEADERS:
                raise BadRequest(431, f"A request may have at most {MOST_HEADERS} headers.")
            start = end
            if not self.is_in_request:
                break
            if self._is_in_body and not self._body_left:
                pause_at = pause_at or monotonic() + CHUNKED_SECONDS
                if monotonic() > pause_at:
                    break
        self.unparsed = data[start:]
        return None

    def stop_parsing(self) -> None:
        self._parser = None  # it refers back to this reader
        self.unparsed = self._url = b""
        self._headers = {}

    def _end_of_framing(self, data: bytes, start: int) -> int:
        """How far the parser can go without passing the end of a head or of a chunked body."""
        if self.is_in_request and data[start] in BLANK_LINE:
            end = start + 1  # a blank line may have begun in the last piece
        else:
            most = start + (CHUNKED_PIECE if self._is_in_body else LONGEST_HEAD + 1)
            found = data.find(BLANK_LINE, start, most)
            end = min(most, len(data)) if found < 0 else found + len(BLANK_LINE)
        self._framing_bytes += end - start
        if self._framing_bytes > LONGEST_HEAD:
            raise BadRequest(431, f"A request's headers may have at most {LONGEST_HEAD} bytes.")
        if not self._is_in_body:
            self.head_bytes = self._framing_bytes
        return end

    def _head_without_upgrade(self) -> bytes:
        """Java's HttpClient offers HTTP/2 by default, and the parser then drops the body. So parse again."""
        if self._headers.pop(b"upgrade", None) is None:
            raise BadRequest(400, "Invalid HTTP request received.")
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (
            self._parser.get_method(),
            self._url,
            header_lines(self._headers.items()),
        )
        self._parser = httptools.HttpRequestParser(self)
        self.is_in_request = False
        self._framing_bytes = 0
        return head

    def on_message_begin(self) -> None:
        self.is_in_request = True
        self.began = monotonic()
        self._url = b""
        self._headers = {}

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._is_in_body:  # else it is a chunked body's trailer
            self._headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        parser, headers, url = self._parser, self._headers, self._url
        if len(headers) > MOST_HEADERS or parser.should_upgrade():
            return  # `parse` deals with both
        self._headers = {}
        self._url = b""
        self._is_in_body = True
        self._framing_bytes = 0
        self._body_left = int(headers.get(b"content-length", 0))
        is_last = not parser.should_keep_alive()
        if b"connection" in headers and parser.get_http_version() != "1.1":
            is_last = True
        self.head_received(parser.get_method(), url, headers, is_last)

    def on_body(self, chunk: bytes) -> None:
        if self._body_left:
            self._body_left -= len(chunk)
        self._framing_bytes = 0
        self.body_received(chunk)

    def on_message_complete(self) -> None:
        if self._is_in_body:
            self.is_in_request = self._is_in_body = False
            self._framing_bytes = 0
            self.request_received()


def header_lines(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join(b"%b: %b\r\n" % header for header in headers)


def whole_reply(reply: Reply, more_lines: bytes) -> bytes:
    opening = _opening(reply.status, reply.headers)
    return b"%b%bcontent-length: %d\r\n\r\n%b" % (opening, more_lines, len(reply.content), reply.content)


def closing_reply(status: int, reason: str) -> bytes:
    """For a connection that ends before any protocol is known."""
    headers: Headers = ((b"content-type", b"text/plain; charset=utf-8"),)
    if status == Overloaded.status:
        headers += Overloaded.headers
    return whole_reply(Reply(reason.encode(), status, headers), b"connection: close\r\n")


@lru_cache(64)
def _opening(status: int, headers: Headers) -> bytes:
    return b"HTTP/1.1 %d %b\r\n%b" % (status, HTTPStatus(status).phrase.encode(), header_lines(headers))
