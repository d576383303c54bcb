"""Changing a model folder's files, so that a reader, or a crash at any moment, finds them valid."""

import errno
import fcntl
import logging
import secrets
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fwfm.bundle.files import MANIFEST, flush, present_files, put_in_place, verify
from fwfm.bundle.manifest import Manifest
from fwfm.claims import ClaimedFolder, delete_unclaimed
from fwfm.errors import BundleError
from fwfm.folder.state import STATE, State

log = logging.getLogger(__name__)

LOCK = ".lock"
STAGING = ".staging"  # begins the name of each folder that is on its way in or out
PARTIAL_STATE = ".state.partial"


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One writer at a time. Nothing slow is done under this lock, since a rollback waits for it."""
    with (folder / LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("waiting for another command to finish with %s", folder)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def write_state(folder: Path, state: State) -> None:
    content = (state.model_dump_json(indent=2) + "\n").encode()
    partial = folder / PARTIAL_STATE
    try:
        partial.write_bytes(content)
        put_in_place(partial, folder / STATE)
    except OSError as error:
        partial.unlink(missing_ok=True)
        if not is_disk_full(error) or not (folder / STATE).exists():
            raise
        _overwrite(folder / STATE, state.model_dump_json().encode())  # unindented, to leave room


def _overwrite(path: Path, content: bytes) -> None:
    """Reuse a JSON file's own blocks. It is first padded with spaces, which a failure leaves harmless."""
    with path.open("ab") as file:
        file.write(b" " * (len(content) - file.tell()))
    with path.open("r+b") as file:
        file.write(content.ljust(path.stat().st_size))
    flush(path)


@contextmanager
def staged_copy(bundle: Path, manifest: Manifest, folder: Path, name: str) -> Iterator[Path]:
    """A verified copy, on the folder's disk, that no server can see until it is put in place."""
    with closing(ClaimedFolder(folder, STAGING)) as staging:
        staged = staging.path / name
        staged.mkdir()
        for file in (MANIFEST, *present_files(bundle, manifest)):
            # Without the source's permissions, as servers often run as another user. Flushed now, and so
            # not under the lock.
            flush(shutil.copyfile(bundle / file, staged / file))
        if verify(staged) != manifest:
            raise BundleError(f"{bundle} changed while it was copied; publish it again")
        yield staged


def discard(folder: Path, name: str) -> None:
    """The version vanishes at once, and `delete_leftovers` frees its space. A link's target stays."""
    version = folder / name
    if version.is_symlink():
        version.unlink()
    else:
        version.rename(folder / f"{STAGING}-{secrets.token_hex(4)}")


def delete_leftovers(folder: Path) -> None:
    """Discarded versions, and what killed commands left. This may be slow, and needs no lock."""
    delete_unclaimed(folder, STAGING)
