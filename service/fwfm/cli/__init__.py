"""The `fwfm` command. Its modules import their work lazily, so that `--help` is quick."""

import argparse
import gc
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from fwfm.errors import FwfmError

TRAIN_EXTRA = {"jinja2", "onnx", "polars", "scipy", "threadpoolctl", "torch", "tqdm", "xopen", "yaml"}
WITH_VERBOSE = ("train", "update", "compare", "score", "evaluate", "report")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fwfm", description="Train click models and serve their predictions."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in ("serve", "train", "importing", "score", "report", "folder", "catalogue"):
        import_module(f"fwfm.cli.{name}").register(commands)
    for name in WITH_VERBOSE:
        commands.choices[name].add_argument("-v", "--verbose", action="store_true", help="log every detail")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    verbose = vars(args).pop("verbose", False)
    logging.basicConfig(format="%(message)s")
    for package in ("fwfm", "fwfm_export"):
        logging.getLogger(package).setLevel(logging.DEBUG if verbose else logging.INFO)
    try:
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; Python's own last flush must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (FwfmError, OSError) as error:
        sys.exit(f"fwfm: {error}")
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package not in TRAIN_EXTRA:
            raise
        sys.exit(f'fwfm: this command needs {package}; install the train extra: pip install ".[train]"')
    except KeyboardInterrupt:
        sys.exit(130)


def run() -> None:
    """The process's entry point."""
    gc.set_threshold(20_000)  # the default makes importing the libraries a tenth slower
    main()
    gc.freeze()  # collecting numba's objects one by one would add 0.2 s to the exit
