"""The `fwfm` command. Its modules import their work lazily, so that `--help` is quick."""

import argparse
import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from fwfm.errors import FwfmError

TRAIN_EXTRA = {"jinja2", "onnx", "polars", "scipy", "threadpoolctl", "torch", "tqdm", "xopen", "yaml"}
WITH_VERBOSE = ("train", "update", "compare", "score", "evaluate", "report")

# Each command's module has a function `define_COMMAND`, which gives it its arguments and what to run.
COMMANDS = {
    "demo": ("serve", "serve a small model that was trained on generated data"),
    "serve": ("serve", "serve a bundle or a model folder over HTTP, following changes to it"),
    "train": ("train", "train a model on a click log and write its bundle"),
    "update": ("train", "go on training a model on new rows alone, and write the new bundle"),
    "compare": ("train", "train every model on one split and compare them"),
    "import": ("importing", "make a bundle of a model trained elsewhere"),
    "inspect": ("inspect", "verify a bundle, and show its fields and training metrics"),
    "score": ("score", "write a click probability for each row of a file"),
    "evaluate": ("score", "measure a model, or logged predictions, on rows with known clicks"),
    "report": ("score", "draw what a model has learnt and how well it fits a log"),
    "simulate": ("simulate", "write a generated click log, for trying things"),
    "publish": ("folder", "copy a bundle into a model folder, and serve it"),
    "promote": ("folder", "make the canary live"),
    "rollback": ("folder", "end the canary, or else step back one version"),
    "status": ("folder", "list a model folder's versions, and which serve"),
    "catalogue": ("catalogue", "replace the ads that a model folder's servers hold"),
}


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Only the command that is named is defined, so none waits for another's imports."""
    parser = argparse.ArgumentParser(
        prog="fwfm", description="Train click models and serve their predictions."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in WITH_VERBOSE:
            command.add_argument("-v", "--verbose", action="store_true", help="log every detail")
        if name in argv[:1]:
            getattr(import_module(f"fwfm.cli.{module}"), f"define_{name}")(command)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_arguments(sys.argv[1:] if argv is None else argv)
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
    succeeded = False

    @atexit.register  # before any library does, so that it runs after their own cleaning up
    def skip_teardown() -> None:
        """Taking torch and numba apart, object by object, would add 0.2 to 0.4 s to a command."""
        if succeeded:
            logging.shutdown()
            os._exit(0)

    gc.set_threshold(20_000)  # the default makes importing the libraries a tenth slower
    main()
    succeeded = True
