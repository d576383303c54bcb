"""`fwfm train`, `fwfm update` and `fwfm compare`."""

import argparse
import json
import os
from dataclasses import asdict
from typing import Any

from fwfm.bundle.manifest import Metrics
from fwfm.cli.flags import DATA_HELP, add_data_options, add_json, add_names, add_options
from fwfm.heap import lasting_objects
from fwfm_export.training.options import Options

OF_ONE_MODEL = ("model", "linear", "hash_size")  # `compare` sets these itself


def define_train(parser: argparse.ArgumentParser) -> None:
    _add_logs(parser)
    _add_out(parser)
    add_options(parser, Options, Options.model_fields)
    parser.set_defaults(run=_train)


def define_update(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FROM", help="a bundle, or a model folder's live version")
    parser.add_argument("data", nargs="+", metavar="DATA", help=DATA_HELP)
    _add_out(parser)
    parser.add_argument(
        "--skip-learnt",
        action="store_true",
        help="pass over files that FROM has learnt, and write nothing if no other is left",
    )
    add_json(parser)
    add_data_options(parser)
    add_options(parser, Options, ["workers"])
    parser.set_defaults(run=_update)


def define_compare(parser: argparse.ArgumentParser) -> None:
    _add_logs(parser)
    add_names(parser, "--models", "only these, such as lr,fwfm-filv")
    add_options(parser, Options, [name for name in Options.model_fields if name not in OF_ONE_MODEL])
    parser.set_defaults(run=_compare)


def _add_logs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help=DATA_HELP)
    add("--valid", action="append", metavar="FILE", help="rows for early stopping (default: a tenth of DATA)")
    add("--test", action="append", metavar="FILE", help="rows that are only measured")
    add("--like", metavar="BUNDLE", help="keep that model's fields, kinds and options")
    add_json(parser)


def _add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="BUNDLE", help="the directory to create")


def _keywords(args: argparse.Namespace) -> dict[str, Any]:
    """For the command's Python function. Call it before Polars is imported, which then sizes its pool."""
    if getattr(args, "workers", 0) > 0:
        os.environ.setdefault("POLARS_MAX_THREADS", str(args.workers))
    return {name: value for name, value in vars(args).items() if name not in ("run", "json")}


def _train(args: argparse.Namespace) -> None:
    keywords = _keywords(args)
    with lasting_objects():
        from fwfm_export.processes import launched_rank
        from fwfm_export.training.run import train

    trained = train(**keywords)
    if launched_rank() > 0:
        return
    parts = {"valid": trained.valid, "test": trained.test}
    if args.json:
        result: dict[str, Any] = {name: metrics and metrics.model_dump() for name, metrics in parts.items()}
        result |= {name: getattr(trained, name) for name in ("parameters", "epochs", "rows_per_second")}
        print(json.dumps(result))
    else:
        print(f"{trained.manifest.model}: {trained.parameters:,} parameters, {trained.epochs} epochs")
        for name, metrics in parts.items():
            if metrics:
                print(f"{name}: {_in_words(metrics)}")
    if trained.interrupted:
        raise KeyboardInterrupt


def _update(args: argparse.Namespace) -> None:
    keywords = _keywords(args)
    with lasting_objects():
        from fwfm_export.updating.run import update

    updated = update(**keywords)
    if updated is None:
        if args.json:
            print(json.dumps({"before": None, "rows": 0, "added": 0, "dropped": 0}))
        return
    assert updated.manifest.training and updated.manifest.training.update
    record = updated.manifest.training.update
    if args.json:
        print(json.dumps({"rows": updated.rows, **record.model_dump()}))
        return
    print(f"{updated.rows:,} rows; {updated.added:,} features added, {updated.dropped:,} dropped")
    print(f"before: {_in_words(updated.before)}")
    if record.trial:
        print(f"held out, old model: {_in_words(record.trial.old)}")
        print(f"held out, new model: {_in_words(record.trial.new)}")


def _in_words(metrics: Metrics) -> str:
    figures = {
        "AUC": metrics.auc,
        "log loss": metrics.log_loss,
        "normalised entropy": metrics.normalized_entropy,
        "calibration": metrics.calibration,
    }
    words = [f"{name} undefined" if x is None else f"{name} {x:.4f}" for name, x in figures.items()]
    return ", ".join([*words, f"{metrics.rows:,} rows"])


def _compare(args: argparse.Namespace) -> None:
    keywords = _keywords(args)
    from fwfm_export.analysis.compare import as_table, compare

    results = compare(**keywords)
    print(json.dumps([asdict(result) for result in results]) if args.json else as_table(results))
