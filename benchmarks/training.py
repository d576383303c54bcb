"""Training speed against a textbook FwFM, and time and memory on long logs."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from benchmarks.report import figure, machine, table
from benchmarks.workloads import STANDARD, reference
from fwfm.metrics import log_loss
from fwfm_export.data.output import write_frames
from fwfm_export.dataset.dataset import Dataset, open_dataset
from fwfm_export.training.nulls import NullRows
from fwfm_export.training.options import Options
from fwfm_export.training.search import Search
from fwfm_export.training.threads import training_threads

CHUNK = 50_000


def impressions(rows: int) -> Iterator[pl.DataFrame]:
    """The standard shape's values, with clicks drawn from its model."""
    random, weights = np.random.default_rng(0), STANDARD.weights()
    for start in range(0, rows, CHUNK):
        ranks = STANDARD.draw(random, min(CHUNK, rows - start))
        truth = reference(weights, STANDARD.nulls + np.where(ranks < STANDARD.sizes, ranks + 1, 0))
        columns = {"click": pl.Series(random.random(len(ranks)) < truth).cast(pl.Int8)}
        for field, name in enumerate(STANDARD.names):
            distinct, places = np.unique(ranks[:, field], return_inverse=True)
            columns[name] = pl.Series(STANDARD.spell(field, distinct)).gather(places)
        yield pl.DataFrame(columns)


class Textbook(nn.Module):
    """FwFM-FiLV as tutorials write it: dense gradients, bmm, the upper triangle."""

    def __init__(self, features: int, fields: int, dim: int, base_rate: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(features, dim)
        self.linear = nn.Linear(fields * dim, 1, bias=False)
        self.pairs = nn.Linear(fields * (fields - 1) // 2, 1)
        self.first, self.second = torch.triu_indices(fields, fields, 1)
        nn.init.normal_(self.embedding.weight, std=0.01)
        nn.init.constant_(self.pairs.bias, np.log(base_rate / (1 - base_rate)))

    def forward(self, ids: Tensor) -> Tensor:
        v = self.embedding(ids)
        dots = torch.bmm(v, v.transpose(1, 2))[:, self.first, self.second]
        logits: Tensor = self.linear(v.flatten(1)) + self.pairs(dots)
        return logits.view(-1)


def train_textbook(dataset: Dataset, options: Options, rate: float) -> tuple[float, float]:
    """Rows per second, and the validation loss of the best epoch."""
    assert options.batch_size
    torch.manual_seed(0)
    rows, vocabulary, device = dataset.train, dataset.vocabulary, options.device
    model = Textbook(vocabulary.size, len(vocabulary.fields), 10, rows.outcomes.click_rate).to(device)
    adam, random = torch.optim.Adam(model.parameters(), rate), np.random.default_rng(0)
    seconds, losses = 0.0, []
    for _ in range(options.epochs):
        started = time.perf_counter()
        for batch in rows.batches(options.batch_size, random):
            logits = model(torch.from_numpy(batch.encoded.ids).to(device))
            loss = nn.functional.binary_cross_entropy_with_logits(
                logits, torch.tensor(batch.outcomes.clicks).to(logits)
            )
            adam.zero_grad()
            torch.autograd.backward(loss)
            adam.step()
        loss.item()  # waits for the device
        seconds += time.perf_counter() - started
        with torch.no_grad():
            scores = [
                model(torch.from_numpy(each.encoded.ids).to(device)) for each in dataset.valid.batches(1024)
            ]
        losses.append(log_loss(dataset.valid.outcomes, torch.cat(scores).sigmoid().cpu().numpy()))
    return options.epochs * len(rows) / seconds, min(losses)


def against_textbook(log: Path, args: argparse.Namespace) -> str:
    options = Options(min_count=1, epochs=args.epochs, batch_size=args.batch_size, device=args.device)
    with open_dataset(log, None, None, options, None) as dataset, training_threads(1):
        nulls = NullRows(dataset.vocabulary.offsets, dataset.train)
        Search(dataset, nulls, options.model_copy(update={"epochs": 1})).run()  # compiles the kernels
        ours = Search(dataset, nulls, options).run()
        loss = ours.valid_loss
        results = {"fwfm": (ours.rows_per_second, loss)}
        results |= {
            f"dense Adam, step {rate:g}": train_textbook(dataset, options, rate) for rate in args.adam
        }
    lines = [
        [name, figure(speed), f"{ours.rows_per_second / speed:.1f}×", f"{loss:.4f}"]
        for name, (speed, loss) in results.items()
    ]
    return table(["trainer", "rows/s", "fwfm's lead", "validation loss"], lines) + (
        f"\n\n{len(dataset.train):,} training rows, {dataset.vocabulary.size:,} features, "
        f"{args.epochs} epoch(s), batches of {args.batch_size}, one thread."
    )


def whole_command(log: Path, out: Path, rows: int, args: argparse.Namespace) -> list[str]:
    options = [str(log), "--out", str(out), "--epochs", str(args.epochs), "--device", args.device, "--json"]
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "fwfm", "train", *options], stdout=subprocess.PIPE) as child:
        assert child.stdout
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("fwfm train failed")
    seconds, cpu, result = time.perf_counter() - started, usage.ru_utime + usage.ru_stime, json.loads(printed)
    figures = seconds, cpu, 1e6 * cpu / rows, usage.ru_maxrss / 2**20
    return [f"{rows:,}", f"{result['parameters']:,}", *map(figure, figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["speed", "scale"], default="speed")
    parser.add_argument("--rows", type=int, nargs="+", help="default: 600,000; for scale, 1 and 10 million")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=1024, help="for speed")
    parser.add_argument("--adam", type=float, nargs="+", default=[0.001, 0.003], help="the textbook's steps")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--logs", type=Path, help="a folder that keeps the generated logs between runs")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        lines = []
        for rows in args.rows or ([600_000] if args.part == "speed" else [1_000_000, 10_000_000]):
            log = (args.logs or Path(scratch)) / f"{rows}.csv"
            if not log.exists():
                write_frames(impressions(rows), log)
            if args.part == "speed":
                print(against_textbook(log, args))
            else:
                lines.append(whole_command(log, Path(scratch) / str(rows), rows, args))
    if lines:
        print(table(["rows", "parameters", "seconds", "CPU seconds", "CPU µs a row", "peak GiB"], lines))
    print(machine())


if __name__ == "__main__":
    main()
