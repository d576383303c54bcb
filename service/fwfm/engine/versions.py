"""A lineup as one worker has loaded it, and which of its versions a request gets."""

import hashlib
import random
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fwfm.catalogue.ads import Ads
from fwfm.catalogue.catalogue import Catalogue
from fwfm.encoding.candidates import Candidates
from fwfm.encoding.encoded import Encoded, Floats
from fwfm.engine.histograms import PROBABILITY_BOUNDS, observe_all
from fwfm.engine.job import Codec, Job, Served
from fwfm.engine.lineup import StagedVersion
from fwfm.engine.refusals import NotFound
from fwfm.engine.shared import ROWS, SharedServer
from fwfm.model.model import Model

BRIEF_JOBS_PER_STEP = 8  # a brief job takes at most this part of a long one's step


class Version:
    """A model with its codecs and counters: swapped as one, so no request sees a mixture."""

    def __init__(
        self,
        staged: StagedVersion,
        model: Model,
        served: Served,
        codecs: Sequence[type[Codec]],
        shared: SharedServer,
        worker: int,
    ) -> None:
        self.name = staged.name
        self.staged = staged
        self.model = model
        self.served = served
        self.fields = frozenset(staged.fields)
        self.codecs = {codec: codec(served) for codec in codecs}
        counters = shared.models[served.model]
        self.field_counts = counters.field_counts(staged.slot, len(staged.fields))[worker]
        self._probabilities = counters.probabilities[staged.slot, worker]
        self._batch_rows: Any = shared.batch_rows[worker].data

    def encode(self, candidates: Candidates) -> Encoded:
        encoded = self.model.encode(candidates, self.field_counts)
        candidates.cells = ()  # freed while still in the processor's cache; a further model takes `packed`
        return encoded

    def score(self, batch: list[Encoded]) -> Floats:
        probabilities = self.model.score(batch)
        rows = len(probabilities)
        if rows:
            self.observe(probabilities)
            self._batch_rows[bisect_left(ROWS, rows)] += 1
            self._batch_rows[-1] += rows
        return probabilities

    def observe(self, probabilities: Floats) -> None:
        observe_all(probabilities, PROBABILITY_BOUNDS, self._probabilities)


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
        for version in self.in_use:
            if name in (version.name, None):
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


@dataclass(frozen=True)
class ServedCatalogue:
    """The catalogue, loaded. Both dicts go by a staged version's folder."""

    catalogue: Catalogue
    ads: dict[str, Ads]
    refusals: dict[str, str]

    def takes_long_to_rank(self) -> bool:
        return any(len(self.catalogue) > ads.scoring.estimates_per_step for ads in self.ads.values())

    @cached_property
    def most_brief_scores(self) -> int:
        return min((ads.scoring.rows_per_step for ads in self.ads.values()), default=0) // BRIEF_JOBS_PER_STEP

    @cached_property
    def most_brief_estimates(self) -> int:
        return (
            min((ads.scoring.estimates_per_step for ads in self.ads.values()), default=0)
            // BRIEF_JOBS_PER_STEP
        )


@dataclass(frozen=True)
class ServedLineup:
    """A job keeps the one that it began with."""

    models: dict[str, ServedModel]
    catalogue: ServedCatalogue | None = None
    long_codecs: frozenset[type[Codec]] = frozenset()  # whose jobs are long whatever their size

    def choose(self, job: Job) -> Version:
        model = self.models.get(job.model) or self.find(job.model)
        if job.version:
            return model.named(job.version)
        return model.live if model.canary is None else model.draw(job.routing_key)

    def find(self, model: str) -> ServedModel:
        if model not in self.models:
            raise NotFound(f"no such model; this server has {self.model_names} (--name, --model)")
        return self.models[model]

    @property
    def model_names(self) -> str:
        return " and ".join(f"one named {name!r}" for name in self.models)
