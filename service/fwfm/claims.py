"""Temporary folders that are deleted however their process ends: by itself, or by the next to make one."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

LOCK = ".claim"


class ClaimedFolder:
    """A private folder, claimed by a lock that forked children inherit and that ends with the last."""

    def __init__(self, parent: Path, prefix: str) -> None:
        delete_unclaimed(parent, prefix)
        while True:
            self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            with suppress(FileNotFoundError):  # another process took it for abandoned before it was locked
                self._lock = _open_lock(self.path)
                fcntl.flock(self._lock, fcntl.LOCK_EX)
                if self.exists():
                    return
                os.close(self._lock)

    def exists(self) -> bool:
        return (self.path / LOCK).exists()

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


def delete_unclaimed(parent: Path, prefix: str) -> None:
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):  # it is claimed, or another user's
            if not folder.is_symlink():
                with os.fdopen(_open_lock(folder), "wb") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)


def _open_lock(folder: Path) -> int:
    return os.open(folder / LOCK, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
