"""`fwfm train`, `fwfm update` and `fwfm compare`."""

import argparse
import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fwfm.cli.data import DATA_HELP, add_data_options, comma_separated, data_options
from fwfm.errors import FwfmError

if TYPE_CHECKING:
    from fwfm.bundle.manifest import Metrics

WORKERS_HELP = "threads to use (default: the CPUs that this process may use)"


def register(commands: Any) -> None:
    train, model = _parser(commands, "train", "train a model on a click log and write its bundle")
    train.add_argument("--out", required=True, metavar="BUNDLE", help="the directory to create")
    model.add_argument("--model", choices=["lr", "poly2", "fm", "ffm", "fwfm"], help="default: fwfm")
    model.add_argument(
        "--linear", choices=["lw", "felv", "filv", "ones"], help="FwFM's linear term (default: filv)"
    )
    model.add_argument("--hash-size", type=int, metavar="N", help="slots for Poly2's pairs or FFM's features")
    train.set_defaults(run=_train)

    summary = "go on training a model on new rows alone, and write the new bundle"
    update = commands.add_parser("update", help=summary, description=summary)
    update.add_argument("source", metavar="FROM", help="a bundle, or a model folder's live version")
    update.add_argument("data", nargs="+", metavar="DATA", help=DATA_HELP)
    update.add_argument("--out", required=True, metavar="BUNDLE", help="the directory to create")
    update.add_argument(
        "--skip-learnt",
        action="store_true",
        help="pass over files that FROM has learnt, and write nothing if no other is left",
    )
    update.add_argument("--json", action="store_true", help="print the result as JSON")
    update.add_argument("--workers", type=int, metavar="N", help=WORKERS_HELP)
    add_data_options(update)
    update.set_defaults(run=_update)

    compare, model = _parser(commands, "compare", "train every model on one split and compare them")
    model.add_argument(
        "--models",
        type=comma_separated,
        action="extend",
        metavar="A,B",
        help="only these, such as lr,fwfm-filv",
    )
    compare.set_defaults(run=_compare)


def _parser(commands: Any, name: str, summary: str) -> tuple[argparse.ArgumentParser, Any]:
    # Options that are not given stay absent, so that --like can supply them.
    parser = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
    parser.add_argument("data", nargs="+", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--like", metavar="BUNDLE", help="keep that model's fields, kinds and options")
    parser.add_argument("--json", action="store_true", default=False, help="print the result as JSON")

    add = parser.add_argument_group("rows").add_argument
    add("--valid", action="append", metavar="FILE", help="rows for early stopping (default: a tenth of DATA)")
    add("--test", action="append", metavar="FILE", help="rows that are only measured")
    add("--time-column", metavar="COLUMN", help="recent rows validate, count for more and set the level")
    add("--downsample", type=float, metavar="RATE", help="keep this share of the non-clicks in training")

    add_data_options(parser)
    add = parser.add_argument_group("columns").add_argument
    for option, meaning in {
        "--ignore": "columns to leave out",
        "--numeric": "columns to bucket (default: those that hold fractions)",
        "--categorical": "columns to keep as categories, whatever they look like",
        "--linear-only": "fields with no pair terms, such as position",
    }.items():
        add(option, type=comma_separated, action="extend", metavar="A,B", help=meaning)
    add(
        "--min-count",
        type=int,
        metavar="N",
        help="rarer features become NULL (default: 2, more for large logs)",
    )

    model = parser.add_argument_group("model")
    model.add_argument(
        "--dim",
        type=int,
        metavar="K",
        help="size of the embeddings (default: 10, or 32 where that is clearly better)",
    )
    model.add_argument(
        "--group",
        dest="groups",
        type=_group,
        action="extend",
        nargs="+",
        metavar="NAME=A,B",
        help="a group of fields; FwFM learns a weight for each pair of groups",
    )

    add = parser.add_argument_group("optimiser").add_argument
    add("--epochs", type=int, metavar="N", help="at most so many; it stops early (default: 100)")
    add("--learning-rate", "--lr", type=float, metavar="X", help="Adagrad's step size (default: 0.2)")
    add(
        "--l2",
        type=float,
        metavar="X",
        help="the penalty, against the loss summed over all rows (default: 15, tuned on small logs)",
    )
    add("--batch-size", type=int, metavar="N", help="default: up to 2048, by the size of the log")
    add("--seed", type=int, metavar="N", help="the same seed gives the same model (default: 0)")
    add("--device", choices=["cpu", "cuda"], help="default: cpu")
    add("--workers", type=int, metavar="N", help=WORKERS_HELP)
    return parser, model


def _group(text: str) -> tuple[str, list[str]]:
    name, _, members = text.partition("=")
    if not name or not comma_separated(members):
        raise argparse.ArgumentTypeError(f"write a group as NAME=A,B, not {text!r}")
    return name, comma_separated(members)


def _options(args: argparse.Namespace) -> dict[str, Any]:
    options = {name: value for name, value in vars(args).items() if name not in ("run", "json")}
    if "groups" in options:
        options["groups"] = dict(args.groups)
        if len(options["groups"]) < len(args.groups):
            raise FwfmError("two groups have the same name; give each --group its own")
    return options


def _train(args: argparse.Namespace) -> None:
    from fwfm_export.processes import launched_rank
    from fwfm_export.training.run import train

    trained = train(**_options(args))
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
    from fwfm_export.updating.run import update

    updated = update(
        args.source,
        args.data,
        args.out,
        skip_learnt=args.skip_learnt,
        workers=args.workers,
        **data_options(args),
    )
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


def _in_words(metrics: "Metrics") -> str:
    figures = {
        "AUC": metrics.auc,
        "log loss": metrics.log_loss,
        "normalised entropy": metrics.normalized_entropy,
        "calibration": metrics.calibration,
    }
    words = [f"{name} undefined" if x is None else f"{name} {x:.4f}" for name, x in figures.items()]
    return ", ".join([*words, f"{metrics.rows:,} rows"])


def _compare(args: argparse.Namespace) -> None:
    from fwfm_export.analysis.compare import as_table, compare

    results = compare(**_options(args))
    print(json.dumps([asdict(result) for result in results]) if args.json else as_table(results))
