"""Watches the served paths, and stages each new version for the workers."""

import logging
import time
from pathlib import Path

import msgspec

from fwfm.bundle import files
from fwfm.encoding.vocabulary import unknown_field
from fwfm.engine.rollout import Rollout, StagedVersion
from fwfm.engine.shared import LOAD_RESULTS, VERSION_SLOTS, SharedServer
from fwfm.engine.staging import Signature, StagingArea, is_intact, signature
from fwfm.errors import BundleError, FwfmError
from fwfm.folder.state import Selection, column_names, read_selection
from fwfm.settings import Settings

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
RETRY_SECONDS = 3  # after a failure that may not be the bundle's fault, such as a full disk
NEVER = float("inf")
WHOLE_PATH = ""  # the source of a path that is itself a bundle; other sources are subdirectories


class Loader:
    """Stages each model's first version as it is made, or raises the reason why there is none."""

    def __init__(self, settings: Settings, shared: SharedServer) -> None:
        self._shared = shared
        self._staging = StagingArea(on_progress=lambda: shared.beat(shared.loader, loading=True))
        try:
            self._watchers = [
                ModelWatcher(name, path.absolute(), self._staging, shared)
                for name, path in settings.paths.items()
            ]
            self._check_required_fields(settings)
        except BaseException:
            self.close()
            raise
        self._staging.is_gentle = True
        shared.beat(shared.loader)

    def poll(self) -> None:
        self._shared.beat(self._shared.loader)
        for watcher in self._watchers:
            watcher.poll()
        # Copies go once the workers have let go of them, so that no worker pays to free their pages.
        followed = all(watcher.is_followed() for watcher in self._watchers)
        self._staging.delete_unused({each for w in self._watchers for each in w.copies()}, followed)

    def close(self) -> None:
        self._staging.close()

    def _check_required_fields(self, settings: Settings) -> None:
        rollouts = [watcher.rollout for watcher in self._watchers]
        for name in settings.require_field:
            if name != "all" and not any(name in rollout.known_fields for rollout in rollouts):
                raise FwfmError(f"--require-field: {unknown_field((), name, rollouts[0].live.fields).reason}")


class ModelWatcher:
    """Keeps one model's rollout in step with its bundle or model folder."""

    def __init__(self, name: str, path: Path, staging: StagingArea, shared: SharedServer) -> None:
        if not path.is_dir():
            raise BundleError(f"{path} is not a directory; give a bundle or a model folder")
        self._name = name
        self._path = path
        self._staging = staging
        self._loads = shared.loads
        self._shared = shared.models[name]
        self._is_bundle = any((path / file).is_file() for file in (files.MANIFEST, *files.FILES))
        self._rollout: Rollout | None = None
        self._generation = 0  # of that rollout
        self._seen: dict[str, Signature] = {}  # each source, at the last poll
        self._tried: dict[str, tuple[Signature, float]] = {}  # and when to try the same files again
        self._failed: set[str] = set()  # sources whose latest files could not be staged
        self._staged: dict[str, StagedVersion] = {}
        self._errors: list[Exception] = []
        self._unannounced_loads = 0
        self._complaint = ""
        self._update()
        if self._rollout is None:
            empty = BundleError(
                f"{path} holds no {files.MANIFEST} and no bundles; add one with `fwfm publish`"
            )
            raise self._errors[0] if self._errors else empty
        self._announce()
        self._report_errors()

    @property
    def rollout(self) -> Rollout:
        assert self._rollout
        return self._rollout

    def is_followed(self) -> bool:
        return bool((self._shared.followed == self._generation).all())

    def copies(self) -> list[Path]:
        return [Path(each.folder) for each in (*self.rollout.in_use, *self._staged.values())]

    def poll(self) -> None:
        if self._generation != self._shared.rollout.generation:
            self._take_over()
        try:
            self._update()
            self._complaint = ""
        except (FwfmError, OSError) as error:  # the folder is gone, or its state is damaged
            self._publish(msgspec.structs.replace(self.rollout, is_behind=True))
            if self._complaint != str(error):
                self._complaint = str(error)
                self._errors.append(error)
        self._report_errors()
        if self.is_followed():
            self._announce()

    def _take_over(self) -> None:
        """This process replaces a loader that had got further."""
        self._generation = self._shared.rollout.generation
        self._rollout = self._shared.rollout.read()
        self._tried = {}
        self._staged = {WHOLE_PATH if self._is_bundle else each.name: each for each in self._rollout.in_use}

    def _update(self) -> None:
        if self._is_bundle:
            selection = Selection([WHOLE_PATH], None, 0, frozenset())
        else:
            selection = read_selection(self._path)
        seen_before, self._seen = self._seen, {}
        live = self._first_whole(selection.live, seen_before)
        canary = self._first_whole([selection.canary] if selection.canary else [], seen_before)
        is_behind = bool(self._failed.intersection(self._seen))
        is_withdrawn = False
        if live is None:
            if self._rollout is None:
                return
            live = self._rollout.live
            is_withdrawn = self._rollout.is_withdrawn or (is_behind and live.name in selection.withdrawn)
        in_use = (live, canary) if canary else (live,)
        self._staged = {source: each for source, each in self._staged.items() if each in in_use}
        self._tried = {source: each for source, each in self._tried.items() if source in self._seen}
        self._failed.intersection_update(self._seen)
        known = selection.known_fields | self._known_fields(in_use)
        retired = self._retired(in_use)
        self._publish(
            Rollout(live, canary, selection.canary_percent, known, retired, is_behind, is_withdrawn)
        )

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

    def _publish(self, rollout: Rollout) -> None:
        if rollout == self._rollout:
            return
        self._shared.rollout.write(rollout)
        self._rollout = rollout
        self._generation = self._shared.rollout.generation
        facts = {
            "model": self._name,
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
        tried, retry_at = self._tried.get(source, (None, 0))
        if found != tried or time.monotonic() > retry_at:
            return True
        # A copy that was deleted is made again, since a worker that is replaced will need it.
        return source in self._staged and source not in self._failed and not is_intact(self._staged[source])

    def _try(self, source: str, found: Signature) -> None:
        retry_at = NEVER
        try:
            self._stage(source)
            self._failed.discard(source)
        except Exception as error:  # whatever a version does, the one in use keeps serving
            self._errors.append(error)
            self._failed.add(source)
            if not isinstance(error, BundleError):
                retry_at = time.monotonic() + RETRY_SECONDS
        self._tried[source] = found, retry_at

    def _stage(self, source: str) -> None:
        bundle, current = self._path / source, self._staged.get(source)
        if (
            current
            and is_intact(current)
            and files.read_manifest(bundle) == files.read_manifest(current.folder)
        ):
            return
        folder, manifest = self._staging.copy(bundle)
        name, fields = source or manifest.version, tuple(manifest.names)
        listed = frozenset(file.name for file in folder.iterdir())
        self._staged[source] = StagedVersion(name, str(folder), listed, self._slot_for(name, fields), fields)
        self._unannounced_loads += 1

    def _slot_for(self, name: str, fields: tuple[str, ...]) -> int:
        known = [*self._staged.values(), *self._versions_with_slots()]
        for each in known:
            if (each.name, each.fields) == (name, fields):
                return each.slot  # its counters carry on
        slot = min(set(range(VERSION_SLOTS)) - {each.slot for each in known})
        self._shared.clear(slot, len(fields))
        return slot

    def _announce(self) -> None:
        self._loads[LOAD_RESULTS.index("ok")] += self._unannounced_loads
        self._unannounced_loads = 0

    def _report_errors(self) -> None:
        for error in self._errors:
            log.error(
                "a version failed to load", extra={"facts": {"model": self._name, "reason": str(error)}}
            )
            self._loads[LOAD_RESULTS.index("failed")] += 1
        self._errors.clear()
