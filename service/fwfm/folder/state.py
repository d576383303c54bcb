"""Reading a model folder. Nothing here writes or locks, so a read-only mount will do."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from fwfm.bundle.files import MANIFEST, read_manifest
from fwfm.bundle.manifest import Manifest
from fwfm.errors import BundleError, FwfmError

STATE = "state.json"


def is_version_name(name: str) -> bool:
    """Hidden names are for staging, and `lost+found` comes with a fresh volume."""
    return name not in ("", STATE, "lost+found") and name[0] != "." and "/" not in name and name.isprintable()


def _version_name(name: str) -> str:
    if not is_version_name(name):
        raise ValueError(f"{name!r} cannot name a version")
    return name


Name = Annotated[str, AfterValidator(_version_name)]


class State(BaseModel):
    """The content of `state.json`. A key that servers can do without is added within the format."""

    format: Literal[1] = 1
    history: list[Name]  # the live version last; a rollback steps towards the front
    canary: Name | None = None
    canary_percent: Annotated[float, Field(ge=0, le=100)] = 0
    held: bool = False
    versions: list[Name] = []  # those published or adopted, oldest first; no other is ever deleted
    live_fields: list[str] = []  # kept here because the live version's files may be deleted
    known_fields: list[str] = []
    rolled_back: list[str] = []  # by manifest `version`, which outlives the files and any renaming

    @property
    def live(self) -> str | None:
        return self.history[-1] if self.history else None


@dataclass(frozen=True)
class Selection:
    """What a server should load. `live` is best first: the first that is whole serves."""

    live: list[str]
    canary: str | None
    canary_percent: float
    known_fields: frozenset[str]
    withdrawn: frozenset[str] = frozenset()  # by a rollback; a server that still runs one is not ready


def read_selection(folder: Path) -> Selection:
    """Cheap enough to poll. Raises FwfmError if the state is damaged, OSError if the folder is gone."""
    # Listed first: `publish` writes the state before its bundle appears, so a canary is never taken for live.
    names = list_versions(folder)
    state = read_state(folder)
    if state is None:
        return Selection(names[::-1], None, 0, names_in_manifests(folder, names))
    unpublished = sorted(set(names).difference(state.versions))
    known = names_in_manifests(folder, unpublished).union(state.known_fields)
    withdrawn = frozenset(state.versions).difference(state.history[-1:] if state.held else state.history)
    return Selection(state.history[-1:], state.canary, state.canary_percent, known, withdrawn)


def read_state(folder: Path) -> State | None:
    path = folder / STATE
    try:
        return State.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        fault = error.errors()[0]
        reason = ": ".join([*map(str, fault["loc"][:1]), fault["msg"]])
        raise FwfmError(
            f"{path} is damaged or from a newer release ({reason}); restore it, "
            "or delete it to serve the greatest name"
        ) from None


def list_versions(folder: Path) -> list[str]:
    """The visible subdirectories, least first, with numbers compared as numbers."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if is_version_name(entry.name) and entry.is_dir()]
    return sorted(names, key=_natural)


def _natural(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name)  # text at even places, digits at odd ones
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def readable_manifest(folder: Path, name: str | None) -> Manifest | None:
    if name is None:
        return None
    try:
        return read_manifest(folder / name)
    except BundleError:
        return None


def manifest_versions(folder: Path, names: Iterable[str | None]) -> list[str]:
    """What each one's manifest calls it. That is its name too, unless it was copied in under another."""
    versions = []
    for name in filter(None, names):
        manifest = readable_manifest(folder, name)
        versions.append(manifest.version if manifest else name)
    return versions


def column_names(manifest: Manifest) -> frozenset[str]:
    return manifest.unused.union(manifest.names)


def names_in_manifests(folder: Path, versions: list[str]) -> frozenset[str]:
    """The fields and ignored columns of those versions whose manifest can be read."""
    stamps = []
    for name in versions:
        with suppress(OSError):
            found = os.stat(f"{folder}/{name}/{MANIFEST}")  # noqa: PTH116 (building a Path costs more)
            stamps.append((name, found.st_ino, found.st_size, found.st_ctime_ns))
    return _read_names(folder, tuple(stamps))


@lru_cache(maxsize=1)
def _read_names(folder: Path, stamps: tuple[tuple[str, int, int, int], ...]) -> frozenset[str]:
    names: set[str] = set()
    for version, *_ in stamps:
        manifest = readable_manifest(folder, version)
        if manifest:
            names |= column_names(manifest)
    return frozenset(names)
