"""The server's private copies of versions and catalogues under TMPDIR, which nobody else will overwrite."""

import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fwfm.bundle import files
from fwfm.bundle.manifest import Manifest
from fwfm.claims import ClaimedFolder, delete_unclaimed
from fwfm.engine.lineup import StagedVersion
from fwfm.model.model import Model

PREFIX = "fwfm-versions-"
REST_SECONDS = 0.0002  # enough for a worker on the same core to get it back
DELETION_REST_SECONDS = 0.002
RETRY_SECONDS = 3
MOST_UNUSED = 8  # copies that are kept for a worker that lags

Signature = frozenset[tuple[object, ...]]


def signature(folder: Path, only: str | None = None) -> Signature:
    """Changes when any file does: unlike the size and mtime, the inode and ctime cannot be kept."""
    try:
        with os.scandir(folder) as entries:
            found = [
                (entry.name, entry.stat())
                for entry in entries
                if only in (None, entry.name) and entry.is_file()
            ]
    except OSError:
        return frozenset()
    return frozenset(
        (name, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in found
    )


@dataclass(frozen=True)
class StagingAttempt:
    """The last try at staging some files."""

    files: Signature | None = None
    has_failed: bool = False
    retry_at: float = math.inf

    @classmethod
    def failed(cls, files: Signature, is_final: bool) -> "StagingAttempt":
        """A failure is final if the files are at fault, and not if a full disk may be."""
        return cls(files, True, math.inf if is_final else time.monotonic() + RETRY_SECONDS)

    def is_worth_repeating(self, files: Signature, is_copy_lost: bool) -> bool:
        return (
            files != self.files or time.monotonic() > self.retry_at or (is_copy_lost and not self.has_failed)
        )


def is_intact(staged: StagedVersion) -> bool:
    return all(Path(staged.folder, name).exists() for name in staged.files)


class StagingArea:
    """One claimed folder, which is made again if somebody deletes it."""

    def __init__(self, on_progress: Callable[[], None]) -> None:
        self.is_gentle = False  # whether to rest often, as requests are being served
        self._on_progress = on_progress
        self._temporary = Path(tempfile.gettempdir())
        self._folder = ClaimedFolder(self._temporary, PREFIX)

    @contextmanager
    def new_folder(self) -> Iterator[Path]:
        """It is kept if the block succeeds, until `delete_unused` finds it unused."""
        self._on_progress()
        if not self._folder.exists():
            self._temporary.mkdir(parents=True, exist_ok=True)
            deleted = self._folder
            self._folder = ClaimedFolder(self._temporary, PREFIX)
            deleted.close()
        folder = Path(tempfile.mkdtemp(dir=self._folder.path))
        try:
            yield folder
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def copy(self, bundle: Path) -> tuple[Path, Manifest]:
        """A verified copy that has scored a request."""
        with self.new_folder() as copy:
            manifest = files.copy_verified(bundle, copy, self.rest)
            Model(copy, rest=self.rest).predict([manifest.example])
        return copy, manifest

    def delete_unused(self, in_use: set[Path], is_followed: bool) -> None:
        unused = [copy for copy in self._folder.path.glob("*/") if copy not in in_use]
        if is_followed or len(unused) > MOST_UNUSED:
            for copy in unused:
                self._on_progress()
                for file in copy.glob("*"):
                    file.unlink(missing_ok=True)  # a large one takes long, and cannot be interrupted
                    time.sleep(DELETION_REST_SECONDS)
                shutil.rmtree(copy, ignore_errors=True)

    def close(self) -> None:
        self._folder.close()
        delete_unclaimed(self._temporary, PREFIX)  # any that a loader made in place of the first

    def rest(self) -> None:
        self._on_progress()
        if self.is_gentle:
            time.sleep(REST_SECONDS)
