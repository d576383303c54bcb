"""`fwfm inspect`."""

import argparse
import json

from fwfm.bundle.files import verify
from fwfm.cli.flags import add_json


def define_inspect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE")
    add_json(parser)
    parser.set_defaults(run=_inspect)


def _inspect(args: argparse.Namespace) -> None:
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
    training = manifest.training
    if training:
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
