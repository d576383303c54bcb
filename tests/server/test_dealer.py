"""The dealer alone, on real sockets, with a worker that has its hands full."""

import socket
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from fwfm.engine.shared import SharedServer
from fwfm.process import dealer
from fwfm.settings import Settings


@pytest.fixture
def flood(monkeypatch):
    """Gives a dealer, and a function that connects to it. Its clock gains a second at each look."""
    seconds = iter(range(10**6))
    monkeypatch.setattr(dealer, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    shared = SharedServer(1, [])
    monkeypatch.setattr(shared, "silence", lambda worker: 0)
    shared.connections_dealt[0] = dealer.MOST_IN_TRANSIT
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setblocking(False)
        channel, _ = map(stack.enter_context, socket.socketpair())
        dealing = dealer.Dealer(listener, [channel], shared, Settings(Path(), max_queue_ms=1))
        dealing.start_listening()
        stack.callback(dealing.close_in_child)

        def connect(first_bytes):
            stack.enter_context(socket.create_connection(listener.getsockname())).sendall(first_bytes)

        yield dealing, shared, connect


def test_a_probe_behind_a_flood_goes_before_the_flood_is_refused(flood):
    dealing, shared, connect = flood
    for _ in range(100):
        connect(b"POST /predict")
    connect(b"GET /health/ready")
    dealing.deal(1)
    assert shared.connections_dealt[0] == dealer.MOST_IN_TRANSIT + 1
    assert 0 < shared.connections_refused.sum() < 50
    for _ in range(3):
        dealing.deal(0)
    assert shared.connections_refused.sum() == 100
