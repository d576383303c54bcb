"""The models that one worker serves, by name, kept in step with the loader's lineup."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from fwfm.catalogue.ads import Ads
from fwfm.catalogue.catalogue import Catalogue
from fwfm.engine.job import Codec, Served
from fwfm.engine.lineup import Lineup, StagedCatalogue, StagedVersion
from fwfm.engine.shared import SharedServer
from fwfm.engine.versions import ServedCatalogue, ServedLineup, ServedModel, Version
from fwfm.model.model import Model
from fwfm.rest import Rest, no_rest
from fwfm.settings import Settings

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 0.1
RETRY_SECONDS = 2
REST_SECONDS = 0.005  # between the steps of a load, for the requests that waited to be answered


class Registry:
    """Loads the lineup as it is made, and again whenever `follow` finds a new one. It reuses what it can."""

    def __init__(
        self, settings: Settings, codecs: Sequence[type[Codec]], shared: SharedServer, worker: int
    ) -> None:
        self.settings = settings
        self.shared = shared
        self.worker = worker
        self.lineup = ServedLineup({})
        self._codecs = codecs
        self._staged_catalogue: StagedCatalogue | None = None
        self._retry_at = 0.0
        self._load(no_rest)

    @property
    def default(self) -> ServedModel:
        return self.lineup.models[self.settings.name]

    def follow(self) -> None:
        """Catch up with the loader. Call it beside the event loop, as it rests between steps."""
        generation = self.shared.lineup.generation
        if self.shared.followed[self.worker] == generation or time.monotonic() < self._retry_at:
            return
        try:
            self._load(rest=lambda: time.sleep(REST_SECONDS))
        except Exception:
            if generation == self.shared.lineup.generation:  # else its files were rightly deleted
                log.exception("this worker could not load the new version, and will try again")
                self.shared.cannot_follow[self.worker] = True
                self._retry_at = time.monotonic() + RETRY_SECONDS

    def _load(self, rest: Rest) -> None:
        generation = self.shared.lineup.generation
        lineup = self.shared.lineup.read()
        in_use = {each.staged: each for model in self.lineup.models.values() for each in model.in_use}
        opened = {
            staged: in_use[staged].model if staged in in_use else self._open(staged, rest)
            for rollout in lineup.rollouts.values()
            for staged in rollout.in_use
        }
        models = {}
        for name, rollout in lineup.rollouts.items():
            versions = []
            for staged in rollout.in_use:
                served = self._served(name, staged, lineup, opened)
                version = in_use.get(staged)
                if version is None or version.served != served:
                    version = Version(staged, opened[staged], served, self._codecs, self.shared, self.worker)
                versions.append(version)
            canary = versions[1] if rollout.canary else None
            models[name] = ServedModel(versions[0], canary, rollout.canary_percent / 100)
        catalogue = self._open_catalogue(lineup.catalogue, opened, rest) if lineup.catalogue else None
        is_large = catalogue is not None and catalogue.takes_long_to_rank()
        long_codecs = [
            codec for codec in self._codecs if codec.explains or (codec.ranks_catalogue and is_large)
        ]
        self.lineup = ServedLineup(models, catalogue, frozenset(long_codecs))
        self._staged_catalogue = lineup.catalogue
        self.shared.followed[self.worker] = generation
        self.shared.cannot_follow[self.worker] = False

    def _open(self, staged: StagedVersion, rest: Rest) -> Model:
        required = self.settings.require_field
        model = Model(Path(staged.folder), staged.fields if "all" in required else required, rest)
        model.warm(rest)
        return model

    def _served(
        self, name: str, staged: StagedVersion, lineup: Lineup, opened: dict[StagedVersion, Model]
    ) -> Served:
        known = frozenset(self.settings.ignore_field).union(
            *(r.known_fields for r in lineup.rollouts.values())
        )
        others = [each for model, r in lineup.rollouts.items() if model != name for each in r.in_use]
        other_fields = tuple(field for each in others for field in opened[each].manifest.fields)
        fields = opened[staged].manifest.fields
        return Served(name, staged.name, fields, known.difference(staged.fields), self.settings, other_fields)

    def _open_catalogue(
        self, staged: StagedCatalogue, opened: dict[StagedVersion, Model], rest: Rest
    ) -> ServedCatalogue:
        loaded = self.lineup.catalogue
        before = self._staged_catalogue
        if loaded is None or before is None or before.file != staged.file:
            loaded = ServedCatalogue(Catalogue(Path(staged.file)), {}, {})
            loaded.catalogue.warm(rest)
        ads = {}
        for version, model in opened.items():
            if version.folder in loaded.ads:
                ads[version.folder] = loaded.ads[version.folder]
            elif version.folder in staged.rows:
                rest()
                ads[version.folder] = Ads(model, Path(staged.rows[version.folder]))
                ads[version.folder].warm(rest)
        return ServedCatalogue(loaded.catalogue, ads, staged.refusals)
