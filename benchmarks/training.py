"""Training from CSV to model: beside an earlier release and peers, under torchrun, and on longer logs."""

import argparse
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.cache import CACHE
from benchmarks.report import figure, machine, table
from benchmarks.workloads import STANDARD, reference
from fwfm_export.data.output import write_frames

CHUNK = 50_000
TEST_ROWS = 100_000
KUAIRAND_TEST_DAYS = 4
BANDIT_TRAIN_ROWS = 48_000
FWFM = [sys.executable, "-m", "fwfm", "train"]
PEERS = {"Vowpal Wabbit, linear": "wabbit", "LightGBM": "lightgbm"}


class Run(NamedTuple):
    """One whole command. The peak is that of its largest process."""

    seconds: float
    cpu_seconds: float
    peak_gib: float
    log_loss: float

    def cells(self) -> list[str]:
        return [*map(figure, self[:3]), f"{self.log_loss:.5f}"]


HEADER = ["seconds", "CPU seconds", "peak GiB", "test log loss"]


def impressions(rows: int, seed: int) -> Iterator[pl.DataFrame]:
    """The standard shape's values, with clicks drawn from its model."""
    random, weights = np.random.default_rng(seed), STANDARD.weights()
    for start in range(0, rows, CHUNK):
        ranks = STANDARD.draw(random, min(CHUNK, rows - start))
        truth = reference(weights, STANDARD.nulls + np.where(ranks < STANDARD.sizes, ranks + 1, 0))
        columns = {"click": pl.Series(random.random(len(ranks)) < truth).cast(pl.Int8)}
        for field, name in enumerate(STANDARD.names):
            distinct, places = np.unique(ranks[:, field], return_inverse=True)
            columns[name] = pl.Series(STANDARD.spell(field, distinct)).gather(places)
        yield pl.DataFrame(columns)


def generated(rows: int, seed: int = 0) -> Path:
    log = CACHE / f"impressions-{rows}-{seed}.csv"
    if not log.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Apart, because a command's peak memory counts from that of the process which starts it.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as writer:
            writer.submit(write_log, rows, seed, log).result()
    return log


def write_log(rows: int, seed: int, log: Path) -> None:
    write_frames(impressions(rows, seed), log)


def generated_log(rows: int) -> list[str]:
    return [str(generated(rows)), f"--test={generated(TEST_ROWS, seed=1)}", "--label=click"]


def split_log(folder: Path) -> list[str]:
    return [
        f"{folder}/train.csv",
        f"--valid={folder}/valid.csv",
        f"--test={folder}/test.csv",
        "--label=label",
    ]


def real_logs(folder: Path, scratch: Path) -> dict[str, list[str]]:
    """The arguments that every trainer is given."""
    days = sorted(map(str, (folder / "kuairand").glob("*.csv")))
    later = [f"--test={day}" for day in days[-KUAIRAND_TEST_DAYS:]]
    bandit = pl.read_csv(folder / "open_bandit.csv.gz", infer_schema=False).drop("timestamp")
    bandit[:BANDIT_TRAIN_ROWS].write_csv(scratch / "earlier.csv")
    bandit[BANDIT_TRAIN_ROWS:].write_csv(scratch / "later.csv")
    return {
        "Criteo": [
            *split_log(folder / "criteo"),
            "--numeric=" + ",".join(f"I{number}" for number in range(1, 14)),
        ],
        "KuaiRand": [*days[:-KUAIRAND_TEST_DAYS], *later, "--label=label", "--ignore=time_ms"],
        "Open Bandit": [f"{scratch}/earlier.csv", f"--test={scratch}/later.csv", "--label=click"],
    }


def timed(command: Sequence[str]) -> Run:
    started = time.perf_counter()
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as child:
        assert child.stdout
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    seconds = time.perf_counter() - started
    loss = json.loads(printed)["test"]["log_loss"]
    run = Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20, loss)
    print(run, file=sys.stderr)
    return run


def trained(program: Sequence[str], arguments: Sequence[str]) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        return timed([*program, *arguments, f"--out={scratch}/bundle", "--json"])


def beside_others(log: list[str], args: argparse.Namespace) -> dict[str, Run]:
    runs = {"fwfm": trained(FWFM, log)}
    if args.released:
        runs["fwfm, released"] = trained([f"{args.released}/.venv/bin/fwfm", "train"], log)
    if not args.alone:
        for name, peer in PEERS.items():
            runs[name] = timed([sys.executable, "-m", "benchmarks.training_peers", peer, *log])
    return runs


def timings(title: str, runs: dict[str, Run]) -> str:
    return table([title, *HEADER], [[name, *run.cells()] for name, run in runs.items()])


def speed(args: argparse.Namespace) -> str:
    return timings(f"{args.rows:,} rows", beside_others(generated_log(args.rows), args))


def frappe(args: argparse.Namespace) -> str:
    return timings("Frappe", beside_others(split_log(args.real_data / "frappe"), args))


def quality(args: argparse.Namespace) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        logs = real_logs(args.real_data, Path(scratch))
        results = [beside_others(log, args) for log in logs.values()]
    lines = [[name, *(f"{runs[name].log_loss:.5f}" for runs in results)] for name in results[0]]
    return table(["test log loss", *logs], lines)


def processes(args: argparse.Namespace) -> str:
    """The median run of each, from runs in turn: the gap is small beside a shared machine's swings."""
    rounds = [{count: under_torchrun(count, args.rows) for count in (1, 2)} for _ in range(3)]
    medians = {str(count): sorted(runs[count] for runs in rounds)[1] for count in rounds[0]}
    return timings("processes under torchrun", medians)


def under_torchrun(count: int, rows: int) -> Run:
    """Each process has one core."""
    cores = sorted(os.sched_getaffinity(0))[:count]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    program += [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
    program += ["--master-addr=127.0.0.1", f"--master-port={port}", *FWFM[1:]]
    return trained(program, [*generated_log(rows), "--workers=1"])


def scale(args: argparse.Namespace) -> str:
    """One epoch at one L2, so that only the number of rows differs."""
    lines = [
        [f"{rows:,}", *trained(FWFM, [*generated_log(rows), "--epochs=1", "--l2=15"]).cells()]
        for rows in (args.rows // 10, args.rows)
    ]
    return table(["rows, one epoch", *HEADER], lines)


PARTS = {part.__name__: part for part in (speed, processes, scale, frappe, quality)}
ON_REAL_DATA = ("frappe", "quality")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the generated log")
    parser.add_argument("--released", type=Path, help="another checkout to compare with, which has its .venv")
    parser.add_argument("--alone", action="store_true", help="leave out Vowpal Wabbit and LightGBM")
    parser.add_argument(
        "--real-data",
        type=Path,
        default=os.environ.get("FWFM_REAL_DATA"),
        help="a folder with frappe/, criteo/, kuairand/ and open_bandit.csv.gz",
    )
    args = parser.parse_args()
    for part in args.parts:
        if part in ON_REAL_DATA and args.real_data is None:
            print(f"{part} is left out, as it needs --real-data", file=sys.stderr)
        else:
            print(PARTS[part](args), end="\n\n", flush=True)
    print(machine())


if __name__ == "__main__":
    main()
