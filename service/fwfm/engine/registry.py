"""The models that one worker serves, by name, and which of their versions a job gets."""

import hashlib
import logging
import random
import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fwfm.encoding.candidates import Candidates
from fwfm.encoding.encoded import Encoded, Floats
from fwfm.engine.histograms import PROBABILITY_BOUNDS, observe_all
from fwfm.engine.job import Codec, Job, Served
from fwfm.engine.refusals import NotFound
from fwfm.engine.rollout import Rollout, StagedVersion
from fwfm.engine.shared import ROWS, SharedServer
from fwfm.model.model import Model
from fwfm.rest import Rest, no_rest
from fwfm.settings import Settings

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 0.1
RETRY_SECONDS = 2
REST_SECONDS = 0.005  # between the steps of a load, for the requests that waited to be answered


class Version:
    """A model with its codecs and counters: swapped as one, so no request sees a mixture."""

    def __init__(self, staged: StagedVersion, model: Model, served: Served, registry: "Registry") -> None:
        self.name = staged.name
        self.staged = staged
        self.model = model
        self.served = served
        self.codecs = {codec: codec(served) for codec in registry.codecs}
        counters, worker = registry.shared.models[served.model], registry.worker
        self._field_counts = counters.field_counts(staged.slot, len(staged.fields))[worker]
        self._probabilities = counters.probabilities[staged.slot, worker]
        self._batch_rows: Any = registry.shared.batch_rows[worker].data

    def encode(self, candidates: Candidates) -> Encoded:
        encoded = self.model.encode(candidates, self._field_counts)
        candidates.cells = ()  # freed while they are still in the processor's cache
        return encoded

    def score(self, batch: list[Encoded]) -> Floats:
        probabilities = self.model.score(batch)
        rows = len(probabilities)
        if rows:
            observe_all(probabilities, PROBABILITY_BOUNDS, self._probabilities)
            self._batch_rows[bisect_left(ROWS, rows)] += 1
            self._batch_rows[-1] += rows
        return probabilities


@dataclass(frozen=True)
class ServedModel:
    """A rollout, loaded."""

    live: Version
    canary: Version | None
    canary_share: float

    @property
    def in_use(self) -> tuple[Version, ...]:
        return (self.live, self.canary) if self.canary else (self.live,)

    def named(self, name: str | None) -> Version:
        """The live version, if no name is given."""
        if name is None:
            return self.live
        for version in self.in_use:
            if version.name == name:
                return version
        raise NotFound(f"that version is not being served; {self.live.name} is")

    def draw(self, routing_key: bytes | None) -> Version:
        if self.canary is None:
            return self.live
        place = random.random()
        if routing_key:
            # The version is left out, so raising the share moves no key back.
            place = int.from_bytes(hashlib.blake2b(routing_key, digest_size=6).digest()) / 2**48
        return self.canary if place < self.canary_share else self.live


class Registry:
    """Loads each model's rollout as it is made, and then whenever `follow` is called."""

    def __init__(
        self, settings: Settings, codecs: Sequence[type[Codec]], shared: SharedServer, worker: int
    ) -> None:
        self.settings = settings
        self.codecs = codecs
        self.shared = shared
        self.worker = worker
        self.models: dict[str, ServedModel] = {}
        self._retry_at = 0.0
        for name in shared.models:
            self._load(name, no_rest)

    @property
    def default(self) -> ServedModel:
        return self.models[self.settings.name]

    def find(self, model: str) -> ServedModel:
        if model not in self.models:
            names = ", ".join(map(repr, self.models))
            raise NotFound(f"no such model; this server's is named {names} (--name)")
        return self.models[model]

    def choose(self, job: Job) -> Version:
        model = self.find(job.model)
        if job.version is None:
            return model.draw(job.routing_key)
        return model.named(job.version)

    def follow(self) -> None:
        """Catch up with the loader. Call it beside the event loop, as it rests between steps."""
        for name, shared in self.shared.models.items():
            generation = shared.rollout.generation
            if shared.followed[self.worker] == generation or time.monotonic() < self._retry_at:
                continue
            try:
                self._load(name, rest=lambda: time.sleep(REST_SECONDS))
            except Exception:
                if generation == shared.rollout.generation:  # else its files were rightly deleted
                    log.exception("this worker could not load the new version, and will try again")
                    shared.cannot_follow[self.worker] = True
                    self._retry_at = time.monotonic() + RETRY_SECONDS

    def _load(self, name: str, rest: Rest) -> None:
        shared = self.shared.models[name]
        generation = shared.rollout.generation
        rollout = shared.rollout.read()
        live = self._version(name, rollout.live, rollout, rest)
        canary = self._version(name, rollout.canary, rollout, rest) if rollout.canary else None
        self.models[name] = ServedModel(live, canary, rollout.canary_percent / 100)
        shared.followed[self.worker] = generation
        shared.cannot_follow[self.worker] = False

    def _version(self, name: str, staged: StagedVersion, rollout: Rollout, rest: Rest) -> Version:
        unused = rollout.known_fields.union(self.settings.ignore_field).difference(staged.fields)
        in_use = self.models[name].in_use if name in self.models else ()
        loaded = next((each for each in in_use if each.staged == staged), None)
        if loaded and loaded.served.unused == unused:
            return loaded
        if loaded:
            model = loaded.model
        else:
            required = self.settings.require_field
            model = Model(Path(staged.folder), staged.fields if "all" in required else required, rest)
            model.warm(rest)
        return Version(staged, model, Served(name, staged.name, model.manifest, unused, self.settings), self)
