"""`fwfm serve`, `demo` and `inspect`."""

import argparse
import json
import os
import shlex
from dataclasses import fields
from pathlib import Path
from typing import Any

from fwfm.settings import Settings, read_settings

DEMO = Path(__file__).parent.parent / "demo"
DEMO_RANKING = {"context": {"site": "sport.example", "device": "phone"}, "top_k": 3}
ENVIRONMENT = (
    "Each option is also an environment variable: FWFM_PATH, FWFM_WORKERS and so on, lists with commas. "
    "FWFM_API_KEY makes callers send `Authorization: Bearer KEY`; "
    "FWFM_SSL_KEYFILE_PASSWORD unlocks the key file."
)


def register(commands: Any) -> None:
    for name, description, run in (
        ("demo", "serve a small model that was trained on generated data", run_demo),
        ("serve", "serve a bundle or a model folder over HTTP, following changes to it", run_serve),
    ):
        parser = commands.add_parser(name, help=description, description=description, epilog=ENVIRONMENT)
        parser.set_defaults(run=run)
        if name == "serve":
            parser.add_argument("path", nargs="?", metavar="PATH", help="a bundle, or a folder of bundles")
        for option in fields(Settings):
            if option.metadata:
                default = "" if option.default in (None, ()) else f" (default: {option.default})"
                parser.add_argument(
                    f"--{option.name.replace('_', '-')}",
                    action="append" if option.default == () else "store",
                    metavar=option.metadata["metavar"],
                    help=option.metadata["help"] + default,
                )

    description = "verify a bundle, and show its fields and training metrics"
    parser = commands.add_parser("inspect", help=description, description=description)
    parser.add_argument("bundle", metavar="BUNDLE")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run_inspect)


def run_serve(args: argparse.Namespace, on_ready: Any = None) -> None:
    settings = read_settings({name: value for name, value in vars(args).items() if name != "run"})
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start an idle thread per host core
    from fwfm.process.supervisor import serve

    serve(settings, on_ready)


def run_demo(args: argparse.Namespace) -> None:
    def show_request(url: str) -> None:
        from fwfm.bundle.files import read_manifest

        body = json.dumps(read_manifest(DEMO).example_request())
        print(f"The demo model was trained on generated data. Its API page is {url}/docs. Try:\n")
        print(f"curl {url}/predict -d {shlex.quote(body)}\n")
        print(f"curl {url}/rank -d {shlex.quote(json.dumps(DEMO_RANKING))}\n", flush=True)

    args.path = DEMO
    run_serve(args, show_request)


def run_inspect(args: argparse.Namespace) -> None:
    from fwfm.bundle.files import verify

    manifest = verify(args.bundle)
    if args.json:
        print(json.dumps(manifest.summary()))
        return
    facts: dict[str, object] = {
        "version": manifest.version,
        "model": manifest.model,
        "created": f"{manifest.created:%Y-%m-%d %H:%M:%S %Z}",
        "sampling rate": manifest.sampling_rate,
        "label": manifest.label,
        "left out": ", ".join(manifest.ignored),
    }
    if training := manifest.training:
        facts["training"] = (
            f"{training.rows:,} rows, {training.epochs} epochs, {training.parameters:,} parameters"
        )
        for name, metrics in (("validation", training.valid), ("test", training.test)):
            figures = metrics.model_dump(exclude_none=True) if metrics else {}
            facts[name] = ", ".join(
                f"{key.replace('_', ' ')} {round(value, 4):,}" for key, value in figures.items()
            )
    for name, fact in facts.items():
        if fact:
            print(f"{name:<15}{fact}")
    width = max(len(name) for name in ("field", *manifest.names))
    print(f"\n{'field':<{width}}  {'kind':<12} {'transform':<12} {'features':>10}")
    for field, size in zip(manifest.fields, manifest.sizes, strict=True):
        print(f"{field.name:<{width}}  {field.kind:<12} {field.transform:<12} {size - 1:>10,}")
