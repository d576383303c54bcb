"""Auctions among a catalogue's ads: by its size, with filters, varied contexts and two models."""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import orjson

from benchmarks import cache, report, wire
from benchmarks.ads import SECOND_MODEL, SHARED, TOP_K, Ask
from benchmarks.load import CatalogueWorkload, Replay, Run, TwoModelAuction, Workload, interleaved, median
from benchmarks.report import figure, table
from benchmarks.servers import SERVER_CORE, START_SECONDS, Server, Void, running
from benchmarks.workloads import AUCTION, STANDARD

USUAL, LARGE = 10_000, 100_000
SIZES = (1_000, USUAL, LARGE, 1_000_000)


class Case(NamedTuple):
    """A workload, and the server that it goes to."""

    work: Replay
    ads: int = USUAL
    models: int = 1
    connections: int = 16


def asking(ask: Ask, connections: int = 16) -> Case:
    return Case(CatalogueWorkload(ask), ask.ads, ask.models, connections)


def cases_for(sizes: list[int]) -> dict[str, Case]:
    cases = {}
    for ads in sizes:
        cases[f"ids-{ads}"] = asking(Ask(ads, ids=100))
        cases[f"rank-{ads}"] = asking(Ask(ads))
        cases[f"filtered-{ads}"] = asking(Ask(ads, filtered=True))
        cases[f"alone-{ads}"] = asking(Ask(ads), connections=1)
    if USUAL in sizes:
        cases["auction"] = Case(Workload(AUCTION))
        cases["ids-varied"] = asking(Ask(ids=100, varied=True))
        cases["rank-varied"] = asking(Ask(varied=True))
        cases["auction-two"] = Case(TwoModelAuction(), models=2)
        cases["ids-two"] = asking(Ask(ids=100, models=2))
        cases["rank-two"] = asking(Ask(models=2))
    return cases


# Title, then the case and the one that it is held against.
TIME_RATIOS = [
    ("`/rank` with a filter that a tenth pass, against none", f"filtered-{USUAL}", f"rank-{USUAL}"),
    ("`ids` with contexts whose fields vary, against fixed ones", "ids-varied", f"ids-{USUAL}"),
    ("`/rank`, likewise", "rank-varied", f"rank-{USUAL}"),
    ("The JSON auction with two models, against one", "auction-two", "auction"),
    ("`ids`, likewise", "ids-two", f"ids-{USUAL}"),
    ("`/rank`, likewise", "rank-two", f"rank-{USUAL}"),
]


def measure(args: argparse.Namespace) -> str:
    sizes = [int(ads) for ads in args.ads]
    cases = cases_for(sizes)
    probes = {(case.ads, case.models): case.work.prepare("fwfm", case.ads) for case in cases.values()}
    second = f"{wire.SECOND_NAME}={cache.bundle(SECOND_MODEL)}"
    if args.prepare:
        return ""
    with ExitStack() as stack:
        servers = {}
        for (ads, models), probe in probes.items():
            options = ["--model", second] if models == 2 else []
            servers[ads, models] = stack.enter_context(running("fwfm", STANDARD, *options, ads=ads))
            servers[ads, models].wait_for(probe)
        trials: dict[str, Callable[[], Run]] = {}
        for name, (work, ads, models, connections) in cases.items():
            work.check(servers[ads, models])
            trials[name] = partial(work.run, servers[ads, models], args.seconds, connections)
            if name == f"alone-{LARGE}":
                trials["numpy"] = partial(bare_product, args.seconds)
        results = {name: median(runs) for name, runs in interleaved(trials, args.repeats).items()}
        parts = [by_size(results, sizes), comparisons(results)]
        if LARGE in sizes:
            seconds = statistics.median(seconds_until_live(servers[LARGE, 1]) for _ in range(args.repeats))
            parts.append(f"A catalogue of {LARGE:,} ads is live {seconds:.1f} s after its command ends.")
    return "\n\n".join(filter(None, parts))


def bare_product(seconds: int) -> Run:
    width = (STANDARD.fields - SHARED) * STANDARD.dim
    line = ["taskset", "-c", SERVER_CORE, sys.executable, "-m", "benchmarks.apps.bare_product"]
    p50 = float(subprocess.check_output([*map(str, [*line, LARGE, width, TOP_K, seconds])], cwd=cache.ROOT))
    return Run(1000 / p50, p50, p50)


def seconds_until_live(server: Server) -> float:
    def version() -> str:
        return str(orjson.loads(server.ask(wire.DESCRIBE)[1])["catalogue"]["version"])

    before = version()
    cache.publish_catalogue(cache.model_folder(LARGE), LARGE)
    ended = time.monotonic()
    while version() == before:
        if time.monotonic() > ended + START_SECONDS:
            raise Void(f"{server.name} did not follow its catalogue; see {server.log}")
        time.sleep(0.02)
    return time.monotonic() - ended


def by_size(results: dict[str, Run], sizes: list[int]) -> str:
    header = ["Ads", "100 `ids`, requests/s", "`/rank`, requests/s", "Million ads/s"]
    header += ["With a filter, requests/s", "`/rank` p50, 1 connection, ms"]
    rows = []
    for ads in sizes:
        ids, rank, filtered = (results[f"{kind}-{ads}"].rate for kind in ("ids", "rank", "filtered"))
        figures = ids, rank, rank * ads / 1e6, filtered, results[f"alone-{ads}"].p50
        rows.append([f"{ads:,}", *map(figure, figures)])
    return table(header, rows)


def comparisons(results: dict[str, Run]) -> str:
    rows = []

    def add(title: str, ours: float, base: float, unit: str) -> None:
        rows.append([title, f"{figure(ours)} {unit}", f"{figure(base)} {unit}", f"{figure(ours / base)}×"])

    if "auction" in results:
        ranked = results[f"rank-{USUAL}"].rate * USUAL / 1e6
        sent = results["auction"].rate * AUCTION.candidates / 1e6
        add("`/rank`'s candidates, against the JSON auction's", ranked, sent, "million/s")
        for title, ours, base in TIME_RATIOS:
            add(title, 1e6 / results[ours].rate, 1e6 / results[base].rate, "µs")
    if "numpy" in results:
        title = f"`/rank` p50 over {LARGE:,} ads, against a bare numpy product and partition"
        add(title, results[f"alone-{LARGE}"].p50, results["numpy"].p50, "ms")
    return table([f"With {USUAL:,} ads", "This", "That", "Ratio"], rows) if rows else ""


if __name__ == "__main__":
    report.main("catalogue", report.options(__doc__, seconds=1, ads=[str(ads) for ads in SIZES]), measure)
