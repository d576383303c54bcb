"""`fwfm score`, `fwfm evaluate` and `fwfm simulate`."""

import argparse
from typing import Any

OUT_FORMATS = ".csv, .tsv, .csv.gz or .parquet"


def register(commands: Any) -> None:
    score = _scoring_parser(commands, "score", "write a click probability for each row of a file")
    score.add_argument("--keep", action="append", default=[], metavar="A,B", help="columns to carry through")
    score.add_argument("--out", default="-", metavar="FILE", help=f"{OUT_FORMATS} (default: standard output)")
    score.set_defaults(run=_score)

    evaluate = labelled_parser(commands, "evaluate", "measure a model on rows with known clicks")
    evaluate.set_defaults(run=_evaluate)

    summary = "write a generated click log, for trying things"
    simulate = commands.add_parser("simulate", help=summary, description=summary)
    simulate.add_argument("--rows", type=int, required=True, metavar="N", help="how many impressions")
    simulate.add_argument("--out", required=True, metavar="FILE", help=OUT_FORMATS)
    simulate.add_argument(
        "--seed", type=int, default=0, metavar="N", help="draws other rows of the same world"
    )
    simulate.add_argument("--day", type=int, metavar="N", help="that day, from 0, of a market that changes")
    simulate.set_defaults(run=_simulate)


def _scoring_parser(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("bundle", metavar="BUNDLE", help="the model")
    parser.add_argument(
        "data", nargs="+", metavar="DATA", help="CSV, TSV, Parquet, JSON Lines or libffm files, folders, or -"
    )
    parser.add_argument(
        "--null-token", metavar="TEXT", help="a cell that means missing (default: as in training)"
    )
    return parser


def labelled_parser(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    """For a command that holds a model against known clicks."""
    parser = _scoring_parser(commands, name, summary)
    parser.add_argument("--label", metavar="COLUMN", help="the clicks (default: the model's label)")
    parser.add_argument(
        "--sampled-at",
        type=float,
        default=1.0,
        metavar="RATE",
        help="DATA holds only this share of its non-clicks",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _score(args: argparse.Namespace) -> None:
    from fwfm_export.scoring import score

    keep = [name.strip() for names in args.keep for name in names.split(",") if name.strip()]
    score(args.bundle, args.data, out=args.out, keep=keep, null_token=args.null_token)


def _evaluate(args: argparse.Namespace) -> None:
    from fwfm_export.scoring import evaluate

    metrics = evaluate(
        args.bundle, args.data, label=args.label, sampled_at=args.sampled_at, null_token=args.null_token
    )
    if args.json:
        print(metrics.model_dump_json())
        return
    for name, value in metrics.model_dump().items():
        shown = f"{value:.5f}" if isinstance(value, float) else value
        print(f"{name:<12} {'undefined: needs clicks and non-clicks' if shown is None else shown}")


def _simulate(args: argparse.Namespace) -> None:
    from fwfm_export.simulation import simulate

    simulate(args.rows, args.out, seed=args.seed, day=args.day)
