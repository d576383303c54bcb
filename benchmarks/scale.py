"""Start-up, speed and memory with large models and more workers."""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import median

from benchmarks import load, report
from benchmarks.load import Workload
from benchmarks.report import figure, table
from benchmarks.servers import CORES, SERVER_CORE, Server, running
from benchmarks.wire import READY
from benchmarks.workloads import AUCTION, Shape

SMALL = Workload(AUCTION)
LARGE = Workload(AUCTION, shape=Shape(features=10_000_000))
HUGE = Workload(AUCTION, shape=Shape(features=10_000_000, dim=64))
WORKERS = 4
IDLE_SECONDS = 5

Rows = Iterator[tuple[str, str]]  # what, as measured


@contextmanager
def checked(
    name: str, work: Workload, *options: str, cores: Sequence[int] = (SERVER_CORE,)
) -> Iterator[Server]:
    with running(name, work.shape, *options, cores=cores) as server:
        server.wait_for(work.samples[0])
        work.check(server)
        yield server


def megabytes_after_load(
    args: argparse.Namespace, name: str, work: Workload, *options: str, cores: Sequence[int] = (SERVER_CORE,)
) -> float:
    """One server at a time, as two would split the pages of their libraries between them."""
    with checked(name, work, *options, cores=cores) as server:
        work.run(server, args.seconds * args.repeats)
        return server.megabytes()


def start(args: argparse.Namespace) -> Rows:
    def seconds(work: Workload) -> float:
        with running("fwfm", work.shape) as server:
            return server.wait_for(READY)

    for title, work in (("1", SMALL), ("10", LARGE)):
        ready = median(seconds(work) for _ in range(args.repeats))
        yield f"Start to ready, {title} million features", f"{ready:.1f} s"


def speed(args: argparse.Namespace) -> Rows:
    with checked("fwfm", SMALL) as small, checked("fwfm", LARGE) as large:
        trials = {
            work: partial(work.run, server, args.seconds) for work, server in ((SMALL, small), (LARGE, large))
        }
        runs = load.interleaved(trials, args.repeats)
    share = load.median(runs[LARGE]).rate / load.median(runs[SMALL]).rate
    yield "Auctions/s, 10 million features against 1 million", f"{share:.0%}"


def memory(args: argparse.Namespace) -> Rows:
    ours, theirs = (megabytes_after_load(args, name, LARGE) for name in ("fwfm", "mosec"))
    yield "Memory, 10 million features: mosec", f"{figure(theirs)} MB"
    yield "Memory, 10 million features: fwfm", f"{figure(ours)} MB, {ours / theirs:.0%}"


def workers(args: argparse.Namespace) -> Rows:
    for title, work in (("1", SMALL), ("10", LARGE)):
        one, many = (
            megabytes_after_load(args, "fwfm", work, "--workers", str(count), cores=CORES)
            for count in (1, WORKERS)
        )
        each = (many - one) / (WORKERS - 1)
        yield f"Each further worker, {title} million features", f"{each:.0f} MB"


def idle(args: argparse.Namespace) -> Rows:
    with checked("fwfm", SMALL) as server:
        time.sleep(1)  # the start's last steps
        before = server.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        yield "Idle, one worker", f"{(server.cpu_seconds() - before) / IDLE_SECONDS:.1%} of a core"


def big_table(args: argparse.Namespace) -> Rows:
    title = f"A {HUGE.shape.spans.sum() * HUGE.shape.dim * 4 / 1e9:.1f} GB table (K = {HUGE.shape.dim})"
    with running("fwfm", HUGE.shape) as server:
        yield f"{title}: start to ready", f"{server.wait_for(READY):.1f} s"
        yield f"{title}: largest error of a score", f"{HUGE.check(server):.1e}"


# Name: the measurement, and the servers and workloads that it needs.
PARTS: dict[str, tuple[Callable[[argparse.Namespace], Rows], list[tuple[str, Workload]]]] = {
    "start": (start, [("fwfm", SMALL), ("fwfm", LARGE)]),
    "speed": (speed, [("fwfm", SMALL), ("fwfm", LARGE)]),
    "memory": (memory, [("fwfm", LARGE), ("mosec", LARGE)]),
    "workers": (workers, [("fwfm", SMALL), ("fwfm", LARGE)]),
    "idle": (idle, [("fwfm", SMALL)]),
    "table": (big_table, [("fwfm", HUGE)]),
}


def measure(args: argparse.Namespace) -> str:
    parts = [PARTS[name] for name in args.parts]
    for _, needs in parts:
        for name, work in needs:
            work.prepare(name)
    if args.prepare:
        return ""
    return table(["Scale", "Measured"], [row for part, _ in parts for row in part(args)])


if __name__ == "__main__":
    report.main("scale", report.options(__doc__, seconds=2, parts=PARTS), measure)
