"""A real server process on loopback."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from support.commands import FWFM


def free_port():
    with socket.socket() as probe:
        # A connection left in TIME_WAIT keeps the port from others until the server binds it.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("127.0.0.1", 0))
        probe.listen()
        with socket.create_connection(probe.getsockname()):
            probe.accept()[0].close()
        return probe.getsockname()[1]


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


@dataclass
class Server:
    url: str
    port: int
    process: subprocess.Popen
    client: httpx.Client
    log_path: Path

    def log(self):
        return self.log_path.read_text()

    def samples(self):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, /, **labels):
        """The sum of the samples with this name and these labels."""
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())

    def children(self):
        """The workers, then the loader, until any is replaced."""
        return sorted(psutil.Process(self.process.pid).children(), key=lambda child: child.pid)

    def peak_megabytes(self):
        pids = [self.process.pid, *(child.pid for child in self.children())]
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) / 1000

    def is_ready(self):
        assert self.process.poll() is None, self.log()
        try:
            return self.client.get("/health/ready").status_code == 200
        except httpx.TransportError:
            return False


@contextmanager
def serve(path, *options, env=None, port=None, verify=None, **process_options):
    """Serve `path`, or the demo if it is None, with one worker unless `options` say otherwise."""
    port = port or free_port()
    command = [FWFM, *(["serve", path] if path else ["demo"]), "--port", port, *options]
    with _running(command, port, {"FWFM_WORKERS": "1", **(env or {})}, verify, process_options) as server:
        yield server


@contextmanager
def serve_app(path, env=None):
    """Serve `fwfm.create_app(path)` under plain uvicorn, behind a middleware. Options come from `env`."""
    port = free_port()
    command = [sys.executable, Path(__file__).with_name("host.py"), path, port]
    with _running(command, port, env or {}, None, {}) as server:
        yield server


@contextmanager
def _running(command, port, env, verify, process_options):
    url = f"{'https' if verify else 'http'}://127.0.0.1:{port}"
    with (
        tempfile.NamedTemporaryFile("w") as log,
        httpx.Client(base_url=url, timeout=60, trust_env=False, verify=verify or False) as client,
        subprocess.Popen(
            list(map(str, command)), env=os.environ | env, **{"stdout": log, "stderr": log} | process_options
        ) as process,
    ):
        server = Server(url, port, process, client, Path(log.name))
        try:
            wait_for(server.is_ready, 90)
            yield server
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(20)
            finally:
                process.kill()
