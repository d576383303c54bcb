"""Scoring without a server: the Python call, and `fwfm score`."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil

import fwfm
from benchmarks import cache
from benchmarks.load import compare, weights
from benchmarks.servers import CORES, Void
from benchmarks.workloads import STANDARD, Request, Traffic, reference, requests

VALUES_IN_MEMORY = 400_000
BLOCK = 100_000  # distinct rows of a file


@dataclass(frozen=True)
class Call:
    """`Model.predict`, on candidates as `give` hands them over."""

    traffic: Traffic
    give: Callable[[Request], Any]

    @cached_property
    def calls(self) -> list[Callable[[], Any]]:
        model = fwfm.load(cache.bundle(STANDARD))
        drawn = list(requests(STANDARD, self.traffic, VALUES_IN_MEMORY // self.traffic.values(STANDARD)))
        calls = [partial(model.predict, self.give(request), request.context or None) for request in drawn]
        compare("Model.predict", calls[0](), reference(weights(STANDARD), drawn[0].rows))
        return list(calls)

    def rate(self, seconds: float) -> float:
        calls, count, start = self.calls, 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            calls[count % len(calls)]()
            count += 1
        return count / elapsed


def csv_file(rows: int) -> Path:
    def build(folder: Path) -> None:
        (block,) = requests(STANDARD, Traffic(BLOCK), 1)
        frame = pl.DataFrame(block.columns)
        pl.concat([frame] * (rows // BLOCK)).write_csv(folder / "rows.csv")
        np.save(folder / "last.npy", reference(weights(STANDARD), block.rows[-1000:]))

    return cache.cached(f"files/{rows}", cache.WORKLOAD_SOURCES, build, BLOCK) / "rows.csv"


def score_file(rows: int) -> tuple[float, float]:
    """Rows per second of the whole command on two cores, and its peak megabytes apart from mapped files."""
    data, peak = csv_file(rows), 0
    line = ["taskset", "-c", f"{CORES[0]},{CORES[-1]}", *cache.FWFM, "score", cache.bundle(STANDARD), data]
    with tempfile.NamedTemporaryFile() as output:
        start = time.perf_counter()
        process = psutil.Popen(line, stdout=output, stderr=subprocess.PIPE)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise Void(f"fwfm score failed: {process.stderr.read().decode()}")
        scores = pl.read_csv(output.name, columns=["probability"]).to_series().to_numpy()
    expected = np.load(data.with_name("last.npy"))
    compare("fwfm score", scores[rows - len(expected) :], expected)
    return rows / seconds, peak / 1e6
