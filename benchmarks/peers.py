"""fwfm against other model servers, on the standard workloads."""

import argparse
import math
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from benchmarks import report
from benchmarks.chart import chart
from benchmarks.load import Run, Workload, interleaved, median
from benchmarks.report import figure, table
from benchmarks.servers import TITLES, running
from benchmarks.wire import COLUMNS
from benchmarks.workloads import AUCTION, BULK, SINGLE, STANDARD

PEERS = ["mosec", "mosec-unbatched", "mlserver", "tutorial"]
CHART = report.PAGE.parent / "images" / "throughput.svg"
PANELS = {"single": "1 candidate", "auction": "a context and 100 candidates", "bulk": "1,000 candidates"}
PLANNED_TRAFFIC, PLANNED_USE = (1_000, 10_000, 100_000), 0.5  # requests/s; share of a core's capacity

# Name: the workload, and its connections.
WORKLOADS = {
    "single": (Workload(SINGLE), 16),
    "auction": (Workload(AUCTION), 16),
    "columns": (Workload(AUCTION, COLUMNS), 16),
    "bulk": (Workload(BULK), 16),
    "single-alone": (Workload(SINGLE), 1),
    "auction-alone": (Workload(AUCTION), 1),
}
# Heading: the workload, and which of its figures.
RATES = {name: (name, "rate") for name in ("single", "auction", "columns", "bulk")}
LATENCIES = {
    "single p50, 1 connection": ("single-alone", "p50"),
    "auction p50, 1 connection": ("auction-alone", "p50"),
    "single p99, 16": ("single", "p99"),
    "auction p99, 16": ("auction", "p99"),
}

Results = dict[tuple[str, str], Run]  # by workload and server


class Target(NamedTuple):
    """How many times better than the best of `peers` a figure must be, and is meant to be."""

    title: str
    ours: str
    theirs: str
    figure: str
    must: float
    aim: float
    peers: list[str] = PEERS


TARGETS = [
    Target("auction, requests/s", "auction", "auction", "rate", 4.5, 6),
    Target("auction, requests/s, against the tutorial", "auction", "auction", "rate", 4, 4, ["tutorial"]),
    Target("columns, against the peer's auction", "columns", "auction", "rate", 6, 8),
    Target("bulk, requests/s", "bulk", "bulk", "rate", 3, 4),
    Target("single, requests/s", "single", "single", "rate", 1.2, 1.5),
    Target("auction p50, 1 connection", "auction-alone", "auction-alone", "p50", 4, 5),
    Target("auction p99, 16 connections", "auction", "auction", "p99", 3, 5),
    Target("single p50, 1 connection", "single-alone", "single-alone", "p50", 1, 1.5),
]


def measure(args: argparse.Namespace) -> str:
    workloads = {name: WORKLOADS[name] for name in args.workloads}
    for name in args.servers:
        for workload, _ in workloads.values():
            probe = workload.prepare(name)
    if args.prepare:
        return ""
    with ExitStack() as stack:
        servers = [stack.enter_context(running(name, STANDARD)) for name in args.servers]
        for server in servers:
            server.wait_for(probe)
            if server.name != "empty":
                for workload, _ in workloads.values():
                    workload.check(server)
        trials = {
            (name, server.name): partial(workload.run, server, args.seconds, connections)
            for name, (workload, connections) in workloads.items()
            for server in servers
        }
        runs = interleaved(trials, args.repeats)
    results = {key: median(repeats) for key, repeats in runs.items()}
    if args.write:
        draw(results)
    spread = max((max(repeats).rate - min(repeats).rate) / results[key].rate for key, repeats in runs.items())
    parts = [
        figures("Requests/s", RATES, results, args),
        figures("Latency, ms", LATENCIES, results, args),
        leads(results),
        cores(results),
        f"The repeats of a rate lay at most {spread:.0%} apart." if args.repeats > 1 else "",
    ]
    return "\n\n".join(filter(None, parts))


def figures(
    title: str, columns: dict[str, tuple[str, str]], results: Results, args: argparse.Namespace
) -> str:
    columns = {heading: column for heading, column in columns.items() if column[0] in args.workloads}
    rows = [
        [TITLES[server], *(figure(getattr(results[name, server], kind)) for name, kind in columns.values())]
        for server in args.servers
    ]
    return table([title, *columns], rows) if columns else ""


def leads(results: Results) -> str:
    rows = []
    for target in TARGETS:
        peers = [peer for peer in target.peers if (target.theirs, peer) in results]
        if peers and (target.ours, "fwfm") in results:
            ours = getattr(results[target.ours, "fwfm"], target.figure)
            theirs = [getattr(results[target.theirs, peer], target.figure) for peer in peers]
            ratios = [ours / value if target.figure == "rate" else value / ours for value in theirs]
            lead, best = min(zip(ratios, peers, strict=True))
            verdict = "aim met" if lead >= target.aim else "met" if lead >= target.must else "missed"
            rows.append([target.title, best, f"{lead:.2f}×", f"{target.must}×", f"{target.aim}×", verdict])
    return table(["fwfm's lead", "Best peer", "Times better", "Must", "Aim", ""], rows) if rows else ""


def cores(results: Results) -> str:
    rates = {name: results[name, "fwfm"].rate for name in RATES if (name, "fwfm") in results}
    rows = [
        [
            f"{traffic:,} requests/s",
            *(f"{math.ceil(traffic / (rate * PLANNED_USE)):,}" for rate in rates.values()),
        ]
        for traffic in PLANNED_TRAFFIC
    ]
    return table([f"Cores for fwfm, kept {PLANNED_USE:.0%} busy", *rates], rows) if rates else ""


def draw(results: Results) -> None:
    shown = ["fwfm", "mosec-fwfm", *PEERS]
    panels = {
        (name, subtitle): {TITLES[server]: results[name, server].rate for server in shown}
        for name, subtitle in PANELS.items()
    }
    CHART.parent.mkdir(exist_ok=True)
    CHART.write_text(chart(panels))


if __name__ == "__main__":
    report.main("peers", report.options(__doc__, seconds=2, servers=TITLES, workloads=WORKLOADS), measure)
