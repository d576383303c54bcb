"""Clients and surroundings that would wedge a server."""

import json
import resource
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from fwfm.folder.commands import publish, rollback
from support.bundles import random_bundle
from support.servers import serve, wait_for
from support.sockets import connect, paused, replies, request

BODY = {"instances": [{"ad": 1}]}
PROBE = b"GET /health/ready HTTP/1.1\r\nhost: test\r\n\r\n"


@pytest.fixture(scope="module")
def server(bundle):
    with serve(bundle.path, "--max-queue-ms", 800) as running:
        running.client.post("/predict", json=BODY)
        yield running


def send_until_blocked(connection, data, most=2**27):
    """Gives how many bytes the server and the kernel took."""
    connection.settimeout(0.5)
    sent = 0
    with suppress(TimeoutError):
        while sent < most:
            sent += connection.send(data[sent % len(data) :])
    return sent


def test_a_client_that_never_reads_is_held_back_and_others_are_served(server):
    before = server.peak_megabytes()
    with connect(server) as greedy:
        assert send_until_blocked(greedy, request({"instances": [{}] * 1000}) * 100) < 2**26
        assert server.client.post("/predict", json=BODY).status_code == 200
        assert replies(greedy)[0][0] == 200
    assert server.peak_megabytes() - before < 15


def test_tiny_chunks_and_long_headers_hold_no_more_than_their_size(server):
    before = server.peak_megabytes()
    with ExitStack() as stack:
        connection = stack.enter_context(connect(server))
        connection.sendall(b"POST /predict HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n")
        connection.sendall(b"2\r\n  \r\n" * 500_000 + b'10\r\n{"instances":[]}\r\n0\r\n\r\n')
        assert replies(connection)[0][0] == 200
        for size, status in ((60_000, 200), (880_000, 431)):
            for _ in range(60):
                connection = stack.enter_context(connect(server))
                connection.sendall(request(BODY, "x-padding: " + "a" * size))
                assert replies(connection)[0][0] == status
    assert server.peak_megabytes() - before < 15


def test_what_is_sent_ahead_counts_against_the_budget(bundle):
    with serve(bundle.path, "--max-queue-bytes", 300_000) as server, ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(20)]
        wait_for(lambda: server.metric("fwfm_connections") == 21)
        with paused(server):
            for connection in connections:
                connection.sendall(request(BODY) * 600)
        wait_for(lambda: server.metric("fwfm_connections_refused_total"))
        stack.close()
        wait_for(lambda: server.client.post("/predict", json=BODY).status_code == 200)


def test_a_client_that_half_closes_gets_every_reply(server):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(50)]
        wait_for(lambda: server.metric("fwfm_connections") == 51)
        with paused(server):
            for number, connection in enumerate(connections):
                connection.sendall(request({"instances": [{}] * 1000}) + PROBE * (number % 2))
                connection.shutdown(socket.SHUT_WR)
        for number, connection in enumerate(connections):
            assert {status for status, _, _ in replies(connection, 1 + number % 2)} == {200}
            assert connection.recv(1) == b""


def test_half_a_request_is_acknowledged_at_once(server):
    """Else the kernel would wait 40 ms for a reply to carry it, and a client under Nagle's algorithm too."""
    head, body = request(BODY).split(b"\r\n\r\n")
    unacknowledged = []
    with connect(server) as connection:
        for _ in range(30):
            connection.sendall(head + b"\r\n\r\n")
            server.client.get("/health/live")  # the worker has now read the head
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 28)
            unacknowledged.append(int.from_bytes(info[24:], sys.byteorder))
            connection.sendall(body)
            replies(connection)
    assert sum(unacknowledged) < 5


def test_the_wait_before_a_worker_takes_a_connection_counts(server):
    with ExitStack() as stack:
        with paused(server):
            connections = [stack.enter_context(connect(server)) for _ in range(40)]
            for connection in connections:
                connection.sendall(request(BODY))
            # No worker has room for these, so the supervisor answers.
            assert replies(connections[-1])[0][0] == 503
        assert [replies(connection)[0][0] for connection in connections[:-1]] == [503] * 39


def test_a_probe_goes_ahead_of_connections_that_wait(server):
    supervisor = psutil.Process(server.process.pid)
    with ExitStack() as stack, paused(server):
        connections = [stack.enter_context(connect(server)) for _ in range(30)]
        probe = stack.enter_context(connect(server))
        probe.sendall(PROBE)

        def held():
            return {each.raddr.port for each in supervisor.net_connections("tcp") if each.raddr}

        wait_for(lambda: connections[-1].getsockname()[1] in held())
        wait_for(lambda: probe.getsockname()[1] not in held(), 0.4)
        assert not select.select([probe], [], [], 0)[0]  # passed on, and not refused


def test_the_backlog_is_the_kernels_own(server):
    listed = subprocess.check_output(["ss", "-ltnH", f"sport = :{server.port}"], text=True)
    assert listed.split()[2] == Path("/proc/sys/net/core/somaxconn").read_text().strip()


def test_stopped_processes_are_replaced_logged_and_counted(bundle, tmp_path):
    other = random_bundle(tmp_path / "other", seed=1)
    publish(bundle.path, tmp_path / "models")
    with serve(tmp_path / "models", "--workers", 2) as server:
        server.client.headers["connection"] = "close"
        worker, _, loader = server.children()
        for stopped in (worker, loader):
            stopped.send_signal(signal.SIGSTOP)
        publish(other.path, tmp_path / "models")
        time.sleep(1.2)  # by then it is dealt no more connections
        wait_for(lambda: len(server.client.get("/health/ready").json().get("problems", ())) == 2)
        assert server.metric("fwfm_problems") == 2
        wait_for(lambda: server.client.post("/predict", json=BODY).json()["version"] == other.version)
        for role in ("worker", "loader"):
            wait_for(lambda: server.metric("fwfm_process_restarts_total", role=role, reason="stuck") == 1)  # noqa: B023
            assert f"a {role} is stuck" in server.log()
        wait_for(lambda: server.client.get("/health/ready").json() == {"status": "ready"})


def test_log_lines_that_nobody_reads_are_dropped_and_counted(bundle):
    with serve(bundle.path, stderr=subprocess.PIPE, pipesize=4096) as server:
        for _ in range(200):
            assert server.client.post("/predict", content=b"{").status_code == 422
        assert server.metric("fwfm_log_lines_dropped_total") > 0
        server.children()[0].kill()  # the supervisor logs that, too
        wait_for(lambda: server.is_ready() and server.metric("fwfm_process_restarts_total", reason="died"))
        assert json.loads(server.process.stderr.readline())["message"]


def test_with_few_descriptors_there_is_room_for_probes_and_versions(bundle, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    other = random_bundle(tmp_path / "other", seed=1)
    for each in (bundle, other):
        publish(each.path, tmp_path / "models")
    with serve(tmp_path / "models", preexec_fn=limit) as server, ExitStack() as stack:
        server.client.headers["connection"] = "close"
        kept_alive = []
        for _ in range(300):
            connection = stack.enter_context(connect(server))
            connection.sendall(request(BODY))
            ((status, headers, _),) = replies(connection)
            assert status == 200
            kept_alive.append("connection" not in headers)
        assert 150 < sum(kept_alive) < 208
        for _ in range(300):  # and these never speak
            stack.enter_context(connect(server))
        rollback(tmp_path / "models")
        wait_for(lambda: server.client.get("/model").json()["version"] == bundle.version)
        assert server.metric("fwfm_connections_refused_total") > 100
        assert "too many connections" in server.log()
