"""`fwfm publish`, `promote`, `rollback` and `status`."""

import argparse
import json
import logging
from functools import partial
from pathlib import Path
from typing import Any

from fwfm.cli.data import add_data_options, data_options

log = logging.getLogger(__name__)


def register(commands: Any) -> None:
    def add(name: str, summary: str, run: Any) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(run=run)
        if run is _publish:
            parser.add_argument("bundle", type=Path, metavar="BUNDLE", help="the model to publish")
        parser.add_argument("folder", type=Path, metavar="FOLDER", help="the model folder that servers watch")
        return parser

    publish = add("publish", "copy a bundle into a model folder, and serve it", _publish)
    add_data_options(publish)
    option = publish.add_argument
    option("--canary", type=float, metavar="PERCENT", help="send it only this share of the requests")
    option(
        "--check",
        type=Path,
        nargs="+",
        metavar="DATA",
        help="refuse it if it is clearly worse than the live version on these labelled rows",
    )
    option(
        "--keep",
        type=int,
        metavar="N",
        help="delete all but the newest N versions, sparing those in use and the one before",
    )
    option(
        "--force", action="store_true", help="despite a rollback's hold or a new field; --check still holds"
    )

    add("promote", "make the canary live", _promote)

    option = add("rollback", "end the canary, or else step back one version", _rollback).add_argument
    option("--to", metavar="VERSION", help="go to this version")
    option("--force", action="store_true", help="even if it needs a field that the live version lacks")

    option = add("status", "list a model folder's versions, and which serve", _status).add_argument
    option("--json", action="store_true", help="print one JSON object")


def _publish(args: argparse.Namespace) -> None:
    from fwfm.folder.commands import publish

    check = partial(_check, args.check, data_options(args)) if args.check else None
    state = publish(
        args.bundle, args.folder, canary=args.canary, check=check, keep=args.keep, force=args.force
    )
    _print_serving(state.live, state.canary, state.canary_percent, state.held)


def _check(data: list[Path], options: dict[str, Any], bundle: Path, live: Path | None) -> None:
    from fwfm.folder.quality import refuse_worse
    from fwfm_export.evaluation import labelled_scores

    outcomes, scores = labelled_scores(bundle, data, **options)
    if live is None:
        log.info("no version is live, so there is none to compare with")
    else:
        refuse_worse(outcomes, scores, labelled_scores(live, data, **options)[1])


def _promote(args: argparse.Namespace) -> None:
    from fwfm.folder.commands import promote

    state = promote(args.folder)
    _print_serving(state.live, state.canary, state.canary_percent, state.held)


def _rollback(args: argparse.Namespace) -> None:
    from fwfm.folder.commands import rollback

    state = rollback(args.folder, to=args.to, force=args.force)
    _print_serving(state.live, state.canary, state.canary_percent, state.held)


def _status(args: argparse.Namespace) -> None:
    from fwfm.folder.status import status

    found = status(args.folder)
    if args.json:
        print(json.dumps(found, indent=2))
        return
    _print_serving(found["live"], found["canary"], found["canary_percent"], found["held"])
    if found["decided_by"] == "name":
        print("nothing was published here, so the greatest name that is whole serves")
    rows = [("VERSION", "ROLE", "CREATED, AND QUALITY ON VALIDATION DATA")]
    rows += [(version["name"], version["role"], _details(version)) for version in found["versions"]]
    width = max(len(name) for name, _, _ in rows)
    print("", *(f"{name:{width}}  {role:11}  {details}" for name, role, details in rows), sep="\n")


def _details(version: dict[str, Any]) -> str:
    figures = version.get("valid") or {}
    shown = [f"{key} {figures[key]:.4f}" for key in ("auc", "log_loss") if figures.get(key) is not None]
    return "  ".join([version.get("error") or version["created"], *shown])


def _print_serving(live: str | None, canary: str | None, percent: float, held: bool) -> None:
    print(f"live: {live or 'none'}")
    if canary:
        print(f"canary: {canary}, for {percent:g}% of requests")
    if held:
        print("held by a rollback: the next publish needs --force")
