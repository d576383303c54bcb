import json
import socket
import struct
import time
from contextlib import ExitStack

import pytest

from support.servers import serve
from support.sockets import connect, paused, replies, request

BODY = {"instances": [{"ad": 1}]}


@pytest.fixture
def server(fwfm_serve):
    return fwfm_serve


def send_together(server, requests):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in requests]
        for connection in connections:
            connection.sendall(request(BODY))
            replies(connection)
        with paused(server):
            for connection, each in zip(connections, requests, strict=True):
                connection.sendall(each)
        return [replies(connection)[0] for connection in connections]


def test_batched_replies_equal_lone_ones(server, bundle):
    bodies = []
    for seed in range(60):
        names = [["ad"], ["ad", "site"], ["site", "ad"]][seed % 3]
        (context,) = bundle.rows(1, seed, ["gender", "mobile"])
        rows = bundle.rows([1, 0, 13, 3, 40][seed % 5], seed, names) + [{"ad": [1]}] * (seed % 7 == 0)
        bodies.append({"context": context, "instances": rows})
    alone = [server.client.post("/predict", json=body).content for body in bodies]
    runs = server.metric("fwfm_batch_rows_count")
    together = send_together(server, [request(body) for body in bodies])
    assert [content for _, _, content in together] == alone
    scored = sum(b'"predictions":[0' in content for content in alone)
    assert server.metric("fwfm_batch_rows_count") - runs - len(bodies) < scored


def test_pipelined_requests_are_answered_in_order(server):
    health = b"GET /health/live HTTP/1.1\r\nhost: test\r\n\r\n"
    sequence = [
        request(BODY),
        request(b"{"),
        health,
        request(BODY, "x-timeout-ms: soon"),
        request(BODY),
    ] * 300
    with connect(server) as connection:
        connection.sendall(b"".join(sequence))
        assert [status for status, _, _ in replies(connection, len(sequence))] == [
            200,
            422,
            200,
            422,
            200,
        ] * 300


def test_an_offer_to_upgrade_is_declined_and_the_body_kept(server):
    with connect(server) as connection:
        for _ in range(2):
            connection.sendall(request(BODY, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c"))
            assert replies(connection)[0][0] == 200


def test_expect_continue(server):
    with connect(server) as connection:
        head, body = request(BODY, "Expect: 100-continue").split(b"\r\n\r\n")
        connection.sendall(head + b"\r\n\r\n")
        assert replies(connection)[0][0] == 100
        connection.sendall(body)
        assert replies(connection)[0][0] == 200
        connection.sendall(
            b"POST /predict HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 99999999\r\n\r\n"
        )
        assert replies(connection)[0][0] == 413


def test_a_refusal_reaches_a_client_that_sends_all_before_it_reads(server):
    with connect(server) as connection:
        connection.sendall(request(b" " * (2**24 + 1), "Connection: close"))
        assert replies(connection)[0][0] == 413
        assert connection.recv(1) == b""


def test_abandoned_requests_harm_nobody(server):
    for length in range(1, len(request(BODY)) + 1):
        with connect(server) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", length % 2, 0))
            connection.sendall(request(BODY)[:length] if length % 3 else request(BODY) * 3)
    assert server.client.post("/predict", json=BODY).status_code == 200


def test_half_a_request_is_timed_out_and_an_idle_connection_is_not(server):
    with connect(server) as idle, connect(server) as half_head, connect(server) as half_body:
        idle.sendall(request(BODY))
        replies(idle)
        half_head.sendall(request(BODY)[:20])
        half_body.sendall(request(BODY)[:-1])
        assert half_head.recv(1) == half_body.recv(1) == b""
        idle.sendall(request(BODY))
        assert replies(idle)[0][0] == 200


def test_endless_headers_are_cut_off(server):
    with connect(server) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"POST /predict HTTP/1.1\r\nx: " + b"x" * 2**26)


def test_a_deadline_counts_the_time_before_the_request_was_read(server):
    scored = server.metric("fwfm_predictions_total")
    with connect(server) as late, connect(server) as patient:
        with paused(server):
            late.sendall(request(BODY, "X-Timeout-Ms: 20"))
            patient.sendall(request(BODY, "X-Timeout-Ms: 60000"))
            time.sleep(0.1)
        assert (replies(late)[0][0], replies(patient)[0][0]) == (504, 200)
    assert server.metric("fwfm_predictions_total") == scored + 1


def test_a_full_queue_refuses_and_recovers(bundle):
    with serve(bundle.path, "--max-queue-bytes", 20_000) as server:
        answers = send_together(server, [request(BODY)] * 50)
        assert {status for status, _, _ in answers} == {200, 503}
        _, headers, content = next(answer for answer in answers if answer[0] == 503)
        assert headers["retry-after"] == "1"
        assert "queue is full" in json.loads(content)["detail"]
        assert {status for status, _, _ in send_together(server, [request(BODY)] * 5)} == {200}
        assert server.client.post("/predict", json={"instances": [{}] * 9000}).status_code == 200
