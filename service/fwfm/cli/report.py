"""`fwfm report`."""

import argparse
import json
from typing import Any

from fwfm.cli.score import labelled_parser
from fwfm.errors import FwfmError


def register(commands: Any) -> None:
    parser = labelled_parser(commands, "report", "draw what a model has learnt and how well it fits a log")
    parser.add_argument("--out", metavar="FILE", help="the HTML page to write")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    if args.out is None and not args.json:
        raise FwfmError("give --out report.html for the page, --json for its numbers, or both")
    from fwfm_export.analysis.report import report

    numbers = report(
        args.bundle,
        args.data,
        args.out,
        label=args.label,
        sampled_at=args.sampled_at,
        null_token=args.null_token,
    )
    print(json.dumps(numbers, allow_nan=False) if args.json else args.out)
