"""What a model folder holds, and what each version is for."""

from pathlib import Path
from typing import Any

from fwfm.bundle.files import read_manifest
from fwfm.errors import BundleError
from fwfm.folder.commands import current_state
from fwfm.folder.state import STATE, list_versions


def status(folder: Path) -> dict[str, Any]:
    """A JSON-ready summary, with the newest version first."""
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
        "versions": [_describe(folder, name, roles.get(name, "unpublished")) for name in reversed(names)],
    }


def _describe(folder: Path, name: str, role: str) -> dict[str, Any]:
    try:
        manifest = read_manifest(folder / name)
    except BundleError as error:
        return {"name": name, "role": role, "error": str(error)}
    valid = manifest.training and manifest.training.valid
    return {
        "name": name,
        "role": role,
        "created": manifest.created.isoformat(timespec="seconds"),
        "model": manifest.model,
        "valid": valid.model_dump() if valid else None,
    }
