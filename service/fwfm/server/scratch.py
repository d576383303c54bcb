"""The server's private folder, and the removal of those that killed servers left."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = "fwfm-serve-"
CLAIMED = "claimed"


@contextmanager
def _locked(folder: Path, flags: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, flags)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """The lock is inherited by forked children, and ends with the last of them however they die."""
    for stale in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError), _locked(stale, fcntl.LOCK_EX | fcntl.LOCK_NB):
            if (stale / CLAIMED).exists():  # else its server is just about to lock it
                shutil.rmtree(stale)
    folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    with _locked(folder, fcntl.LOCK_EX):
        try:
            (folder / CLAIMED).touch()
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
