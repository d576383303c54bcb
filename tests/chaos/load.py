"""A load generator in a process of its own, which checks every reply and never retries."""

import gc
import multiprocessing
import os
import resource
import select
import socket
import time
from array import array
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle

import httptools
import numpy as np
import orjson

LOST, WRONG, ABANDONED, UNSENT = 0, 1, 2, 3  # outcomes other than an HTTP status
CONNECTIONS, MOST_CONNECTIONS = 16, 2000
PATIENCE = 30  # seconds that the last replies are waited for
RECORD = np.dtype([(name, float) for name in ("sent", "seconds", "outcome", "expected", "version")])


@dataclass
class Case:
    wire: bytes
    expected: int = 200
    # [models, candidates], or [models, catalogues, candidates]; version "vN" is model N modulo their number
    scores: np.ndarray | None = None
    ids: list | None = None  # of a ranking, by model and catalogue


def post(body, headers="", path="/predict"):
    return (
        f"POST {path} HTTP/1.1\r\nHost: fwfm\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body
    )


def judge(case, body):
    """The outcome of a 200, the number of the version that it names, and of its catalogue."""
    reply = orjson.loads(body)
    version = int(reply["version"][1:]) if reply["version"].startswith("v") else 0
    if case.scores is None:
        return WRONG, version, -1
    scores, model = np.array(reply["predictions"], float), version % len(case.scores)
    for variant, wanted in enumerate(np.atleast_2d(case.scores[model])):
        if scores.shape != wanted.shape or (case.ids and reply["ids"] != case.ids[model][variant]):
            continue
        if (abs(scores - wanted) < np.minimum(1e-6, 1e-4 * wanted)).all():
            return 200, version, variant
    return WRONG, version, -1


class Connection:
    def __init__(self, port):
        self.socket = socket.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.connect(("127.0.0.1", port))
        self.parser = httptools.HttpResponseParser(self)
        self.case = None

    def send(self, case):
        self.case, self.body, self.status, self.sent = case, b"", None, time.monotonic()
        self.socket.sendall(case.wire)

    def on_body(self, part):
        self.body += part

    def on_message_complete(self):
        self.status, self.reusable = self.parser.get_status_code(), self.parser.should_keep_alive()


class Generator:
    def __init__(self, port, version, variant):
        self.port, self.version, self.variant = port, version, variant
        self.poller, self.connections, self.records = select.epoll(), {}, array("d")
        self.idle = deque(self.connect() for _ in range(CONNECTIONS))

    def connect(self):
        connection = Connection(self.port)
        self.connections[connection.socket.fileno()] = connection
        self.poller.register(connection.socket, select.EPOLLIN)
        return connection

    def close(self, connection):
        del self.connections[connection.socket.fileno()]
        connection.socket.close()

    def send(self, case):
        if not self.idle and len(self.connections) >= MOST_CONNECTIONS:
            self.records.extend((time.monotonic(), 0, UNSENT, case.expected, -1))
            return
        try:
            connection = self.idle.popleft() if self.idle else self.connect()
        except OSError:
            self.records.extend((time.monotonic(), 0, LOST, case.expected, -1))
            return
        try:
            connection.send(case)
        except OSError:
            self.finish(connection, LOST)
            return
        if case.expected == ABANDONED:
            self.finish(connection, ABANDONED)

    def receive(self, connection):
        try:
            data = connection.socket.recv(65536)
        except OSError:
            data = b""
        if connection.case is None:
            self.idle.remove(connection)
            self.close(connection)
        elif not data:
            self.finish(connection, LOST)
        else:
            connection.parser.feed_data(data)
            if connection.status:
                self.finish(connection, connection.status)

    def finish(self, connection, outcome):
        seconds, version = time.monotonic() - connection.sent, -1
        if outcome == 200:
            outcome, version, self.variant.value = judge(connection.case, connection.body)
            self.version.value = version
        self.records.extend((connection.sent, seconds, outcome, connection.case.expected, version))
        connection.case = None
        if connection.status and connection.reusable:
            self.idle.append(connection)
        else:
            self.close(connection)

    def wait(self, seconds):
        if seconds > 0:
            select.select([self.poller], [], [], seconds)  # epoll's own timeout is in whole milliseconds
        for descriptor, _ in self.poller.poll(0):
            self.receive(self.connections[descriptor])

    def run(self, cases, rate):
        cases, due = cycle(cases), time.monotonic()
        while (per_second := rate.value) > 0:
            if per_second == np.inf:
                while len(self.connections) - len(self.idle) < CONNECTIONS and rate.value == np.inf:
                    self.send(next(cases))
                self.wait(0.1)
                continue
            for _ in range(32):  # bounded, so that replies are timed promptly when sending falls behind
                if due > time.monotonic():
                    break
                self.send(next(cases))
                due += 1 / per_second
            self.wait(due - time.monotonic())
        deadline = time.monotonic() + PATIENCE
        while len(self.idle) < len(self.connections) and time.monotonic() < deadline:
            self.wait(0.1)
        for connection in [each for each in self.connections.values() if each.case]:
            self.finish(connection, UNSENT if connection.case.expected == LOST else LOST)


def _generate(port, cpus, rate, version, variant, pipe):
    os.sched_setaffinity(0, cpus)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    cases, generator = pipe.recv(), Generator(port, version, variant)
    gc.freeze()
    pipe.send("started")
    generator.run(cases, rate)
    pipe.send(np.frombuffer(generator.records, RECORD))


@dataclass
class Load:
    rate: object  # `.value` is requests a second, and may be changed
    version: object  # `.value` is the number of the version that answered last
    variant: object  # and of the catalogue
    records: np.ndarray | None = None  # one RECORD a request, once the load has ended


@contextmanager
def load(port, cases, rate, cpus):
    """Send `cases` in turn, on schedule whatever the replies do; at an infinite rate, 16 at a time."""
    spawn = multiprocessing.get_context("spawn")
    running, (ours, theirs) = (
        Load(spawn.RawValue("d", rate), spawn.RawValue("q", -1), spawn.RawValue("q", -1)),
        spawn.Pipe(),
    )
    process = spawn.Process(
        target=_generate, args=(port, cpus, running.rate, running.version, running.variant, theirs)
    )
    process.start()
    theirs.close()
    try:
        ours.send(cases)
        ours.recv()
        yield running
        running.rate.value = 0
        running.records = ours.recv()
    finally:
        process.kill()
        process.join()
        ours.close()
