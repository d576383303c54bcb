"""Checking a server's answers, then loading it with wrk."""

import logging
import statistics
import subprocess
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from benchmarks import cache
from benchmarks.servers import CLIENT_CORE, Server, Void, command
from benchmarks.wire import INSTANCES, Form
from benchmarks.workloads import STANDARD, Shape, Traffic, reference, requests

VALUES_PER_FILE = 3_000_000  # far more than a processor's caches hold
MOST_REQUESTS = 20_000
CHECKED = 8  # requests
TOLERANCE = 1e-6

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")
weights = lru_cache(maxsize=1)(Shape.weights)


class Run(NamedTuple):
    rate: float  # requests per second
    p50: float  # ms
    p99: float


@dataclass(frozen=True)
class Workload:
    traffic: Traffic
    form: Form = INSTANCES
    shape: Shape = STANDARD

    @cached_property
    def folder(self) -> Path:
        """Holds the requests as `replay.lua` reads them, and the scores that the first few should get."""

        def build(folder: Path) -> None:
            count = min(VALUES_PER_FILE // self.traffic.values(self.shape), MOST_REQUESTS)
            scores: list[NDArray[np.float64]] = []
            with (folder / "requests").open("wb") as file:
                for request in requests(self.shape, self.traffic, count):
                    raw = self.form.write(request)
                    file.write(b"%d\n%s" % (len(raw), raw))
                    if len(scores) < CHECKED:
                        scores.append(reference(weights(self.shape), request.rows, request.members))
            np.save(folder / "scores.npy", scores)

        name = f"requests/{cache.label(self.shape, self.traffic)}-{self.form.name}"
        return cache.cached(name, [*cache.WORKLOAD_SOURCES, "benchmarks/wire.py"], build, VALUES_PER_FILE)

    @cached_property
    def samples(self) -> list[bytes]:
        with (self.folder / "requests").open("rb") as file:
            return [file.read(int(length)) for length in islice(file, CHECKED)]

    def prepare(self, server: str) -> bytes:
        """Build all that a run on this server takes, so that no timing waits for it. Gives a request."""
        command(server, self.shape)
        return self.samples[0]

    def check(self, server: Server) -> float:
        """The largest error in the server's answers to the samples, which must be within the tolerance."""
        errors = []
        for request, expected in zip(self.samples, np.load(self.folder / "scores.npy"), strict=True):
            status, body = server.ask(request)
            if status != 200:
                raise Void(f"{server.name} answered {status} to {self.folder.name}: {body[:300]!r}")
            errors.append(compare(server.name, self.form.read(orjson.loads(body)), expected))
        return max(errors)

    def run(self, server: Server, seconds: int, connections: int = 16) -> Run:
        line = f"taskset -c {CLIENT_CORE} wrk -t 1 -c {connections} -d {seconds} --timeout 10 -s".split()
        script, url = Path(__file__).with_name("replay.lua"), f"http://127.0.0.1:{server.port}"
        output = subprocess.check_output([*line, script, url, "--", self.folder / "requests"])
        answered, failed, elapsed, p50, p99 = map(float, output.splitlines()[-1].split())
        if failed or not answered:
            raise Void(f"{server.name} on {self.folder.name}: {failed:.0f} failures, {answered:.0f} replies")
        server.ask(self.samples[0])  # waits behind whatever wrk left in the server's queue
        return Run(answered / elapsed, p50 / 1000, p99 / 1000)


def compare(name: str, scores: ArrayLike, expected: ArrayLike) -> float:
    if np.shape(scores) != np.shape(expected):
        raise Void(f"{name} gave scores of shape {np.shape(scores)}, not {np.shape(expected)}")
    error = float(np.abs(np.subtract(scores, expected)).max())
    if not error < TOLERANCE:
        raise Void(f"{name} gave a score that is off by {error:.2g}")
    return error


def interleaved(trials: Mapping[Key, Callable[[], Result]], repeats: int) -> dict[Key, list[Result]]:
    """Run every trial once, then every trial again, so that the machine's drift falls on all alike."""
    results: dict[Key, list[Result]] = {key: [] for key in trials}
    for repeat in range(1, repeats + 1):
        logging.getLogger(__name__).info("round %d of %d: %d trials", repeat, repeats, len(trials))
        for key, trial in trials.items():
            results[key].append(trial())
    return results


def median(runs: list[Run]) -> Run:
    return Run(*map(statistics.median, zip(*runs, strict=True)))
