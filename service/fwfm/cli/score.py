"""The commands that run a model over DATA: `fwfm score`, `evaluate` and `report`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fwfm.cli.flags import DATA_HELP, OUT_FORMATS, add_data_options, add_json, add_names, data_options
from fwfm.errors import FwfmError

FIGURES = ("auc", "log_loss", "calibration", "normalized_entropy", "rows")
MOST_PRINTED_SEGMENTS = 100


def define_score(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="the model")
    parser.add_argument("data", nargs="+", metavar="DATA", help=DATA_HELP)
    add_names(parser, "--keep", "columns to carry through")
    parser.add_argument(
        "--out", default="-", metavar="FILE", help=f"{OUT_FORMATS} (default: standard output)"
    )
    add_data_options(parser, labelled=False)
    parser.set_defaults(run=_score)


def define_evaluate(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s BUNDLE DATA... [options]\n       %(prog)s --scores COLUMN DATA... [options]"
    parser.add_argument("bundle", metavar="BUNDLE", help="the model; left out with --scores")
    data = parser.add_argument("data", nargs="+", default=[], metavar="DATA", help=DATA_HELP)
    data.required = False  # with --scores, BUNDLE takes the first; nargs="*" would refuse a flag before DATA
    parser.add_argument("--scores", metavar="COLUMN", help="judge the predictions in this column of DATA")
    add_names(parser, "--by", "also measure each segment")
    add_json(parser)
    add_data_options(parser)
    parser.set_defaults(run=_evaluate)


def define_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="the model")
    parser.add_argument("data", nargs="+", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--out", metavar="FILE", help="the HTML page to write")
    add_names(parser, "--by", "show calibration for these columns' segments (default: the weightiest fields)")
    add_json(parser)
    add_data_options(parser)
    parser.set_defaults(run=_report)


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


def _report(args: argparse.Namespace) -> None:
    if args.out is None and not args.json:
        raise FwfmError("give --out report.html for the page, --json for its numbers, or both")
    from fwfm_export.analysis.report import report

    numbers = report(args.bundle, args.data, args.out, by=args.by, **data_options(args))
    print(json.dumps(numbers, allow_nan=False) if args.json else args.out)
