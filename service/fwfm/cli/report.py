"""`fwfm report`."""

import argparse
import json
from typing import Any

from fwfm.cli.data import comma_separated, data_options
from fwfm.cli.score import scoring_parser
from fwfm.errors import FwfmError


def register(commands: Any) -> None:
    summary = "draw what a model has learnt and how well it fits a log"
    parser = scoring_parser(commands, "report", summary, labelled=True)
    parser.add_argument(
        "--by",
        type=comma_separated,
        action="extend",
        default=[],
        metavar="A,B",
        help="show calibration for these columns' segments (default: the most important fields, in turn)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--out", metavar="FILE", help="the HTML page to write")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    if args.out is None and not args.json:
        raise FwfmError("give --out report.html for the page, --json for its numbers, or both")
    from fwfm_export.analysis.report import report

    numbers = report(args.bundle, args.data, args.out, by=args.by, **data_options(args))
    print(json.dumps(numbers, allow_nan=False) if args.json else args.out)
