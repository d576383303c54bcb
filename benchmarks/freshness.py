"""Updates against retraining and Vowpal Wabbit. Every period is scored before it is learnt."""

import argparse
import logging
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

import fwfm
import fwfm_export
from benchmarks.report import figure, machine, table
from fwfm.bundle.files import read_manifest
from fwfm.metrics import log_loss, losses
from fwfm.outcomes import Outcomes
from fwfm_export.simulation import impressions

Scores = NDArray[np.float64]

DAYS, FIRST_DAYS = 31, 1
HOURS, FIRST_HOURS = 200, 48
KUAIRAND_SCORED_DAYS = 4
CAMPAIGN_CLICKS = 400
TIMED_REPEATS = 3
# Vowpal Wabbit is shown at the best of these on the scored rows themselves; fwfm runs with its defaults.
WABBIT_MODELS = {"linear": "", "all pairs": "-q ::"}
WABBIT_STEPS = (0.01, 0.03, 0.1, 0.3)


@dataclass(frozen=True)
class Stream:
    """Periods of a log. The `first` ones are only learnt, and of the others `every` so many is scored."""

    folder: Path
    files: Sequence[Path]
    first: int
    label: str
    time_column: str
    lists: Sequence[str]
    every: int = 1

    @property
    def scored(self) -> range:
        return range(self.first + self.every - 1, len(self.files), self.every)

    def outcomes(self) -> Outcomes:
        labels = [pl.read_csv(self.files[place], columns=[self.label]).to_series() for place in self.scored]
        return Outcomes.of(pl.concat(labels))


@dataclass(frozen=True)
class Run:
    """One method's scores for each scored period, and its CPU seconds for learning the last but one."""

    scores: list[Scores]
    seconds: float
    features: Sequence[int] = ()

    def joined(self) -> Scores:
        return np.concatenate(self.scores)


def scores_of(bundle: Path, file: Path) -> Scores:
    return fwfm_export.score(bundle, file)["probability"].to_numpy().astype(np.float64)


def updated(stream: Stream) -> Run:
    bundle = stream.folder / "chain-0"
    shutil.rmtree(bundle, ignore_errors=True)
    fwfm_export.train(stream.files[: stream.first], bundle, time_column=stream.time_column)
    scores = []
    features = []
    seconds = 0.0
    for place, file in list(enumerate(stream.files))[stream.first :]:
        if place in stream.scored:
            scores.append(scores_of(bundle, file))
            features.append(sum(read_manifest(bundle).sizes))
        if place + 1 < len(stream.files):
            parent, bundle = bundle, stream.folder / f"chain-{place}"
            started = time.process_time()
            fwfm_export.update(parent, file, bundle)
            seconds = time.process_time() - started
            shutil.rmtree(parent)
    shutil.rmtree(bundle)
    return Run(scores, seconds, features)


def retrained(stream: Stream) -> Run:
    """The slow part, so each period's result is kept in the stream's folder."""
    scores = []
    for place in stream.scored:
        file = stream.files[place]
        kept = stream.folder / f"retrained-{place}.npz"
        if not kept.exists():
            with tempfile.TemporaryDirectory() as bundle:
                started = time.process_time()
                fwfm_export.train(stream.files[:place], bundle, time_column=stream.time_column)
                np.savez(kept, seconds=time.process_time() - started, scores=scores_of(Path(bundle), file))
        with np.load(kept) as saved:
            scores.append(saved["scores"])
            seconds = float(saved["seconds"])
    return Run(scores, seconds)


def wabbit_text(stream: Stream, file: Path) -> str:
    """A namespace for each field. Lists are means, as in fwfm, and numbers with fractions are cut by size."""
    rows = pl.read_csv(file, infer_schema=False).drop(stream.time_column)
    cells = [pl.when(pl.col(stream.label) == "1").then(pl.lit("1")).otherwise(pl.lit("-1"))]
    for place, name in enumerate(rows.drop(stream.label).columns):
        space = pl.lit("|" + chr(ord("A") + place + 6 * (place >= 26)))
        text = pl.col(name).fill_null("").str.replace_all("[ :]", "_")
        if name == "floor_price":
            text = (3 * pl.col(name).cast(pl.Float64).log()).round().cast(pl.String)
        if name in stream.lists:
            weight = 1 / (text.str.count_matches("|", literal=True) + 1)
            space = pl.format("{}:{}", space, weight.round(4))
        cells.append(pl.format("{} _{}", space, text.str.replace_all("|", " _", literal=True)))
    return "\n".join(rows.select(pl.concat_str(cells, separator=" ")).to_series()) + "\n"


def wabbit(stream: Stream, options: str) -> Run:
    """One pass. It reads its own text format, and the time for converting to that is not counted."""
    from vowpalwabbit import Workspace

    def run(arguments: str) -> None:
        Workspace(f"--quiet {arguments}").finish()  # given --data, it works through the file

    model = stream.folder / "wabbit.model"
    printed = stream.folder / "wabbit.scores"
    scores = []
    for place, file in enumerate(stream.files):
        text = stream.folder / f"{file.stem}.vw"
        if not text.exists():
            text.write_text(wabbit_text(stream, file))
        if place in stream.scored:
            run(f"--data {text} --testonly -i {model} -p {printed}")
            scores.append(np.loadtxt(printed, ndmin=1))
        if place + 1 < len(stream.files):
            start = f"-i {model}" if place else "--link logistic -b 22"
            started = time.process_time()
            run(f"--data {text} --loss_function logistic {start} {options if not place else ''} -f {model}")
            seconds = time.process_time() - started
    return Run(scores, seconds)


def best_wabbits(stream: Stream, models: Sequence[str]) -> dict[str, Run]:
    outcomes = stream.outcomes()
    best = {}
    for name in models:
        runs = {step: wabbit(stream, f"{WABBIT_MODELS[name]} -l {step}") for step in WABBIT_STEPS}
        step = min(runs, key=lambda step: log_loss(outcomes, runs[step].joined()))
        best[f"Vowpal Wabbit, {name}, step {step}"] = runs[step]
    return best


def market_stream(
    folder: Path, periods: list[pl.DataFrame], first: int, every: int = 1
) -> tuple[Stream, list[Scores]]:
    """The stream, and each scored period's true rates."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{place}.csv" for place in range(len(periods))]
    for rows, file in zip(periods, files, strict=True):
        rows.drop("true_rate").write_csv(file)
    stream = Stream(folder, files, first, "click", "time", ["segments"], every)
    return stream, [periods[place]["true_rate"].to_numpy() for place in stream.scored]


def market_day(rows: int, day: int) -> pl.DataFrame:
    return pl.concat(impressions(rows, day=day, true_rates=True))


def excess_loss(scores: Scores, truth: Scores) -> float:
    """The expected log loss above the true rates'. It is free of the luck of the scored clicks."""
    if_clicked, if_not = np.subtract(losses(scores), losses(truth))
    return float(np.mean(truth * if_clicked + (1 - truth) * if_not))


def market(args: argparse.Namespace) -> str:
    days = [market_day(args.rows, day) for day in range(DAYS)]
    stream, truths = market_stream(args.keep / f"market-{args.rows}", days, FIRST_DAYS, args.every)
    runs = {"update": updated(stream)}
    if not args.alone:
        runs |= {"retrain on all history": retrained(stream)} | best_wabbits(stream, list(WABBIT_MODELS))
    lines = []
    for name, run in runs.items():
        ratios = np.array(
            [scores.sum() / truth.sum() for scores, truth in zip(run.scores, truths, strict=True)]
        )
        lines.append(
            [
                name,
                f"{log_loss(stream.outcomes(), run.joined()):.5f}",
                f"{excess_loss(run.joined(), np.concatenate(truths)):.5f}",
                f"{run.joined().sum() / np.concatenate(truths).sum():.3f}",
                f"{ratios.min():.2f} to {ratios.max():.2f}",
                figure(run.seconds),
            ]
        )
    header = [
        "method",
        "log loss",
        "above the true rates'",
        "predicted / true clicks",
        "by day",
        "CPU s, last day",
    ]
    return table(header, lines)


def hours(args: argparse.Namespace) -> str:
    """Users come and go too, each for about a day, so that the model's size is at stake."""
    size = args.rows // 24
    days = [market_day(24 * size, day) for day in range(math.ceil((FIRST_HOURS + HOURS + 1) / 24))]
    rows = pl.concat(days).head((FIRST_HOURS + HOURS + 1) * size)
    users = (np.arange(len(rows)) + np.random.default_rng(0).integers(24 * size, size=len(rows))) // 10
    stream, truths = market_stream(
        args.keep / "hours", list(rows.with_columns(user=users).iter_slices(size)), FIRST_HOURS
    )
    run = updated(stream)
    lines = []
    for start in range(1, HOURS, 40):
        scores, truth = (np.concatenate(each[start : start + 40]) for each in (run.scores, truths))
        figures = f"{excess_loss(scores, truth):.5f}", f"{scores.sum() / truth.sum():.3f}"
        lines.append([f"{start} to {start + 39}", *figures, f"{run.features[start + 39]:,}"])
    return table(["updates", "above the true rates'", "predicted / true clicks", "features"], lines)


def kuairand(args: argparse.Namespace) -> str:
    if args.kuairand is None:
        return "left out: give --kuairand, a folder with a CSV file for each day"
    files = sorted(args.kuairand.glob("*.csv"))
    folder = args.keep / "kuairand"
    folder.mkdir(parents=True, exist_ok=True)
    stream = Stream(folder, files, len(files) - KUAIRAND_SCORED_DAYS, "label", "time_ms", ["tags", "history"])
    runs = {"update": updated(stream)}
    if not args.alone:
        runs |= {"retrain on all history": retrained(stream)} | best_wabbits(stream, list(WABBIT_MODELS))
    outcomes = stream.outcomes()
    lines = [
        [
            name,
            f"{log_loss(outcomes, run.joined()):.4f}",
            f"{run.joined().mean() / outcomes.click_rate:.3f}",
            figure(run.seconds),
        ]
        for name, run in runs.items()
    ]
    return table(["method", "log loss", "predicted / actual clicks", "CPU s, last day"], lines)


def campaign(args: argparse.Namespace) -> str:
    """Some of a day's rows become a new campaign's, whose odds of a click are a multiple of theirs."""
    stream, _ = market_stream(args.keep / "campaign", [market_day(args.rows, day) for day in range(4)], 3)
    random = np.random.default_rng(0)
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        base, file = Path(scratch, "base"), Path(scratch, "campaign.csv")
        fwfm_export.train(stream.files[:3], base, time_column="time")
        pool = pl.concat(impressions(100_000, 1, 3, true_rates=True)).sample(fraction=1, shuffle=True, seed=0)
        for factor in (0.25, 0.5, 2, 4, 10):
            odds = factor * pl.col("true_rate") / (1 - pl.col("true_rate"))
            rows = pool.with_columns(true_rate=odds / (1 + odds), campaign=pl.lit("new"))
            rows = rows.with_columns(
                click=(pl.col("true_rate") > pl.Series(random.random(len(rows)))).cast(pl.Int8)
            )
            learnt = rows.filter(pl.col("click").cum_sum() <= CAMPAIGN_CLICKS)
            learnt.drop("true_rate").write_csv(file)
            fwfm_export.update(base, [stream.files[3], file], Path(scratch, str(factor)))
            unseen = rows[len(learnt) :]
            score = fwfm.load(Path(scratch, str(factor))).predict(unseen.drop("true_rate")).mean()
            rate = unseen["true_rate"].to_numpy().mean()
            lines.append([f"{factor:g}", f"{rate:.4f}", f"{score:.4f}", f"{score / rate - 1:+.1%}"])
    return table(["odds against other campaigns'", "true rate", "mean score", "off by"], lines)


def command_seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def speed(args: argparse.Namespace) -> str:
    """Whole commands: retraining on 50 days of 100,000 rows, and learning one more such day."""
    folder = args.keep / "speed"
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{day}.csv" for day in range(51)]
    for day, file in enumerate(files):
        if not file.exists():
            fwfm_export.simulate(100_000, file, day=day)
    text = folder / "50.vw"
    text.write_text(wabbit_text(Stream(folder, files, 50, "click", "time", ["segments"]), files[50]))
    runs = [timed_commands(files[:50], files[50], text) for _ in range(TIMED_REPEATS)]
    lines = []
    for name in runs[0]:
        seconds = sorted(run[name] for run in runs)
        lines.append(
            [name, figure(statistics.median(seconds)), f"{figure(seconds[0])} to {figure(seconds[-1])}"]
        )
    return table(["command", "median seconds", "range"], lines)


def timed_commands(history: Sequence[Path], day: Path, wabbit_day: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        base, model = Path(scratch, "base"), Path(scratch, "wabbit")
        seconds = {
            "fwfm train, 5,000,000 rows": command_seconds(
                "-m", "fwfm", "train", *history, "--time-column", "time", "--out", base
            ),
            "fwfm update, 100,000 rows": command_seconds(
                "-m", "fwfm", "update", base, day, "--out", Path(scratch, "new")
            ),
        }
        for name, options in WABBIT_MODELS.items():
            arguments = f"--quiet --data {wabbit_day} --loss_function logistic -b 22 {options} -f {model}"
            seconds[f"Vowpal Wabbit, {name}, 100,000 rows"] = command_seconds(
                "-m", "vowpalwabbit", *arguments.split()
            )
    return seconds


PARTS = {part.__name__: part for part in (market, hours, kuairand, campaign, speed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rows", type=int, default=20_000, help="of each simulated day")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="score only each Nth day")
    parser.add_argument("--kuairand", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="keeps logs and retrained scores between runs"
    )
    parser.add_argument("--alone", action="store_true", help="run only the updates, with no rival")
    args = parser.parse_args()
    logging.getLogger("fwfm_export").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        args.keep = args.keep or Path(scratch)
        for name in args.parts:
            print(f"{name}\n\n{PARTS[name](args)}\n", flush=True)
    print(machine())


if __name__ == "__main__":
    main()
