"""Checking a server's answers, then loading it with wrk."""

import logging
import statistics
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson
from numpy.typing import ArrayLike

from benchmarks import cache
from benchmarks.ads import SECOND_MODEL, SHARED, Ask, Body, Inventory, questions
from benchmarks.servers import CLIENT_CORE, Server, Void, command
from benchmarks.wire import BOTH_MODELS, INSTANCES, Form, post
from benchmarks.workloads import AUCTION, STANDARD, Request, Shape, Traffic, reference, requests

VALUES_PER_FILE = 3_000_000  # far more than a processor's caches hold
MOST_REQUESTS = 20_000
CHECKED = 8  # requests
TOLERANCE = 1e-6

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")
weights = lru_cache(maxsize=2)(Shape.weights)


class Run(NamedTuple):
    rate: float  # requests per second
    p50: float  # ms
    p99: float


class Replay(ABC):
    """Requests that are written once and sent many times, with the replies that the first few should get."""

    shape: Shape = STANDARD

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def generate(self) -> Iterator[tuple[bytes, Callable[[], Body]]]:
        """Each whole HTTP request, with a function that gives its reply's `predictions` and any `ids`."""

    def scores_in(self, reply: Body) -> Any:
        return reply["predictions"]

    @cached_property
    def folder(self) -> Path:
        """Holds the requests as `replay.lua` reads them."""

        def build(folder: Path) -> None:
            replies: list[Body] = []
            with (folder / "requests").open("wb") as file:
                for raw, expected in self.generate():
                    file.write(b"%d\n%s" % (len(raw), raw))
                    if len(replies) < CHECKED:
                        replies.append(expected())
            (folder / "replies.json").write_bytes(orjson.dumps(replies, option=orjson.OPT_SERIALIZE_NUMPY))

        sources = [*cache.ADS_SOURCES, "benchmarks/wire.py"]
        return cache.cached(f"requests/{self.name}", sources, build, VALUES_PER_FILE)

    @cached_property
    def samples(self) -> list[bytes]:
        with (self.folder / "requests").open("rb") as file:
            return [file.read(int(length)) for length in islice(file, CHECKED)]

    def prepare(self, server: str, ads: int = 0) -> bytes:
        """Build all that a run on this server takes, so that no timing waits for it. Gives a request."""
        command(server, self.shape, ads)
        return self.samples[0]

    def check(self, server: Server) -> float:
        """The largest error in the server's answers to the samples, which must be within the tolerance."""
        errors = []
        replies = orjson.loads((self.folder / "replies.json").read_bytes())
        for request, expected in zip(self.samples, replies, strict=True):
            status, body = server.ask(request)
            if status != 200:
                raise Void(f"{server.name} answered {status} to {self.name}: {body[:300]!r}")
            reply = orjson.loads(body)
            if reply.get("ids") != expected.get("ids"):
                raise Void(f"{server.name} gave the winners {reply.get('ids')}, not {expected.get('ids')}")
            errors.append(compare(server.name, self.scores_in(reply), expected["predictions"]))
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


def _count(values_per_request: int) -> int:
    return min(VALUES_PER_FILE // values_per_request, MOST_REQUESTS)


def _product(request: Request, *shapes: Shape) -> Body:
    each = [reference(weights(shape), request.rows, request.members) for shape in shapes]
    return {"predictions": np.prod(each, axis=0)}


@dataclass(frozen=True)
class Workload(Replay):
    """Requests that carry their candidates."""

    traffic: Traffic
    form: Form = INSTANCES
    shape: Shape = STANDARD

    @property
    def name(self) -> str:
        return f"{cache.label(self.shape, self.traffic)}-{self.form.name}"

    def generate(self) -> Iterator[tuple[bytes, Callable[[], Body]]]:
        for request in requests(self.shape, self.traffic, _count(self.traffic.values(self.shape))):
            yield self.form.write(request), partial(_product, request, self.shape)

    def scores_in(self, reply: Body) -> Any:
        return self.form.read(reply)


class TwoModelAuction(Replay):
    """The standard auction, for the product of two models."""

    name = "two-model-auction"

    def generate(self) -> Iterator[tuple[bytes, Callable[[], Body]]]:
        for request in requests(STANDARD, AUCTION, _count(AUCTION.values(STANDARD))):
            body = {"context": request.context, "instances": request.instances} | BOTH_MODELS
            yield post("/predict", orjson.dumps(body)), partial(_product, request, STANDARD, SECOND_MODEL)


@dataclass(frozen=True)
class CatalogueWorkload(Replay):
    """Requests to a catalogue."""

    ask: Ask

    @property
    def name(self) -> str:
        return f"catalogue-{cache.label(self.ask)}"

    def generate(self) -> Iterator[tuple[bytes, Callable[[], Body]]]:
        inventory = Inventory(self.ask.ads)
        models = [weights(shape) for shape in (STANDARD, SECOND_MODEL)[: self.ask.models]]
        for question in questions(self.ask, _count(SHARED + self.ask.ids)):
            body = question.body if len(models) == 1 else question.body | BOTH_MODELS
            yield post(self.ask.path, orjson.dumps(body)), partial(question.expected, inventory, models)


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
