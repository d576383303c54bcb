"""HTTP by hand, for what a well-behaved client would never send."""

import json
import signal
import socket
from contextlib import contextmanager

import psutil

from support.servers import wait_for


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


def request(body, *headers, path="/predict"):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"POST {path} HTTP/1.1", "host: test", f"content-length: {len(content)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + content


def replies(connection, count=1):
    """(status, headers, body) for each."""
    found = []
    with connection.makefile("rb") as stream:
        for _ in range(count):
            status = int(stream.readline().split()[1])
            headers = dict(line.decode().strip().split(": ", 1) for line in iter(stream.readline, b"\r\n"))
            found.append((status, headers, stream.read(int(headers.get("content-length", 0)))))
    return found


@contextmanager
def paused(server):
    """Whatever is sent meanwhile reaches the worker in one turn of its loop."""
    children = server.children()
    try:
        for child in children:
            child.send_signal(signal.SIGSTOP)
        wait_for(lambda: all(child.status() == psutil.STATUS_STOPPED for child in children))
        yield
    finally:
        for child in children:
            child.send_signal(signal.SIGCONT)
