"""Watches the served paths, stages what is new there, and tells the workers."""

from pathlib import Path

from fwfm.encoding.vocabulary import unknown_field
from fwfm.engine.catalogue_watcher import CatalogueWatcher
from fwfm.engine.lineup import Lineup, StagedVersion
from fwfm.engine.model_watcher import ModelWatcher
from fwfm.engine.shared import SharedServer
from fwfm.engine.staging import StagingArea
from fwfm.errors import FwfmError
from fwfm.settings import Settings

POLL_SECONDS = 0.25


class Loader:
    """Publishes the first lineup as it is made, or raises the reason why there is none."""

    def __init__(self, settings: Settings, shared: SharedServer) -> None:
        self._shared = shared
        self._staging = StagingArea(on_progress=lambda: shared.beat(shared.loader, loading=True))
        self._catalogue = CatalogueWatcher(settings.path.absolute(), self._staging, shared)
        self._lineup = Lineup({})
        self._generation = 0  # of that lineup
        try:
            self._models = [
                ModelWatcher(name, path.absolute(), self._staging, shared, self._catalogue.prepare_for)
                for name, path in settings.paths.items()
            ]
            self._check_required_fields(settings)
            self._catalogue.poll(self._versions_in_use())
            self._publish()
        except BaseException:
            self.close()
            raise
        self._staging.is_gentle = True
        shared.beat(shared.loader)

    def poll(self) -> None:
        shared = self._shared
        shared.beat(shared.loader)
        if self._generation != shared.lineup.generation:
            self._take_over()
        for model in self._models:
            model.poll()
            if self._catalogue.is_complete(self._versions_in_use()):
                self._publish()  # a rollback does not wait for what is loaded after it
        self._catalogue.poll(self._versions_in_use())
        self._publish()
        # Copies go once the workers have let go of them, so that no worker pays to free their pages.
        is_followed = bool((shared.followed == self._generation).all())
        self._staging.delete_unused(self._folders_in_use(), is_followed)
        if is_followed:
            for model in self._models:
                model.announce_loads()

    def close(self) -> None:
        self._staging.close()

    def _take_over(self) -> None:
        """This process replaces a loader that had got further."""
        self._generation = self._shared.lineup.generation
        self._lineup = self._shared.lineup.read()
        for model in self._models:
            model.take_over(self._lineup.rollouts[model.name])
        self._catalogue.take_over(self._lineup.catalogue)

    def _publish(self) -> None:
        rollouts = {model.name: model.rollout for model in self._models}
        catalogue = self._catalogue.staged_for(self._versions_in_use())
        lineup = Lineup(rollouts, catalogue, self._catalogue.is_behind)
        if lineup != self._lineup:
            self._shared.lineup.write(lineup)
            self._lineup = lineup
            self._generation = self._shared.lineup.generation

    def _versions_in_use(self) -> list[StagedVersion]:
        return [version for model in self._models for version in model.rollout.in_use]

    def _folders_in_use(self) -> set[Path]:
        catalogue_files = self._lineup.catalogue.files if self._lineup.catalogue else []
        folders = {Path(version.folder) for version in self._versions_in_use()}
        return folders.union(Path(file).parent for file in catalogue_files)

    def _check_required_fields(self, settings: Settings) -> None:
        rollouts = [model.rollout for model in self._models]
        for name in settings.require_field:
            if name != "all" and not any(name in rollout.known_fields for rollout in rollouts):
                raise FwfmError(f"--require-field: {unknown_field((), name, rollouts[0].live.fields).reason}")
