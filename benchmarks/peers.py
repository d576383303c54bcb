"""fwfm against other model servers, on the standard workloads."""

import argparse
import math
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from benchmarks import report
from benchmarks.ads import Ask
from benchmarks.chart import chart
from benchmarks.load import CatalogueWorkload, Replay, Run, Workload, interleaved, median
from benchmarks.report import figure, table
from benchmarks.servers import HOLD_ADS, TITLES, running
from benchmarks.wire import COLUMNS
from benchmarks.workloads import AUCTION, BULK, SINGLE, STANDARD

PEERS = ["mosec", "mosec-unbatched", "mlserver", "tutorial"]
CHART = report.PAGE.parent / "images" / "throughput.svg"
ADS = 10_000
PANELS = {
    "single": "1 candidate",
    "auction": "a context and 100 candidates",
    "bulk": "1,000 candidates",
    "ids": f"100 of a catalogue of {ADS:,}",
    "rank": f"the best 10 of {ADS:,}, with bids",
}
PLANNED_TRAFFIC, PLANNED_USE = (1_000, 10_000, 100_000), 0.5  # requests/s; share of a core's capacity

# Name: the workload, and its connections.
WORKLOADS: dict[str, tuple[Replay, int]] = {
    "single": (Workload(SINGLE), 16),
    "auction": (Workload(AUCTION), 16),
    "columns": (Workload(AUCTION, COLUMNS), 16),
    "bulk": (Workload(BULK), 16),
    "ids": (CatalogueWorkload(Ask(ADS, ids=100)), 16),
    "rank": (CatalogueWorkload(Ask(ADS)), 16),
    "single-alone": (Workload(SINGLE), 1),
    "auction-alone": (Workload(AUCTION), 1),
}
# Heading: the workload, and which of its figures.
RATES = {name: (name, "rate") for name in ("single", "auction", "columns", "bulk", "ids", "rank")}
LATENCIES = {
    "single p50, 1 connection": ("single-alone", "p50"),
    "auction p50, 1 connection": ("auction-alone", "p50"),
    "single p99, 16": ("single", "p99"),
    "auction p99, 16": ("auction", "p99"),
}

Results = dict[tuple[str, str], Run]  # by workload and server


class Lead(NamedTuple):
    """A figure in which fwfm is compared with the best of `peers`."""

    title: str
    ours: str  # a workload's name
    theirs: str
    figure: str
    peers: list[str] = PEERS


LEADS = [
    Lead("auction, requests/s", "auction", "auction", "rate"),
    Lead("auction, requests/s, against the tutorial", "auction", "auction", "rate", ["tutorial"]),
    Lead("columns, against the peer's auction", "columns", "auction", "rate"),
    Lead("ids, against the peer's auction", "ids", "auction", "rate"),
    Lead("ids, against mosec holding the same ads", "ids", "ids", "rate"),
    Lead("rank, likewise", "rank", "rank", "rate"),
    Lead("bulk, requests/s", "bulk", "bulk", "rate"),
    Lead("single, requests/s", "single", "single", "rate"),
    Lead("auction p50, 1 connection", "auction-alone", "auction-alone", "p50"),
    Lead("auction p99, 16 connections", "auction", "auction", "p99"),
    Lead("single p50, 1 connection", "single-alone", "single-alone", "p50"),
]


def takes(server: str, workload: Replay) -> bool:
    return server in HOLD_ADS or not isinstance(workload, CatalogueWorkload)


def measure(args: argparse.Namespace) -> str:
    workloads = {name: WORKLOADS[name] for name in args.workloads}
    probes = {}
    for server_name in args.servers:
        for workload, _ in workloads.values():
            if takes(server_name, workload):
                probes[server_name] = workload.prepare(server_name, ADS)
    if args.prepare:
        return ""
    with ExitStack() as stack:
        servers = [stack.enter_context(running(name, STANDARD, ads=ADS)) for name in probes]
        for server in servers:
            server.wait_for(probes[server.name])
        trials = {}
        for name, (workload, connections) in workloads.items():
            for server in servers:
                if takes(server.name, workload):
                    if server.name != "empty":
                        workload.check(server)
                    trials[name, server.name] = partial(workload.run, server, args.seconds, connections)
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

    def cell(server: str, workload: str, kind: str) -> str:
        return figure(getattr(results[workload, server], kind)) if (workload, server) in results else ""

    rows = [
        [TITLES[server], *(cell(server, *column) for column in columns.values())] for server in args.servers
    ]
    return table([title, *columns], rows) if columns else ""


def leads(results: Results) -> str:
    rows = []
    for lead in LEADS:
        peers = [peer for peer in lead.peers if (lead.theirs, peer) in results]
        if peers and (lead.ours, "fwfm") in results:
            ours = getattr(results[lead.ours, "fwfm"], lead.figure)
            theirs = [getattr(results[lead.theirs, peer], lead.figure) for peer in peers]
            ratios = [ours / value if lead.figure == "rate" else value / ours for value in theirs]
            ratio, best = min(zip(ratios, peers, strict=True))
            rows.append([lead.title, best, f"{figure(ratio)}×"])
    return table(["fwfm's lead", "Best peer", "Times better"], rows) if rows else ""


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
        (name, subtitle): {
            TITLES[server]: results[name, server].rate for server in shown if (name, server) in results
        }
        for name, subtitle in PANELS.items()
    }
    CHART.parent.mkdir(exist_ok=True)
    CHART.write_text(chart(panels))


if __name__ == "__main__":
    report.main("peers", report.options(__doc__, seconds=2, servers=TITLES, workloads=WORKLOADS), measure)
