"""Publish, promote and roll back. Each checks first, then takes effect by one rename of the state."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from fwfm.bundle.files import MANIFEST, put_in_place, read_manifest, verify
from fwfm.bundle.manifest import Manifest
from fwfm.catalogue.stored import CATALOGUE
from fwfm.errors import BundleError, FwfmError
from fwfm.folder import store
from fwfm.folder.guards import GUARDS, HOLD, NEW_FIELD, Objection, Proposal, enforce
from fwfm.folder.state import (
    State,
    column_names,
    is_version_name,
    list_versions,
    manifest_versions,
    names_in_manifests,
    read_state,
    readable_manifest,
)

log = logging.getLogger(__name__)

Check = Callable[[Path, Path | None], None]  # given the new bundle and the live one, raises to refuse


def publish(
    bundle: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    canary: float | None = None,
    check: Check | None = None,
    keep: int | None = None,
    release_hold: bool = False,
    force: bool = False,
) -> State:
    """Make `bundle` live, or the canary for `canary` percent of requests, unless a guard refuses it."""
    bundle = Path(bundle)
    folder = Path(folder)
    if canary is not None and not 0 <= canary <= 100:
        raise FwfmError(f"--canary is a percentage from 0 to 100, not {canary:g}")
    if keep is not None and keep < 1:
        raise FwfmError(f"--keep must be at least 1, not {keep}")
    manifest = verify(bundle)
    name = _name_in_folder(bundle, manifest, folder)
    guards = [guard for guard in GUARDS if guard != HOLD or not release_hold]
    catalogue_fault = _catalogue_fault(folder, manifest)

    def judge(state: State) -> list[Objection]:
        if canary is not None and state.live in (None, name):
            raise FwfmError(f"a canary needs another version to be live in {folder}; leave out --canary")
        proposal = replace(_proposal(folder, state, manifest), catalogue_fault=catalogue_fault)
        return enforce(proposal, guards, f"publish {name}", force=force)

    def run_check(state: State) -> State:
        if check:
            check(bundle, folder / state.live if state.live else None)
        return state

    # The check and the copy are made outside the lock, so that an urgent rollback waits for neither.
    first = current_state(folder, without=name) if folder.exists() else State(history=[])
    judge(first)
    checked = run_check(first)
    with _files_to_add(bundle, manifest, folder, name, keep) as staged:
        while True:
            with store.locked(folder):
                state = current_state(folder, without=name)
                if _was_rolled_back(first, state):
                    raise FwfmError(f"{folder} was rolled back meanwhile, which holds it at {state.live}")
                overridden = judge(state)
                if check is None or state.live == checked.live:
                    _add_version(folder, state, name, manifest, staged)
                    _start_serving(state, name, manifest, canary)
                    store.write_state(folder, state)
                    if keep is not None:
                        _prune(folder, state, keep)
                    break
            checked = run_check(state)
    _name_overridden(overridden)
    store.delete_leftovers(folder)
    return state


def promote(folder: str | os.PathLike[str]) -> State:
    """Make the canary live."""
    folder = Path(folder)
    _require_folder(folder)
    with store.locked(folder):
        state = current_state(folder)
        if state.canary is None:
            raise FwfmError(f"{folder} has no canary; start one with `fwfm publish --canary PERCENT`")
        _make_live(state, state.canary, verify(folder / state.canary))
        store.write_state(folder, state)
    return state


def rollback(folder: str | os.PathLike[str], *, to: str | None = None, force: bool = False) -> State:
    """End the canary, else step back one version, or go to `to`; then hold the folder."""
    folder = Path(folder)
    _require_folder(folder)
    overridden = []
    with store.locked(folder):
        state = current_state(folder)
        left_behind = [state.canary]
        if to is None and state.canary is not None:
            _end_canary(state)
        else:
            name, manifest = _rollback_target(folder, state, to)
            proposal = _proposal(folder, state, manifest)
            overridden = enforce(proposal, [NEW_FIELD], f"roll back to {name}", force=force)
            left_behind += _go_back(state, name, manifest)
        marked = dict.fromkeys([*state.rolled_back, *manifest_versions(folder, left_behind)])
        live = manifest_versions(folder, [state.live])
        state.rolled_back = [version for version in marked if version not in live]
        state.held = True
        store.write_state(folder, state)
    _name_overridden(overridden)
    return state


def current_state(folder: Path, without: str | None = None) -> State:
    """The folder's state, less what has been deleted; or, if it has none, one that changes nothing.

    `without` is a version about to be published, which must not be adopted as its own predecessor.
    """
    _require_folder(folder)
    state = read_state(folder)
    present = list_versions(folder)
    if state is None:
        return _adopt(folder, [name for name in present if name != without])
    state.versions = [name for name in state.versions if name in present]
    state.history = [name for name in state.history if name in present or name == state.live]
    if "rolled_back" not in state.model_fields_set:  # release 0.1.0 only took such versions out of use
        retired = [name for name in state.versions if name not in (*state.history, state.canary)]
        state.rolled_back = manifest_versions(folder, retired)
    return state


def _adopt(folder: Path, names: list[str]) -> State:
    known = sorted(names_in_manifests(folder, names))
    found = _first_whole(folder, reversed(names))
    if found is None:
        return State(history=[], known_fields=known)
    live, manifest = found
    older = [name for name in names[: names.index(live)] if readable_manifest(folder, name)]
    versions = [*older, live]
    return State(history=versions, versions=versions, live_fields=manifest.names, known_fields=known)


def _first_whole(folder: Path, names: Iterable[str]) -> tuple[str, Manifest] | None:
    for name in names:
        try:
            return name, verify(folder / name)
        except BundleError as error:
            log.info("passing over %s: %s", name, error)
    return None


def _rollback_target(folder: Path, state: State, to: str | None) -> tuple[str, Manifest]:
    if to is None:
        found = _first_whole(folder, reversed(state.history[:-1]))
        if found:
            return found
        raise FwfmError(f"{folder} has no earlier version to step back to; name one with --to, or publish")
    if to not in list_versions(folder):
        raise FwfmError(f"{folder} has no version {to!r}; `fwfm status {folder}` lists them")
    return to, verify(folder / to)


def _require_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise FwfmError(f"{folder} is not a directory; `fwfm publish BUNDLE FOLDER` makes a model folder")
    if (folder / MANIFEST).exists():
        raise FwfmError(f"{folder} is a bundle; give a model folder, whose subdirectories are bundles")


def _name_in_folder(bundle: Path, manifest: Manifest, folder: Path) -> str:
    if bundle.absolute().parent.resolve() == folder.resolve() and is_version_name(bundle.name):
        return bundle.name
    if not is_version_name(manifest.version):
        raise FwfmError(f"the version {manifest.version!r} in {bundle}'s manifest cannot name a directory")
    return manifest.version


def _proposal(folder: Path, state: State, manifest: Manifest) -> Proposal:
    """It is made under the lock, so it reads few manifests however long the history is."""
    earlier = state.history[:-1]
    return Proposal(
        manifest=manifest,
        state=state,
        live=readable_manifest(folder, state.live),
        serving=frozenset(manifest_versions(folder, [state.live, state.canary])),
        superseded=frozenset([*earlier, *manifest_versions(folder, earlier[-1:])]),
    )


def _catalogue_fault(folder: Path, manifest: Manifest) -> str | None:
    if not (folder / CATALOGUE).exists():
        return None
    from fwfm.folder.catalogue import fault_in_encoding  # here, so that a rollback does not wait for numba

    return fault_in_encoding(folder, manifest)


def _name_overridden(objections: list[Objection]) -> None:
    for guard, reason in objections:
        log.warning("--force overrode the %s guard: %s", guard, reason)


def _was_rolled_back(before: State, after: State) -> bool:
    """Nobody has meant to release a hold that is newer than the command."""
    return after.held and (not before.held or before.live != after.live)


def _go_back(state: State, name: str, manifest: Manifest) -> list[str]:
    """Gives the versions that are left behind: the live one, and any between it and `name`."""
    left_behind = state.history[-1:]
    if name in state.history:
        place = state.history.index(name)
        left_behind = state.history[place + 1 :]
        del state.history[place:]
    if name not in state.versions:
        _record(state, name, manifest)
    _make_live(state, name, manifest)
    return left_behind


def _record(state: State, name: str, manifest: Manifest) -> None:
    state.versions = _ending_with(state.versions, name)
    state.known_fields = sorted(column_names(manifest).union(state.known_fields))


def _make_live(state: State, name: str, manifest: Manifest) -> None:
    state.history = _ending_with(state.history, name)
    state.live_fields = manifest.names
    _end_canary(state)


def _end_canary(state: State) -> None:
    state.canary = None
    state.canary_percent = 0


def _ending_with(names: list[str], last: str) -> list[str]:
    return [*(name for name in names if name != last), last]


@contextmanager
def _files_to_add(
    bundle: Path, manifest: Manifest, folder: Path, name: str, keep: int | None
) -> Iterator[Path | None]:
    """A hidden copy of the bundle; None if the folder has that version already."""
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / name).exists():
        verify(folder / name)
        yield None
        return
    with ExitStack() as stack:
        try:
            staged = stack.enter_context(store.staged_copy(bundle, manifest, folder, name))
        except OSError as error:
            if keep is None or not store.is_disk_full(error):
                raise
            with store.locked(folder):  # what --keep would delete afterwards makes room now
                _prune(folder, current_state(folder), keep - 1)
            staged = stack.enter_context(store.staged_copy(bundle, manifest, folder, name))
        yield staged


def _add_version(folder: Path, state: State, name: str, manifest: Manifest, staged: Path | None) -> None:
    _record(state, name, manifest)
    if staged is None or (folder / name).exists():
        if read_manifest(folder / name) != manifest:
            raise FwfmError(f"{folder / name} exists and is another model; a version is never overwritten")
        return
    if state.live is not None:
        # Without a state the greatest name serves, and that could be a canary's.
        store.write_state(folder, state)
    put_in_place(staged, folder / name)


def _start_serving(state: State, name: str, manifest: Manifest, canary: float | None) -> None:
    if state.canary not in (None, name):
        log.info("the canary %s ends", state.canary)
    if canary is None:
        _make_live(state, name, manifest)
    else:
        state.canary = name
        state.canary_percent = canary
    state.held = False
    state.rolled_back = [version for version in state.rolled_back if version != manifest.version]


def _prune(folder: Path, state: State, keep: int) -> None:
    spared = {*state.versions[::-1][:keep], *state.history[-2:], state.canary}
    for name in state.versions:
        if name not in spared:
            store.discard(folder, name)
            log.info("deleted %s", name)
