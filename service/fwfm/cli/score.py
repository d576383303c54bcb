"""`fwfm score`, `fwfm evaluate` and `fwfm simulate`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fwfm.cli.data import DATA_HELP, add_data_options, comma_separated, data_options
from fwfm.errors import FwfmError

OUT_FORMATS = ".csv, .tsv, .csv.gz or .parquet"
FIGURES = ("auc", "log_loss", "calibration", "normalized_entropy", "rows")
MOST_PRINTED_SEGMENTS = 100


def register(commands: Any) -> None:
    score = scoring_parser(
        commands, "score", "write a click probability for each row of a file", labelled=False
    )
    score.add_argument(
        "--keep",
        type=comma_separated,
        action="extend",
        default=[],
        metavar="A,B",
        help="columns to carry through",
    )
    score.add_argument("--out", default="-", metavar="FILE", help=f"{OUT_FORMATS} (default: standard output)")
    score.set_defaults(run=_score)

    summary = "measure a model, or logged predictions, on rows with known clicks"
    usage = "%(prog)s BUNDLE DATA... [options]\n       %(prog)s --scores COLUMN DATA... [options]"
    evaluate = commands.add_parser("evaluate", help=summary, description=summary, usage=usage)
    evaluate.add_argument("bundle", metavar="BUNDLE", help="the model; left out with --scores")
    data = evaluate.add_argument("data", nargs="+", default=[], metavar="DATA", help=DATA_HELP)
    data.required = False  # with --scores, BUNDLE takes the first; nargs="*" would refuse a flag before DATA
    evaluate.add_argument("--scores", metavar="COLUMN", help="judge the predictions in this column of DATA")
    evaluate.add_argument(
        "--by",
        type=comma_separated,
        action="extend",
        default=[],
        metavar="A,B",
        help="also measure each segment",
    )
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    add_data_options(evaluate)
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


def scoring_parser(commands: Any, name: str, summary: str, *, labelled: bool) -> argparse.ArgumentParser:
    """For a command that runs a model over DATA."""
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("bundle", metavar="BUNDLE", help="the model")
    parser.add_argument("data", nargs="+", metavar="DATA", help=DATA_HELP)
    add_data_options(parser, labelled=labelled)
    return parser


def _score(args: argparse.Namespace) -> None:
    from fwfm_export.scoring import score

    score(args.bundle, args.data, out=args.out, keep=args.keep, **data_options(args))


def _evaluate(args: argparse.Namespace) -> None:
    from fwfm_export.evaluation import evaluate

    bundle = args.bundle
    data = args.data
    if args.scores is not None:
        if Path(bundle, "manifest.json").exists():
            raise FwfmError(f"--scores judges logged predictions; leave out the bundle {bundle}")
        data = [bundle, *data]
        bundle = None
    result = evaluate(bundle, data, by=args.by, scores=args.scores, **data_options(args))
    if args.json:
        print(result.model_dump_json())
        return
    for name in FIGURES:
        figure = getattr(result, name)
        print(f"{name:<19} {'undefined: needs clicks and non-clicks' if figure is None else _shown(figure)}")
    if result.segments:
        _print_segments(result.segments)


def _print_segments(segments: Sequence[Any]) -> None:
    table = [[*segments[0].by, *FIGURES]]
    for segment in segments[:MOST_PRINTED_SEGMENTS]:
        values = ["(missing)" if value is None else value for value in segment.by.values()]
        table.append([*map(_printable, values), *(_shown(getattr(segment, name)) for name in FIGURES)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print()
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    if len(segments) > MOST_PRINTED_SEGMENTS:
        print(f"and {len(segments) - MOST_PRINTED_SEGMENTS:,} smaller segments, which --json lists")


def _printable(value: str) -> str:
    """A log's text must not steer the terminal."""
    return value if value.isprintable() else repr(value)


def _shown(figure: float | None) -> str:
    if figure is None:
        return "-"
    return f"{figure:.5f}" if isinstance(figure, float) else str(figure)


def _simulate(args: argparse.Namespace) -> None:
    from fwfm_export.simulation import simulate

    simulate(args.rows, args.out, seed=args.seed, day=args.day)
