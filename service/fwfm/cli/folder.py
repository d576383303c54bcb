"""`fwfm publish`, `promote`, `rollback` and `status`."""

import argparse
import json
from pathlib import Path
from typing import Any

from fwfm.cli.catalogue import print_catalogue
from fwfm.cli.flags import add_data_options, add_json, data_options

FIGURES = ("auc", "log_loss", "normalized_entropy")


def _add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="the model folder that servers watch")


def define_publish(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE", help="the model to publish")
    _add_folder(parser)
    add_data_options(parser)
    option = parser.add_argument
    option("--canary", type=float, metavar="PERCENT", help="send it only this share of the requests")
    option(
        "--check",
        type=Path,
        nargs="+",
        metavar="DATA",
        help="refuse it if it is clearly worse than the live version on these labelled rows, new to both",
    )
    option(
        "--keep",
        type=int,
        metavar="N",
        help="delete all but the newest N versions, sparing those in use and the one before",
    )
    option("--release-hold", action="store_true", help="publish after a rollback; every other guard stands")
    option("--force", action="store_true", help="override every guard, naming each; --check still holds")
    parser.set_defaults(run=_publish)


def define_promote(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser)
    parser.set_defaults(run=_promote)


def define_rollback(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser)
    option = parser.add_argument
    option("--to", metavar="VERSION", help="go to this version")
    option("--force", action="store_true", help="even if it needs a field that the live version lacks")
    parser.set_defaults(run=_rollback)


def define_status(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser)
    add_json(parser)
    parser.set_defaults(run=_status)


def _publish(args: argparse.Namespace) -> None:
    from fwfm.folder.commands import publish

    check = None
    if args.check:
        from fwfm_export.checking import QualityCheck

        check = QualityCheck(args.check, **data_options(args))
    state = publish(
        args.bundle,
        args.folder,
        canary=args.canary,
        check=check,
        keep=args.keep,
        release_hold=args.release_hold,
        force=args.force,
    )
    _print_serving(state.live, state.canary, state.canary_percent, state.held)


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
    live: dict[str, Any] = next((version for version in found["versions"] if version["role"] == "live"), {})
    rows = [("VERSION", "ROLE", "CREATED, AND QUALITY ON THE LIVE VERSION'S VALIDATION ROWS")]
    rows += [(version["name"], version["role"], _details(version, live)) for version in found["versions"]]
    width = max(len(name) for name, _, _ in rows)
    print("", *(f"{name:{width}}  {role:11}  {details}" for name, role, details in rows), sep="\n")
    if found["catalogue"]:
        print()
        print_catalogue(found["catalogue"])


def _details(version: dict[str, Any], live: dict[str, Any]) -> str:
    """Figures from different rows differ more by luck than by merit, so they never stand side by side."""
    if "error" in version:
        return str(version["error"])
    parts = [version["created"]]
    valid = version["valid"]
    shares_rows = version["valid_id"] is not None and version["valid_id"] == live.get("valid_id")
    if valid and (version is live or shares_rows):
        parts += [f"{key} {valid[key]:.4f}" for key in FIGURES if valid[key] is not None]
    elif valid and not version["update"]:
        parts.append("not comparable")
    if version["update"]:
        parts.append(_against_parent(version["update"]))
    if version["rolled_back"]:
        parts.append("rolled back")
    return "  ".join(parts)


def _against_parent(update: dict[str, Any]) -> str:
    start = f"update {update['number']}"
    trial = update["trial"]
    if update["wild"]:
        return f"{start}: its rows were too wild to learn"
    if trial is None:
        return f"{start}: too few clicks to measure"
    change = trial["new"]["log_loss"] / trial["old"]["log_loss"] - 1
    return f"{start}: log loss {change:+.1%} against its parent"


def _print_serving(live: str | None, canary: str | None, percent: float, held: bool) -> None:
    print(f"live: {live or 'none'}")
    if canary:
        print(f"canary: {canary}, for {percent:g}% of requests")
    if held:
        print("held by a rollback: the next publish needs --release-hold")
