"""Vowpal Wabbit and LightGBM, from CSV files to a trained model. They answer as `fwfm train --json` does."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.cpus import usable_cpus
from fwfm.metrics import log_loss
from fwfm.outcomes import Outcomes

Scores = NDArray[np.float64]

VALID_SHARE = 0.1
WABBIT_PASSES = 10
MOST_TREES, PATIENCE = 2000, 30


def read(files: list[Path], label: str) -> pl.DataFrame:
    log = pl.concat(pl.read_csv(file, infer_schema=False) for file in files)
    return log.with_columns(pl.col(label).cast(pl.Float64))


def wabbit(train: pl.DataFrame, valid: pl.DataFrame, test: pl.DataFrame, args: argparse.Namespace) -> Scores:
    """Logistic regression on hashed features. It holds out rows of its own to stop on."""
    from vowpalwabbit import Workspace

    def feature(name: str) -> pl.Expr:
        value = pl.col(name)
        if name in args.numeric:  # in buckets by the logarithm, as is usual for Criteo's counts
            value = (value.cast(pl.Float64).clip(0).log1p() ** 2).floor().cast(pl.String)
        return f"{name}=" + value.fill_null("").str.replace_all(r"[ :|]", "_")

    def write(log: pl.DataFrame, file: Path) -> Path:
        words = [pl.col(args.label) * 2 - 1, pl.lit("|"), *map(feature, log.drop(args.label).columns)]
        log.select(pl.concat_str(words, separator=" ")).write_csv(
            file, include_header=False, quote_style="never"
        )
        return file

    def run(arguments: str) -> None:
        workspace = Workspace(f"--quiet --loss_function logistic --link logistic {arguments}")
        workspace.finish()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = write(train if args.valid else pl.concat([train, valid]), folder / "train")
        run(f"-d {rows} -b 22 --passes {WABBIT_PASSES} -c -f {folder}/model")
        run(f"-d {write(test, folder / 'test')} -t -i {folder}/model -p {folder}/scores")
        return np.loadtxt(folder / "scores")


def lightgbm(
    train: pl.DataFrame, valid: pl.DataFrame, test: pl.DataFrame, args: argparse.Namespace
) -> Scores:
    """Default options, with categories as such, stopped early."""
    import lightgbm

    names = train.drop(args.label).columns
    categories = [name for name in names if name not in args.numeric]
    columns = [
        pl.col(name).rank("dense") if name in categories else pl.col(name).cast(pl.Float64) for name in names
    ]
    values = pl.concat([train, valid, test]).select(columns).cast(pl.Float32).to_numpy()
    parts = np.split(values, np.cumsum([len(train), len(valid)]))
    places = [names.index(name) for name in categories]
    training = lightgbm.Dataset(parts[0], train[args.label].to_numpy(), categorical_feature=places)
    booster = lightgbm.train(
        {"objective": "binary", "verbosity": -1, "num_threads": usable_cpus()},
        training,
        MOST_TREES,
        valid_sets=[training.create_valid(parts[1], valid[args.label].to_numpy())],
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
    )
    return np.asarray(booster.predict(parts[2]))


PEERS = {"wabbit": wabbit, "lightgbm": lightgbm}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--valid", type=Path, action="append")
    parser.add_argument("--test", type=Path, action="append", required=True)
    parser.add_argument("--label", required=True)
    parser.add_argument("--numeric", type=lambda text: text.split(","), default=[])
    parser.add_argument("--ignore", type=lambda text: text.split(","), default=[])
    args = parser.parse_args()

    train = read(args.data, args.label).drop(args.ignore)
    test = read(args.test, args.label).drop(args.ignore)
    if args.valid:
        valid = read(args.valid, args.label).drop(args.ignore)
    else:
        held_out = pl.Series(np.random.default_rng(0).random(len(train)) < VALID_SHARE)
        valid = train.filter(held_out)
        train = train.filter(~held_out)
    scores = PEERS[args.peer](train, valid, test, args)
    print(json.dumps({"test": {"log_loss": log_loss(Outcomes.of(test[args.label]), scores)}}))


if __name__ == "__main__":
    main()
