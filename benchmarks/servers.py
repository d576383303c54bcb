"""Starting, watching and stopping the servers under test, on loopback."""

import http.client
import os
import signal
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import cache
from benchmarks.wire import MODEL_NAME
from benchmarks.workloads import Shape

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = CORES[0], CORES[-1]
START_SECONDS = 120


class Void(Exception):
    """A server failed, or gave a wrong answer, so the run has no result."""


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    process: psutil.Popen
    log: Path
    started: float

    def ask(self, request: bytes) -> tuple[int, bytes]:
        """Send one whole HTTP request, as wrk would."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=30) as connection:
            connection.sendall(request)
            with http.client.HTTPResponse(connection) as reply:
                reply.begin()
                return reply.status, reply.read()

    def wait_for(self, request: bytes) -> float:
        """Seconds from the start until the request is answered with a 200."""
        status, body = 0, b""
        while self.process.poll() is None and time.monotonic() < self.started + START_SECONDS:
            with suppress(ConnectionError):
                status, body = self.ask(request)
            if status == 200:
                return time.monotonic() - self.started
            if status not in (0, 404, 503):
                break
            time.sleep(0.02)
        raise Void(f"{self.name} did not come up (status {status}, {body[:300]!r}); see {self.log}")

    @property
    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def megabytes(self) -> float:
        """Proportional set size of all its processes."""
        return float(sum(process.memory_full_info().pss for process in self.processes)) / 1e6

    def cpu_seconds(self) -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in self.processes))


# Name: title, environment, module and options.
APPS = {
    "mosec": ("mosec, batch 8, wait 1 ms", "mosec", "with_mosec --batch 8"),
    "mosec-unbatched": ("mosec, no batching", "mosec", "with_mosec --batch 1"),
    "mlserver": ("MLServer", "mlserver", "with_mlserver"),
    "tutorial": ("FastAPI + pydantic tutorial", "mosec", "tutorial"),
    "mosec-fwfm": ("mosec around fwfm's model", "mosec", "with_mosec --batch 8 --fwfm"),
    "empty": ("uvicorn, empty app", "mosec", "empty"),
}
HOLD_ADS = ("fwfm", "mosec", "mosec-unbatched", "mosec-fwfm")
TITLES = {"fwfm": "fwfm"} | {name: title for name, (title, _, _) in APPS.items()}


def command(name: str, shape: Shape, ads: int = 0) -> list[str | Path]:
    """A server's command line, but for the port at its end. Builds whatever that needs.

    With `ads`, the model is the standard one, and those servers that can hold a catalogue do.
    """
    if name == "fwfm":
        path = cache.model_folder(ads) if ads else cache.bundle(shape)
        return [*cache.FWFM, "serve", path, "--name", MODEL_NAME, "--port"]
    _, environment, app = APPS[name]
    line: list[str | Path] = [cache.python(environment), "-m", *f"benchmarks.apps.{app}".split()]
    is_wrapped = "--fwfm" in app
    if ads and name in HOLD_ADS:
        line += ["--ads", cache.model_folder(ads) if is_wrapped else cache.ads_file(ads)]
    return [*line, cache.bundle(shape) if is_wrapped else cache.textbook(shape)]


@contextmanager
def running(
    name: str, shape: Shape, *options: str, ads: int = 0, cores: Sequence[int] = (SERVER_CORE,)
) -> Iterator[Server]:
    """A server that is starting; see `Server.wait_for`."""
    line = command(name, shape, ads)
    log = cache.CACHE / f"{name}-{cache.label(shape)}-{ads}-{len(options)}.log"
    paths = os.pathsep.join([str(cache.ROOT), str(cache.ROOT / "service")])
    with log.open("w") as output, tempfile.TemporaryDirectory() as scratch, socket.socket() as reserved:
        # Bound but not listening: the server may share the port, and nothing else is given it meanwhile.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        started = time.monotonic()
        process = psutil.Popen(
            ["taskset", "-c", ",".join(map(str, cores)), *line, str(port), *options],
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": paths},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            yield Server(name, port, process, log, started)
        finally:
            if process.poll() is None:
                process.send_signal(signal.SIGINT)
            with suppress(psutil.TimeoutExpired):
                process.wait(5)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
