"""`fwfm simulate`."""

import argparse

from fwfm.cli.flags import OUT_FORMATS


def define_simulate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, required=True, metavar="N", help="how many impressions")
    parser.add_argument("--out", required=True, metavar="FILE", help=OUT_FORMATS)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="draws other rows of the same world")
    parser.add_argument("--day", type=int, metavar="N", help="that day, from 0, of a market that changes")
    parser.set_defaults(run=_simulate)


def _simulate(args: argparse.Namespace) -> None:
    from fwfm_export.simulation import simulate

    simulate(args.rows, args.out, seed=args.seed, day=args.day)
