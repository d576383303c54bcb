"""Keeps one model's rollout in step with its bundle or model folder."""

import logging
from collections.abc import Callable
from pathlib import Path

import msgspec

from fwfm.bundle import files
from fwfm.engine.lineup import Rollout, StagedVersion
from fwfm.engine.shared import LOAD_RESULTS, VERSION_SLOTS, SharedServer
from fwfm.engine.staging import Signature, StagingArea, StagingAttempt, is_intact, signature
from fwfm.errors import BundleError, FwfmError
from fwfm.folder.state import Selection, column_names, read_selection

log = logging.getLogger(__name__)

WHOLE_PATH = ""  # the source of a path that is itself a bundle; other sources are subdirectories


class ModelWatcher:
    """Stages its first version as it is made, or raises the reason why there is none.

    `complete` does whatever else a staged version needs before it can serve, and may raise.
    """

    def __init__(
        self,
        name: str,
        path: Path,
        staging: StagingArea,
        shared: SharedServer,
        complete: Callable[[StagedVersion], None],
    ) -> None:
        if not path.is_dir():
            raise BundleError(f"{path} is not a directory; give a bundle or a model folder")
        self.name = name
        self._path = path
        self._staging = staging
        self._complete = complete
        self._loads = shared.loads
        self._counters = shared.models[name]
        self._is_bundle = any((path / file).is_file() for file in (files.MANIFEST, *files.FILES))
        self._rollout: Rollout | None = None
        self._seen: dict[str, Signature] = {}  # each source, at the last poll
        self._attempts: dict[str, StagingAttempt] = {}
        self._staged: dict[str, StagedVersion] = {}
        self._errors: list[Exception] = []
        self._unannounced_loads = 0
        self._complaint = ""
        self._update()
        if self._rollout is None and self._errors:
            raise self._errors[0]
        if self._rollout is None:
            raise BundleError(f"{path} holds no {files.MANIFEST} and no bundles; add one with `fwfm publish`")
        self.announce_loads()
        self._report_errors()

    @property
    def rollout(self) -> Rollout:
        assert self._rollout
        return self._rollout

    def poll(self) -> None:
        try:
            self._update()
            self._complaint = ""
        except (FwfmError, OSError) as error:  # the folder is gone, or its state is damaged
            self._rollout = msgspec.structs.replace(self.rollout, is_behind=True)
            if self._complaint != str(error):
                self._complaint = str(error)
                self._errors.append(error)
        self._report_errors()

    def take_over(self, rollout: Rollout) -> None:
        """This process replaces a loader that had got further."""
        self._rollout = rollout
        self._attempts = {}
        self._staged = {WHOLE_PATH if self._is_bundle else each.name: each for each in rollout.in_use}

    def announce_loads(self) -> None:
        """Once the workers serve them."""
        self._loads[LOAD_RESULTS.index("ok")] += self._unannounced_loads
        self._unannounced_loads = 0

    def _update(self) -> None:
        if self._is_bundle:
            selection = Selection([WHOLE_PATH], None, 0, frozenset())
        else:
            selection = read_selection(self._path)
        seen_before = self._seen
        self._seen = {}
        live = self._first_whole(selection.live, seen_before)
        canary = self._first_whole([selection.canary] if selection.canary else [], seen_before)
        self._attempts = {source: each for source, each in self._attempts.items() if source in self._seen}
        is_behind = any(attempt.has_failed for attempt in self._attempts.values())
        is_withdrawn = False
        if live is None:
            if self._rollout is None:
                return
            live = self._rollout.live
            is_withdrawn = self._rollout.is_withdrawn or (is_behind and live.name in selection.withdrawn)
        in_use = (live, canary) if canary else (live,)
        self._staged = {source: each for source, each in self._staged.items() if each in in_use}
        known = selection.known_fields | self._known_fields(in_use)
        retired = self._retired(in_use)
        self._adopt(Rollout(live, canary, selection.canary_percent, known, retired, is_behind, is_withdrawn))

    def _known_fields(self, in_use: tuple[StagedVersion, ...]) -> frozenset[str]:
        """The names that these versions, and all that were served before, accept."""
        known = self._rollout.known_fields if self._rollout else frozenset()
        for staged in in_use:
            if not self._rollout or staged not in self._rollout.in_use:
                known |= column_names(files.read_manifest(staged.folder))
        return known

    def _retired(self, in_use: tuple[StagedVersion, ...]) -> tuple[StagedVersion, ...]:
        names = {each.name for each in in_use}
        retired = tuple(each for each in self._versions_with_slots() if each.name not in names)
        return retired[: VERSION_SLOTS - 4]  # slots are left over for a new live version and a new canary

    def _versions_with_slots(self) -> tuple[StagedVersion, ...]:
        return self._rollout.in_use + self._rollout.retired if self._rollout else ()

    def _adopt(self, rollout: Rollout) -> None:
        if rollout == self._rollout:
            return
        self._rollout = rollout
        facts = {
            "model": self.name,
            "live": rollout.live.name,
            "canary": rollout.canary and rollout.canary.name,
            "canary_percent": rollout.canary_percent,
        }
        log.info("serving", extra={"facts": facts})

    def _first_whole(self, sources: list[str], seen_before: dict[str, Signature]) -> StagedVersion | None:
        """The copy of the first source that has one. If its files went bad, that is the copy made before."""
        for source in sources:
            found = self._seen[source] = signature(self._path / source)
            is_settled = self._rollout is None or seen_before.get(source) == found  # else it is in mid-copy
            if is_settled and self._is_worth_trying(source, found):
                self._try(source, found)
            if source in self._staged:
                return self._staged[source]
        return None

    def _is_worth_trying(self, source: str, found: Signature) -> bool:
        # A copy that was deleted is made again, since a worker that is replaced will need it.
        is_lost = source in self._staged and not is_intact(self._staged[source])
        return self._attempts.get(source, StagingAttempt()).is_worth_repeating(found, is_lost)

    def _try(self, source: str, found: Signature) -> None:
        self._attempts[source] = StagingAttempt(found)
        try:
            self._stage(source)
        except Exception as error:  # whatever a version does, the one in use keeps serving
            self._errors.append(error)
            self._attempts[source] = StagingAttempt.failed(found, is_final=isinstance(error, BundleError))

    def _stage(self, source: str) -> None:
        bundle = self._path / source
        current = self._staged.get(source)
        if (
            current
            and is_intact(current)
            and files.read_manifest(bundle) == files.read_manifest(current.folder)
        ):
            return
        folder, manifest = self._staging.copy(bundle)
        name = source or manifest.version
        fields = tuple(manifest.names)
        listed = frozenset(file.name for file in folder.iterdir())
        staged = StagedVersion(name, str(folder), listed, self._slot_for(name, fields), fields)
        self._complete(staged)
        self._staged[source] = staged
        self._unannounced_loads += 1

    def _slot_for(self, name: str, fields: tuple[str, ...]) -> int:
        known = [*self._staged.values(), *self._versions_with_slots()]
        for each in known:
            if (each.name, each.fields) == (name, fields):
                return each.slot  # its counters carry on
        slot = min(set(range(VERSION_SLOTS)) - {each.slot for each in known})
        self._counters.clear(slot, len(fields))
        return slot

    def _report_errors(self) -> None:
        for error in self._errors:
            log.error("a version failed to load", extra={"facts": {"model": self.name, "reason": str(error)}})
            self._loads[LOAD_RESULTS.index("failed")] += 1
        self._errors.clear()
