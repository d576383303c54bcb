"""What a value costs in other models, requests, protocols and calls than the standard auction."""

import argparse
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from operator import attrgetter
from statistics import median
from typing import NamedTuple

import pandas as pd
import polars as pl

from benchmarks import report, wire
from benchmarks.load import Workload, interleaved
from benchmarks.offline import Call, csv_file, score_file
from benchmarks.report import figure, table
from benchmarks.servers import SERVER_CORE, Server, running
from benchmarks.workloads import AUCTION, BULK, SINGLE, STANDARD, WITH_LISTS, Shape, Traffic


class Case(NamedTuple):
    title: str
    work: Workload | Call
    base: str = "auction"  # the case that it is held against


def auction(shape: Shape) -> Workload:
    return Workload(replace(AUCTION, context=round(shape.fields * 2 / 3)), shape=shape)


FEW, FLAT = replace(AUCTION, candidates=10), Traffic(candidates=100)
DICTS, LISTS = attrgetter("instances"), attrgetter("columns")
SHAPES = {
    "auction": Case("the standard auction", Workload(AUCTION)),
    "10-candidates": Case("10 candidates", Workload(FEW)),
    "500-candidates": Case("500 candidates", Workload(replace(AUCTION, candidates=500))),
    "10000-candidates": Case("10,000 candidates", Workload(replace(AUCTION, candidates=10_000))),
    "10-fields": Case("10 fields", auction(Shape(fields=10))),
    "200-fields": Case("200 fields", auction(Shape(fields=200))),
    "k4": Case("K = 4", auction(Shape(dim=4))),
    "k32": Case("K = 32", auction(Shape(dim=32))),
    "k64": Case("K = 64", auction(Shape(dim=64))),
    "integers": Case("64-bit integer ids", auction(Shape(values="integer"))),
    "long": Case("long values (URLs)", auction(Shape(values="long"))),
    "unicode": Case("non-ASCII values", auction(Shape(values="unicode"))),
    "numeric": Case("numeric fields in the candidates", auction(Shape(numeric=13))),
    "lists": Case("50 segments in the context, 3 tags on each candidate", auction(WITH_LISTS)),
    "unseen": Case("half the values unseen", Workload(replace(AUCTION, unseen=0.5))),
    "omitted": Case("candidates omit 30% of their fields", Workload(replace(AUCTION, omitted=0.3))),
    "shifting": Case("other context fields in each request", Workload(replace(AUCTION, shifting=True))),
    "pretty": Case("pretty-printed JSON", Workload(AUCTION, wire.PRETTY)),
    "bulk": Case("bulk", Workload(BULK)),
}
PROTOCOLS = {
    "columns": Case("`/predict`, auction as columns", Workload(AUCTION, wire.COLUMNS)),
    "inference-json": Case("Open Inference, auction in JSON", Workload(AUCTION, wire.INFERENCE_JSON)),
    "inference-binary": Case("Open Inference, auction in binary", Workload(AUCTION, wire.INFERENCE_BINARY)),
    "flat": Case("`/predict`, 100 full rows", Workload(FLAT), "flat"),
    "tensorflow-rows": Case("TensorFlow Serving, as rows", Workload(FLAT, wire.TENSORFLOW_ROWS), "flat"),
    "tensorflow-columns": Case(
        "TensorFlow Serving, as columns", Workload(FLAT, wire.TENSORFLOW_COLUMNS), "flat"
    ),
    "explain": Case("`/explain`, 10 candidates", Workload(FEW, wire.EXPLAIN), "10-candidates"),
}
CALLS = {
    "call-single": Case("single, a dict", Call(SINGLE, DICTS)),
    "call-auction": Case("auction, dicts", Call(AUCTION, DICTS)),
    "call-auction-columns": Case("auction, columns", Call(AUCTION, LISTS)),
    "call-bulk": Case("bulk, dicts", Call(BULK, DICTS)),
    "call-bulk-columns": Case("bulk, columns", Call(BULK, LISTS)),
    "call-pandas": Case("bulk, pandas", Call(BULK, lambda request: pd.DataFrame(request.columns))),
    "call-polars": Case("bulk, Polars", Call(BULK, lambda request: pl.DataFrame(request.columns))),
}
CASES = SHAPES | PROTOCOLS | CALLS
TABLES = {
    ("Over HTTP", "Against the auction"): SHAPES,
    ("Protocol", "Against the same rows to `/predict`"): PROTOCOLS,
    ("`Model.predict`", "Against the auction"): CALLS,
}
FILE_ROWS = (100_000, 1_000_000)


def measure(args: argparse.Namespace) -> str:
    files = FILE_ROWS if "score" in args.cases else ()
    wanted = {name for name in args.cases if name in CASES} | ({"bulk"} if files else set())
    wanted |= {"auction", *(CASES[name].base for name in wanted)}
    works = {name: case.work for name, case in CASES.items() if name in wanted}
    probes = {work.shape: work.prepare("fwfm") for work in works.values() if isinstance(work, Workload)}
    for rows in files:
        csv_file(rows)
    if args.prepare:
        return ""
    os.sched_setaffinity(0, {SERVER_CORE})  # for the Python calls
    with ExitStack() as stack:
        servers = {shape: stack.enter_context(running("fwfm", shape)) for shape in probes}
        for shape, probe in probes.items():
            servers[shape].wait_for(probe)
        trials = {name: trial(work, servers, args.seconds) for name, work in works.items()}
        rates = {name: median(runs) for name, runs in interleaved(trials, args.repeats).items()}
    parts = [costs(*headings, cases, rates) for headings, cases in TABLES.items() if cases.keys() & rates]
    if files:
        parts.append(file_costs(rates["bulk"] * BULK.candidates, args.repeats))
    return "\n\n".join(parts)


def trial(work: Workload | Call, servers: dict[Shape, Server], seconds: int) -> Callable[[], float]:
    if isinstance(work, Call):
        return partial(work.rate, seconds / 2)
    work.check(servers[work.shape])
    return lambda: work.run(servers[work.shape], seconds).rate


def costs(title: str, against: str, cases: dict[str, Case], rates: dict[str, float]) -> str:
    def values(name: str) -> int:
        work = CASES[name].work
        return work.traffic.values(work.shape if isinstance(work, Workload) else STANDARD)

    def nanoseconds(name: str) -> float:
        return 1e9 / rates[name] / values(name)

    rows = [
        [
            title,
            figure(1e6 / rates[name]),
            figure(len(work.samples[0]) / values(name)) if isinstance(work, Workload) else "",
            figure(nanoseconds(name)),
            f"{nanoseconds(name) / nanoseconds(base):.2f}×",
        ]
        for name, (title, work, base) in cases.items()
        if name in rates
    ]
    return table([title, "µs each", "Bytes per value", "ns per value", against], rows)


def file_costs(bulk_rows_per_second: float, repeats: int) -> str:
    lines = []
    for rows, runs in interleaved({rows: partial(score_file, rows) for rows in FILE_ROWS}, repeats).items():
        rate, megabytes = map(median, zip(*runs, strict=True))
        lines.append(
            [f"{rows:,} rows", figure(rate), f"{rate / bulk_rows_per_second:.2f}×", figure(megabytes)]
        )
    return table(["`fwfm score`, CSV, two cores", "Rows/s", "Against bulk's rows/s", "Peak MB"], lines)


if __name__ == "__main__":
    report.main("shapes", report.options(__doc__, seconds=1, cases=[*CASES, "score"]), measure)
