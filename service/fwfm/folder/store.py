"""Changing a model folder's files, so that a reader, or a crash at any moment, finds them valid."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fwfm.bundle.files import MANIFEST, flush, present_files, verify
from fwfm.bundle.manifest import Manifest
from fwfm.errors import BundleError
from fwfm.folder.state import STATE, State

LOCK = ".lock"
STAGING = ".staging"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One writer at a time. The kernel frees a killed writer's lock, and the next clears what it left."""
    staging = folder / STAGING
    with (folder / LOCK).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if staging.exists():
            shutil.rmtree(staging)
        staging.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def write_state(folder: Path, state: State) -> None:
    staged = folder / STAGING / STATE
    staged.write_text(state.model_dump_json(indent=2) + "\n", encoding="utf-8")
    flush(staged)
    reveal(staged, folder)


def stage_bundle(bundle: Path, manifest: Manifest, folder: Path, name: str) -> Path:
    """A verified copy, on disk, that no server can see yet."""
    staged = folder / STAGING / name
    staged.mkdir()
    for file in (MANIFEST, *present_files(bundle, manifest)):
        # Without the source's permissions: servers often run as another user.
        flush(shutil.copyfile(bundle / file, staged / file))
    flush(staged)
    if verify(staged) != manifest:
        raise BundleError(f"{bundle} changed while it was copied; publish it again")
    return staged


def reveal(staged: Path, folder: Path) -> None:
    staged.replace(folder / staged.name)
    flush(folder)


def discard(folder: Path, name: str) -> None:
    """The version vanishes at once; its files go when the lock is released. A link's target stays."""
    (folder / name).rename(folder / STAGING / name)
