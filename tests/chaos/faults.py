"""Clients that misbehave beside steady auctions, and a server's surroundings that fail."""

import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import orjson

from benchmarks.workloads import Traffic, requests
from chaos.findings import Finding, all_as_expected, p99, sent_between, tally, unharmed
from chaos.load import LOST, post
from chaos.stage import memory_mb
from fwfm.folder.commands import rollback
from support.servers import wait_for
from support.sockets import connect, replies

LONGEST_P99_MS = 20
MOST_GROWTH_MB = 100


def neighbours(stage, seconds=5, rate=300, idle=10_000):
    """Auctions go on beside one bad neighbour after another."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    cases, field = stage.good(rate), stage.shape.names[0].encode()
    large = post(orjson.dumps({"instances": next(requests(stage.shape, Traffic(10_000), 1)).instances}))
    huge = post(b'{"instances":[%b]}' % b",".join([b'{"%b":%b}' % (field, b"9" * 4000)] * int(500 * seconds)))
    chunked = b"POST /predict HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
    chunked += b"2\r\n  \r\n" * int(200_000 * seconds) + b'10\r\n{"instances":[]}\r\n0\r\n\r\n'
    behaviours = {
        "10,000 candidates at a time": lambda end: _repeat(server, large, end),
        "huge integers": lambda end: _repeat(server, huge, end),
        "2-byte chunks": lambda end: _repeat(server, chunked, end),
        "a pipeline": lambda end: _pipeline(server, cases[0].wire, end),
        f"{idle:,} idle connections": lambda end: time.sleep(end - time.monotonic()),
    }
    periods = {}
    with stage.serve(stage.folder(), "--read-timeout-seconds", 60) as server, ExitStack() as idlers:
        with stage.load(server.port, cases, rate) as load:
            peak = server.peak_megabytes()
            for name, behave in behaviours.items():
                for _ in range(idle if "idle" in name else 0):
                    idlers.enter_context(connect(server))
                wait_for(lambda: server.metric("fwfm_connections") > idle * ("idle" in name))  # noqa: B023
                start = time.monotonic()
                behave(start + seconds)
                periods[name] = start, time.monotonic()
        growth = server.peak_megabytes() - peak
        yield Finding(
            f"peak memory grew by {growth:.0f} MB (at most {MOST_GROWTH_MB})", growth <= MOST_GROWTH_MB
        )
        yield _in_two_writes(server, cases[0].wire)
        yield from unharmed(server)
    yield all_as_expected(load.records)
    for name, period in periods.items():
        slow = p99(sent_between(load.records, *period))
        text = f"p99 {slow:.1f} ms beside {name} (at most {LONGEST_P99_MS})"
        yield Finding(text, slow <= LONGEST_P99_MS, timed=True)


def _repeat(server, request, end):
    with connect(server) as connection:
        while time.monotonic() < end:
            connection.sendall(request)
            assert replies(connection)[0][0] == 200


def _pipeline(server, request, end):
    """Sends as fast as it can, and reads its replies."""

    def read_all():
        while connection.recv(2**20):
            pass

    with connect(server) as connection, ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_all)
        while time.monotonic() < end:
            connection.sendall(request * 10)
        connection.shutdown(1)
        reading.result()


def _in_two_writes(server, request):
    head, blank_line, body = request.partition(b"\r\n\r\n")
    times = []
    with connect(server) as connection:
        for _ in range(50):
            start = time.monotonic()
            connection.sendall(head + blank_line)
            connection.sendall(body)
            replies(connection)
            times.append(1000 * (time.monotonic() - start))
    median = np.median(times)
    return Finding(
        f"{median:.1f} ms for a request in two writes, under Nagle (under 5)", median < 5, timed=True
    )


def outages(stage, rate=300):
    """Nobody reads the log; a worker and the loader are stopped; then TMPDIR is deleted before a rollback."""
    folder = stage.folder()
    with stage.serve(folder, "--workers", 2, stderr=subprocess.PIPE) as server:
        server.client.headers["connection"] = "close"
        for _ in range(3000):
            server.client.post("/predict", content=b"{", headers={"x-request-id": "x" * 200})
        dropped = server.metric("fwfm_log_lines_dropped_total")
        yield Finding(f"{dropped:.0f} log lines dropped and counted", dropped > 0)
        before = memory_mb(server)
        with stage.load(server.port, stage.good(rate), rate) as load:
            time.sleep(1)
            worker, _, loader = server.children()
            stopped = time.monotonic()
            for process in (worker, loader):
                process.send_signal(signal.SIGSTOP)
            stage.publish(folder, 1)
            time.sleep(1.5)  # by then the worker is dealt no more connections
            wait_for(lambda: server.metric("fwfm_process_restarts_total", reason="stuck") == 2)
            wait_for(
                lambda: (
                    load.version.value == 1 and "problems" not in server.client.get("/health/ready").json()
                )
            )
            recovered = time.monotonic()
            time.sleep(1)
            with suppress(OSError):  # the loader may be filling it again already
                shutil.rmtree(server.scratch)
            rollback(folder)
            wait_for(lambda: load.version.value == 0)
            time.sleep(1)
        yield Finding(
            f"memory {before:.0f} MB before, {memory_mb(server):.0f} after", memory_mb(server) < 1.5 * before
        )
    yield Finding(
        f"both replaced, and the new version live, in {recovered - stopped:.1f} s (at most 10)",
        recovered - stopped <= 10,
    )
    meanwhile = sent_between(load.records, 0, recovered)
    text = f"until then {tally(meanwhile)}; only the stopped worker's connections may be lost"
    yield Finding(
        text, np.isin(meanwhile["outcome"], (200, LOST)).all() and (meanwhile["outcome"] == LOST).sum() <= 9
    )
    yield all_as_expected(sent_between(load.records, recovered))
