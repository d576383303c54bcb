"""However requests are cut into reads, the parser takes exactly one at a time."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fwfm.http import framing
from fwfm.http.framing import BadRequest, RequestReader


class Recorder(RequestReader):
    def __init__(self):
        super().__init__()
        self.requests, self.body = [], b""

    def head_received(self, head):
        self.body = b""

    def body_received(self, chunk):
        self.body += chunk

    def request_received(self):
        self.requests.append(self.body)

    def feed(self, data):
        self.unparsed += data
        while self.unparsed:
            before = len(self.requests)
            self.parse()
            assert len(self.requests) == before or (
                len(self.requests) == before + 1 and not self.is_in_request
            )


def written(chunks, form):
    head = b"POST /predict HTTP/1.1\r\nhost: test\r\n"
    if form == "upgrade":
        head += b"connection: upgrade\r\nupgrade: h2c\r\n"
    if form in ("chunked", "trailer"):
        body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\n"
        return (
            head + b"transfer-encoding: chunked\r\n\r\n" + body + b"x: y\r\n" * (form == "trailer") + b"\r\n"
        )
    body = b"".join(chunks)
    return b"\r\n" * (form == "spaced") + head + b"content-length: %d\r\n\r\n%b" % (len(body), body)


CHUNKS = st.lists(st.sampled_from([b"a", b"\r\n", b"\r\n\r\n", b"0\r\n\r\n", b"{}\r"]), max_size=3)
FORMS = st.sampled_from(["plain", "spaced", "upgrade", "chunked", "trailer"])


@settings(max_examples=400)
@given(st.lists(st.tuples(CHUNKS, FORMS), min_size=1, max_size=3), st.data())
def test_requests_come_whole_and_one_at_a_time(requests, data):
    stream = b"".join(written(*each) for each in requests)
    near_breaks = [at for at in range(len(stream)) if stream[at] in b"\r\n"]
    cuts = data.draw(st.sets(st.sampled_from(near_breaks) | st.integers(0, len(stream)), max_size=8))
    reader = Recorder()
    for start, end in pairwise(sorted({0, len(stream), *cuts})):
        reader.feed(stream[start:end])
    assert reader.requests == [b"".join(chunks) for chunks, _ in requests]


@pytest.mark.parametrize(
    "stream",
    [
        b"GET /" + b"a" * 70_000,
        b"GET / HTTP/1.1\r\nx: " + b"a" * 70_000 + b"\r\n\r\n",
        b"GET / HTTP/1.1\r\n" + b"".join(b"x%d: a\r\n" % number for number in range(200)) + b"\r\n",
        b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\nx: " + b"a" * 80_000,
    ],
    ids=["url", "header", "headers", "trailer"],
)
@pytest.mark.parametrize("read_size", [1000, 2**18])
def test_all_but_the_body_is_bounded(stream, read_size):
    reader = Recorder()
    with pytest.raises(BadRequest) as refusal:
        for start in range(0, len(stream), read_size):
            reader.feed(stream[start : start + read_size])
    assert refusal.value.status == 431


def test_tiny_chunks_give_other_connections_a_turn(monkeypatch):
    clock = iter(range(1, 1000))
    monkeypatch.setattr(framing, "monotonic", lambda: next(clock) * 0.0004)
    reader = Recorder()
    reader.unparsed = written([b"ab"] * 30_000, "chunked")
    reader.parse()
    assert 0 < len(reader.body) < 10_000


@pytest.mark.parametrize(
    "stream",
    [
        b"\x16\x03\x01",
        b"GET / HTTP/1.1\nhost: test\n\n",
        b"CONNECT example.com:443 HTTP/1.1\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"POST / HTTP/1.1\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\n",
        b"POST / HTTP/1.1\r\ncontent-length: -1\r\n\r\n",
        b"POST / HTTP/1.1\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n",
        b"POST / HTTP/1.1\r\ntransfer-encoding: gzip, chunked\r\n\r\n",
        b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nxyz\r\n",
    ],
)
def test_what_has_no_one_meaning_is_refused(stream):
    with pytest.raises(BadRequest):
        Recorder().feed(stream)
