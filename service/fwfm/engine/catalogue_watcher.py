"""Keeps the staged catalogue, and each version's rows for it, in step with the model folder."""

import logging
from pathlib import Path

from fwfm.catalogue import stored
from fwfm.catalogue.catalogue import Catalogue
from fwfm.catalogue.preparing import prepare
from fwfm.engine.lineup import StagedCatalogue, StagedVersion
from fwfm.engine.shared import LOAD_RESULTS, SharedServer
from fwfm.engine.staging import StagingArea, StagingAttempt, signature
from fwfm.errors import CatalogueError
from fwfm.model.model import Model

log = logging.getLogger(__name__)


class CatalogueWatcher:
    """A catalogue that is damaged or deleted, or that a version in use cannot score, leaves the last."""

    def __init__(self, folder: Path, staging: StagingArea, shared: SharedServer) -> None:
        self._folder = folder
        self._staging = staging
        self._loads = shared.catalogue_loads
        self._staged: StagedCatalogue | None = None
        self._attempt = StagingAttempt(frozenset())
        self._tried_with: list[StagedVersion] = []

    @property
    def is_behind(self) -> bool:
        return self._attempt.has_failed

    def take_over(self, staged: StagedCatalogue | None) -> None:
        self._staged = staged
        self._attempt = StagingAttempt(frozenset())

    def staged_for(self, versions: list[StagedVersion]) -> StagedCatalogue | None:
        """Forgets the rows of other versions."""
        if self._staged:
            folders = {version.folder for version in versions}
            rows = {folder: file for folder, file in self._staged.rows.items() if folder in folders}
            refusals = {folder: why for folder, why in self._staged.refusals.items() if folder in folders}
            self._staged = StagedCatalogue(self._staged.file, rows, refusals)
        return self._staged

    def prepare_for(self, version: StagedVersion) -> None:
        """Raises OSError if the version must wait. One that cannot score the catalogue serves anyway."""
        if self._staged and Path(self._staged.file).exists():  # else `poll` will start afresh
            self._staged = self._with_rows(self._staged, version)

    def poll(self, versions: list[StagedVersion]) -> None:
        found = signature(self._folder, only=stored.CATALOGUE)
        may_suit_now = self.is_behind and versions != self._tried_with
        if not may_suit_now and not self._attempt.is_worth_repeating(found, not self.is_complete(versions)):
            return
        self._tried_with = versions
        try:
            staged = self._copy()
            for version in versions:
                staged = self._with_rows(staged, version)
            if self._staged and staged.refusals.keys() - self._staged.refusals.keys():
                raise CatalogueError(next(iter(staged.refusals.values())))
        except Exception as error:  # whatever a catalogue does, the one in use keeps serving
            self._attempt = StagingAttempt.failed(found, is_final=not isinstance(error, OSError))
            log.error("a catalogue failed to load", extra={"facts": {"reason": str(error)}})
            self._loads[LOAD_RESULTS.index("failed")] += 1
        else:
            self._attempt = StagingAttempt(found)
            self._staged = staged
            self._loads[LOAD_RESULTS.index("ok")] += 1

    def is_complete(self, versions: list[StagedVersion]) -> bool:
        """Whether a worker could load it for all of them."""
        if self._staged is None:
            return True
        known = self._staged.rows.keys() | self._staged.refusals.keys()
        has_all_versions = known.issuperset(version.folder for version in versions)
        return has_all_versions and all(Path(file).exists() for file in self._staged.files)

    def _copy(self) -> StagedCatalogue:
        with self._staging.new_folder() as folder:
            stored.copy_verified(
                self._folder / stored.CATALOGUE, folder / stored.CATALOGUE, self._staging.rest
            )
        return StagedCatalogue(str(folder / stored.CATALOGUE), {}, {})

    def _with_rows(self, staged: StagedCatalogue, version: StagedVersion) -> StagedCatalogue:
        rest = self._staging.rest
        try:
            with self._staging.new_folder() as folder:
                prepare(
                    Catalogue(Path(staged.file)),
                    Model(Path(version.folder), rest=rest),
                    folder / "rows",
                    rest,
                )
        except CatalogueError as error:
            facts = {"version": version.name, "reason": str(error)}
            log.error("a version cannot score the catalogue", extra={"facts": facts})
            return StagedCatalogue(staged.file, staged.rows, staged.refusals | {version.folder: str(error)})
        return StagedCatalogue(
            staged.file, staged.rows | {version.folder: str(folder / "rows")}, staged.refusals
        )
