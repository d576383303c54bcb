"""Watches the served path, and stages each new version for the workers. Runs in a process of its own."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from fwfm.bundle import files
from fwfm.errors import BundleError, FwfmError
from fwfm.folder.state import Selection, column_names, read_selection
from fwfm.model.model import Model
from fwfm.server.board import VERSION_SLOTS, Board
from fwfm.server.logs import log
from fwfm.server.pacing import paced
from fwfm.server.plan import Plan, Staged, read_plan, write_plan

POLL_SECONDS = 0.25
RETRY_SECONDS = 10  # after a failure that may not be the bundle's fault, such as a full disk
REST_SECONDS = 0.0002  # enough for a worker on the same core to get it back
OK, FAILED = 0, 1

Signature = frozenset[tuple[object, ...]]


def signature(folder: Path) -> Signature:
    """Changes when any file does: unlike the size and mtime, the inode and ctime cannot be kept."""
    try:
        with os.scandir(folder) as entries:
            found = [(entry.name, entry.stat()) for entry in entries if entry.is_file()]
    except OSError:
        return frozenset()
    return frozenset(
        (name, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in found
    )


class Loader:
    def __init__(self, path: Path, scratch: Path, board: Board) -> None:
        self._path, self._scratch, self._board = path, scratch, board
        self._is_bundle = any((path / name).is_file() for name in (files.MANIFEST, *files.FILES))
        self._seen: dict[str, Signature] = {}  # at the last poll
        self._tried: dict[str, tuple[Signature, float]] = {}  # and when to try the same files again
        self._staged: dict[str, Staged] = {}  # by the subdirectory that each came from
        self._plan: Plan | None = None
        self._errors: list[Exception] = []
        self._unannounced = 0
        self._complaint = ""

    def start(self) -> Plan:
        """Stage the first version, or raise the reason why there is none."""
        if not self._path.is_dir():
            raise BundleError(f"{self._path} is not a directory; give a bundle or a model folder")
        self._poll()
        if self._plan is None:
            raise (
                self._errors[0]
                if self._errors
                else BundleError(
                    f"{self._path} holds no {files.MANIFEST} and no bundles; add one with `fwfm publish`"
                )
            )
        self._announce()
        self._report_errors()
        return self._plan

    def watch(self) -> None:
        if self._plan != (plan := read_plan(self._scratch)):  # this process replaces one that died
            self._plan, self._tried = plan, {}
            self._staged = {"" if self._is_bundle else each.name: each for each in plan.in_use}
        while True:
            time.sleep(POLL_SECONDS)
            try:
                with paced(REST_SECONDS):
                    self._poll()
                self._complaint = ""
            except (FwfmError, OSError) as error:
                if self._complaint != str(error):
                    self._complaint = str(error)
                    self._errors.append(error)
            self._report_errors()
            self._tidy()

    def _poll(self) -> None:
        selection = Selection([""], None, 0, frozenset()) if self._is_bundle else read_selection(self._path)
        seen, self._seen = self._seen, {}
        live = next(filter(None, (self._version(source, seen) for source in selection.live)), None)
        live = live or (self._plan.live if self._plan else None)
        if live is None:
            return
        canary = self._version(selection.canary, seen) if selection.canary else None
        in_use = (live, canary) if canary else (live,)
        self._staged = {source: each for source, each in self._staged.items() if each in in_use}
        self._tried = {source: each for source, each in self._tried.items() if source in self._seen}

        known, retired = selection.known_fields, tuple[Staged, ...]()
        if self._plan:
            known |= self._plan.known_fields
            names = {each.name for each in in_use}
            retired = tuple(each for each in self._plan.in_use + self._plan.retired if each.name not in names)
        for each in in_use:
            if not self._plan or each not in self._plan.in_use:
                known |= column_names(files.read_manifest(each.folder))
        # Slots are left over for a new live version and a new canary.
        plan = Plan(live, canary, selection.canary_percent, known, retired[: VERSION_SLOTS - 4])
        if plan != self._plan:
            write_plan(self._scratch, plan)
            self._plan = plan
            self._board.generation[0] += 1
            facts = {
                "live": live.name,
                "canary": canary and canary.name,
                "canary_percent": plan.canary_percent,
            }
            log.info("serving", extra={"facts": facts})

    def _version(self, source: str, seen: dict[str, Signature]) -> Staged | None:
        """The copy to serve for a subdirectory. If its files went bad, that is the copy made before."""
        now = self._seen[source] = signature(self._path / source)
        tried, retry = self._tried.get(source, (None, 0))
        settled = self._plan is None or seen.get(source) == now  # else it may be in mid-copy
        if settled and (now != tried or time.monotonic() > retry):
            self._tried[source] = now, float("inf")
            try:
                self._stage(source)
            except Exception as error:  # whatever a version does, the one in use keeps serving
                self._errors.append(error)
                if not isinstance(error, BundleError):
                    self._tried[source] = now, time.monotonic() + RETRY_SECONDS
        return self._staged.get(source)

    def _stage(self, source: str) -> None:
        current = self._staged.get(source)
        if current and files.read_manifest(self._path / source) == files.read_manifest(current.folder):
            return
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            manifest = files.copy_verified(self._path / source, folder)
            Model(folder).predict([manifest.example])
        except BaseException:
            shutil.rmtree(folder)
            raise
        name, fields = source or manifest.version, tuple(manifest.names)
        self._staged[source] = Staged(name, str(folder), self._slot_for(name, fields), fields)
        self._unannounced += 1

    def _slot_for(self, name: str, fields: tuple[str, ...]) -> int:
        known = [*self._staged.values(), *(self._plan.in_use + self._plan.retired if self._plan else ())]
        for each in known:
            if (each.name, each.fields) == (name, fields):
                return each.slot  # its counters carry on
        slot = min(set(range(VERSION_SLOTS)) - {each.slot for each in known})
        self._board.clear(slot, len(fields))
        return slot

    def _announce(self) -> None:
        self._board.loads[OK] += self._unannounced
        self._unannounced = 0

    def _report_errors(self) -> None:
        for error in self._errors:
            self._board.loads[FAILED] += 1
            log.error("a version failed to load", extra={"facts": {"reason": str(error)}})
        self._errors.clear()

    @paced(0.002)  # deleting a large file cannot be interrupted
    def _tidy(self) -> None:
        """Delete copies once the workers have let go of them, so that no worker pays to free their pages."""
        assert self._plan
        keep = {Path(each.folder) for each in (*self._plan.in_use, *self._staged.values())}
        unused = [folder for folder in self._scratch.iterdir() if folder.is_dir() and folder not in keep]
        followed = bool((self._board.followed == self._board.generation[0]).all())
        if followed:
            self._announce()
        if followed or len(unused) > 2:
            for folder in unused:
                shutil.rmtree(folder)
