"""`fwfm catalogue`."""

import argparse
from pathlib import Path
from typing import Any

from fwfm.cli.flags import DATA_HELP, add_data_options, data_options


def define_catalogue(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "DATA has one row for each ad, with the fields that belong to the ad. Other columns are kept for "
        "filters. A running server follows it."
    )
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    parser.add_argument("--key", metavar="COLUMN", required=True, help="the ids by which requests name ads")
    parser.add_argument("--bid", metavar="COLUMN", help="each ad's bid, which then decides the order")
    add_data_options(parser, labelled=False)
    parser.set_defaults(run=_publish)


def _publish(args: argparse.Namespace) -> None:
    from fwfm_export.catalogue import publish_catalogue

    print_catalogue(
        publish_catalogue(args.folder, args.data, key=args.key, bid=args.bid, **data_options(args))
    )


def print_catalogue(status: dict[str, Any]) -> None:
    """`status` is that of `fwfm.folder.catalogue`."""
    if "ads" in status:
        bids = f", bids in {status['bid']!r}" if status["bid"] else ""
        print(
            f"catalogue: {status['ads']:,} ads by {status['key']!r}{bids}; {_age(status['age_seconds'])} old"
        )
    if "error" in status:
        print(f"catalogue: {status['error']}")
    shares = status.get("null_ratio", {})
    width = max(map(len, shares), default=0)
    for field, share in shares.items():
        print(f"  {field:{width}}  {share:6.1%} NULL  {status['missing_ratio'][field]:6.1%} missing")


def _age(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"
