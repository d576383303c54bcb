"""More requests than a server can answer."""

import socket
import time

import numpy as np

from chaos.findings import Finding, all_as_expected, level, sent_between, tally, unharmed
from chaos.load import UNSENT
from chaos.stage import Usage, memory_mb
from support.sockets import replies

DEADLINE = 0.020
LEAST_SHARES = {2: 0.7, 5: 0.15}  # of the capacity that is answered in time, by the load
LONGEST_PROBE = 0.2
MAX_QUEUE_MS = 300


def overload(stage, seconds=15, requests=2000, factors=tuple(LEAST_SHARES)):
    """Twice and five times the capacity is offered with 20 ms deadlines, each time followed by half of it."""
    cases = stage.good(requests, headers=f"X-Timeout-Ms: {DEADLINE * 1000:.0f}\r\n")
    with stage.serve(stage.folder()) as server:
        capacity = yield from _capacity(stage, server, stage.good(requests), seconds / 4)
        for factor in factors:
            with stage.load(server.port, cases, factor * capacity) as load:
                start = time.monotonic()
                yield from _watch(stage, server, seconds)
                load.rate.value, end = capacity / 2, time.monotonic()
                time.sleep(seconds / 4)
            during, after = sent_between(load.records, start, end), sent_between(load.records, end)
            yield _scored_or_refused(load.records)
            offered = (during["outcome"] != UNSENT).sum() / (end - start) / capacity
            text = f"sent {offered:.2f} times the capacity ({factor}, within 5%)"
            yield Finding(text, offered >= 0.95 * factor, timed=True)
            share = _in_time(during).sum() / (end - start) / capacity
            text = f"answered {share:.0%} of capacity within 20 ms (at least {LEAST_SHARES[factor]:.0%})"
            yield Finding(text, share >= LEAST_SHARES[factor], timed=True)
            recovery = after["sent"][~_in_time(after)].max(initial=end) - end
            text = f"last late reply {recovery:.2f} s after the overload (at most 1)"
            yield Finding(text, recovery <= 1, timed=True)
        yield from unharmed(server)


def flood(stage, seconds=8, requests=500):
    """Three times the capacity with no deadlines: on pooled connections, then on a new one each time."""
    with stage.serve(stage.folder(), "--max-queue-ms", MAX_QUEUE_MS) as server:
        for headers in ("", "Connection: close\r\n"):
            cases = stage.good(requests, headers=headers)
            capacity = yield from _capacity(stage, server, cases, seconds / 4)
            with stage.load(server.port, cases, 3 * capacity) as load:
                yield from _watch(stage, server, seconds)
            yield _scored_or_refused(load.records)
            slowest = 1000 * load.records["seconds"].max()
            text = f"slowest reply {slowest:.0f} ms, with --max-queue-ms {MAX_QUEUE_MS} (at most 200 ms more)"
            yield Finding(text, slowest <= MAX_QUEUE_MS + 200, timed=True)
        yield from unharmed(server)


def _capacity(stage, server, cases, seconds):
    with stage.load(server.port, cases, np.inf) as flat_out:
        time.sleep(seconds)
    yield all_as_expected(flat_out.records)
    capacity = len(flat_out.records) / np.ptp(flat_out.records["sent"])
    yield Finding(f"capacity {capacity:,.0f} a second", capacity > 0)
    return capacity


def _watch(stage, server, seconds):
    """Probes on new connections, and the memory, for so long."""
    usages, probes = [], []
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(usages) < 5:
        time.sleep(seconds / 40)
        usages.append(Usage(stage.in_idle_time(memory_mb, server)))  # listing sockets would slow the server
        probes += [_probe(server, path) for path in ("/health/ready", "/metrics")]
    statuses, times = zip(*probes, strict=True)
    yield Finding(f"{len(probes)} health checks and scrapes on new connections", set(statuses) == {200})
    text = f"the slowest took {max(times):.3f} s (under {LONGEST_PROBE})"
    yield Finding(text, max(times) < LONGEST_PROBE, timed=True)
    # A short run is over before its queue and its connections have stopped growing.
    yield from (each._replace(timed=True) for each in level(usages, ["memory_mb"]))


def _probe(server, path):
    start = time.monotonic()
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(f"GET {path} HTTP/1.1\r\nhost: test\r\n\r\n".encode())
        return replies(connection)[0][0], time.monotonic() - start


def _scored_or_refused(records):
    return Finding(tally(records), np.isin(records["outcome"], (200, 503, 504, UNSENT)).all())


def _in_time(records):
    return (records["outcome"] == 200) & (records["seconds"] <= DEADLINE)
