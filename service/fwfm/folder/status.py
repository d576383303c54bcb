"""What a model folder holds, and what each version is for."""

import os
from pathlib import Path
from typing import Any

from fwfm.bundle.files import read_manifest
from fwfm.catalogue.stored import CATALOGUE
from fwfm.errors import BundleError
from fwfm.folder.commands import current_state
from fwfm.folder.state import STATE, State, list_versions


def status(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """A JSON-ready summary, with the newest version first."""
    folder = Path(folder)
    state = current_state(folder)
    previous = state.history[-2] if len(state.history) > 1 else None
    roles: dict[str | None, str] = {
        **{name: "earlier" if name in state.history else "retired" for name in state.versions},
        previous: "previous",
        state.canary: "canary",
        state.live: "live",
    }
    in_use = [name for name in (state.live, state.canary) if name]
    names = dict.fromkeys([*state.versions, *in_use, *list_versions(folder)])
    return {
        "live": state.live,
        "previous": previous,
        "canary": state.canary,
        "canary_percent": state.canary_percent,
        "held": state.held,
        "decided_by": "state" if (folder / STATE).exists() else "name",
        "catalogue": _catalogue(folder),
        "versions": [
            {"name": name, "role": roles.get(name, "unpublished"), **_describe(folder / name, state)}
            for name in reversed(names)
        ],
    }


def _catalogue(folder: Path) -> dict[str, Any] | None:
    if not (folder / CATALOGUE).exists():
        return None
    from fwfm.folder.catalogue import catalogue_status  # here, since it loads numba

    return catalogue_status(folder)


def _describe(bundle: Path, state: State) -> dict[str, Any]:
    try:
        manifest = read_manifest(bundle)
    except BundleError as error:
        return {"error": str(error)}
    records = dict.fromkeys(["valid", "valid_id", "update"])
    if manifest.training:
        records = manifest.training.model_dump(include=set(records))
    return {
        "created": manifest.created.isoformat(timespec="seconds"),
        "model": manifest.model,
        "rolled_back": manifest.version in state.rolled_back,
        **records,
    }
