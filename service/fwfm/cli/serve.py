"""`fwfm serve` and `fwfm demo`."""

import argparse
import json
import os
import shlex
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from fwfm.settings import Settings, read_settings

DEMO = Path(__file__).parent.parent / "demo"
DEMO_RANKING = {"context": {"site": "sport.example", "device": "phone"}, "top_k": 3}
ENVIRONMENT = (
    "Each option is also an environment variable: FWFM_PATH, FWFM_WORKERS and so on, lists with commas. "
    "FWFM_API_KEY makes callers send `Authorization: Bearer KEY`; "
    "FWFM_SSL_KEYFILE_PASSWORD unlocks the key file."
)


def define_serve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="PATH", help="a bundle, or a folder of bundles")
    _add_settings(parser)
    parser.set_defaults(run=_serve)


def define_demo(parser: argparse.ArgumentParser) -> None:
    _add_settings(parser)
    parser.set_defaults(run=_demo)


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.epilog = ENVIRONMENT
    for option in fields(Settings):
        if option.metadata:
            default = "" if option.default in (None, ()) else f" (default: {option.default})"
            parser.add_argument(
                f"--{option.name.replace('_', '-')}",
                action="append" if option.default == () else "store",
                metavar=option.metadata["metavar"],
                help=option.metadata["help"] + default,
            )


def _serve(args: argparse.Namespace, on_ready: Callable[[str], None] | None = None) -> None:
    settings = read_settings({name: value for name, value in vars(args).items() if name != "run"})
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start an idle thread per host core
    from fwfm.process.supervisor import serve

    serve(settings, on_ready)


def _demo(args: argparse.Namespace) -> None:
    def show_request(url: str) -> None:
        from fwfm.bundle.files import read_manifest

        body = json.dumps(read_manifest(DEMO).example_request())
        print(f"The demo model was trained on generated data. Its API page is {url}/docs. Try:\n")
        print(f"curl {url}/predict -d {shlex.quote(body)}\n")
        print(f"curl {url}/rank -d {shlex.quote(json.dumps(DEMO_RANKING))}\n", flush=True)

    args.path = DEMO
    _serve(args, show_request)
