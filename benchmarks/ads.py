"""Generated catalogues for the standard model, requests to them, and the replies that those should get."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from benchmarks.workloads import AUCTION, STANDARD, Integers, Weights, reference

SHARED = AUCTION.context  # the fields after these belong to the ads
SECOND_MODEL = replace(STANDARD, seed=1)
SIZES = [f"size{number}" for number in range(10)]  # a column for filters; each is a tenth of the ads'
TOP_K = 10
ADS_AT_ONCE = 20_000

Body = dict[str, Any]


@dataclass(frozen=True)
class Inventory:
    """Ads whose fields are drawn as an auction's candidates' are."""

    ads: int

    @cached_property
    def ranks(self) -> Integers:
        return STANDARD.draw(np.random.default_rng(2), self.ads)[:, SHARED:]

    @cached_property
    def rows(self) -> Integers:
        """Those of the weights, [ads, their fields]."""
        return STANDARD.nulls[SHARED:] + np.where(self.ranks < STANDARD.sizes[SHARED:], self.ranks + 1, 0)

    @cached_property
    def bids(self) -> NDArray[np.float64]:
        return np.random.default_rng(3).lognormal(0, 0.5, self.ads).round(3)

    @cached_property
    def sizes(self) -> Integers:
        return np.random.default_rng(4).integers(len(SIZES), size=self.ads)

    def keys(self, ads: Integers) -> list[str]:
        return [f"ad{ad}" for ad in ads.tolist()]

    def frame(self) -> pl.DataFrame:
        columns: dict[str, Any] = {"id": self.keys(np.arange(self.ads))}
        for field in range(SHARED, STANDARD.fields):
            columns[STANDARD.names[field]] = STANDARD.spell(field, self.ranks[:, field - SHARED])
        return pl.DataFrame(columns | {"size": pl.Series(SIZES).gather(self.sizes), "bid": self.bids})

    def probabilities(self, weights: Weights, context: Integers, ads: Integers) -> NDArray[np.float64]:
        return reference(weights, np.hstack([np.tile(context, (len(ads), 1)), self.rows[ads]]))

    def all_probabilities(self, weights: Weights, context: Integers) -> NDArray[np.float64]:
        """The same for every ad. The terms that only the context has are computed once, or it takes hours."""
        r = weights["pair_weights"].astype(np.float64)
        w = weights["linear_filv"].astype(np.float64)
        c = weights["embeddings"][context].astype(np.float64)
        shared = weights["bias"] + (c * (w[:SHARED] + r[:SHARED, :SHARED] @ c)).sum()
        linear = w[SHARED:] + r[:SHARED, SHARED:].T @ c
        logits = []
        for first in range(0, self.ads, ADS_AT_ONCE):
            v = weights["embeddings"][self.rows[first : first + ADS_AT_ONCE]].astype(np.float64)
            logits.append(shared + (v * (linear + r[SHARED:, SHARED:] @ v)).sum(axis=(1, 2)))
        probabilities: NDArray[np.float64] = 1 / (1 + np.exp(-np.concatenate(logits)))
        return probabilities


@dataclass(frozen=True)
class Ask:
    """A kind of request to a catalogue."""

    ads: int = 10_000
    ids: int = 0  # how many it names; with none, it asks /rank for the best TOP_K
    filtered: bool = False  # so that a tenth of the ads pass
    varied: bool = False  # whether each context has a random three quarters of its fields, in any order
    models: int = 1

    @property
    def path(self) -> str:
        return "/predict" if self.ids else "/rank"


@dataclass(frozen=True)
class Question:
    """One request."""

    body: Body
    context: Integers  # the rows of the weights that it stands for
    ads: Integers | None  # those that it names
    size: int | None  # the one that passes its filter

    def expected(self, inventory: Inventory, models: Sequence[Weights]) -> Body:
        """Those keys of the reply that the formula decides, in float64."""
        reply = {}
        ads = self.ads
        if ads is None:
            each = [inventory.all_probabilities(weights, self.context) for weights in models]
            values = inventory.bids * np.prod(each, axis=0)
            if self.size is not None:
                values[inventory.sizes != self.size] = -1
            ads = np.argsort(-values, kind="stable")[:TOP_K]
            reply["ids"] = inventory.keys(ads)
        each = [inventory.probabilities(weights, self.context, ads) for weights in models]
        return reply | {"predictions": np.prod(each, axis=0).tolist()}


def questions(ask: Ask, count: int) -> Iterator[Question]:
    """Distinct requests, the same ones for the same arguments."""
    rng = np.random.default_rng(1)
    inventory = Inventory(ask.ads)
    ranks = STANDARD.draw(rng, count)[:, :SHARED]
    values = [STANDARD.spell(field, ranks[:, field]) for field in range(SHARED)]
    nulls = STANDARD.nulls[:SHARED]
    rows = nulls + np.where(ranks < STANDARD.sizes[:SHARED], ranks + 1, 0)
    for place in range(count):
        sent = np.arange(SHARED)
        if ask.varied:
            sent = rng.permutation(SHARED)[: rng.binomial(SHARED, 0.75)]
        context = nulls.copy()
        context[sent] = rows[place, sent]
        body: Body = {"context": {STANDARD.names[field]: values[field][place] for field in sent}}
        ads = size = None
        if ask.ids:
            ads = rng.integers(ask.ads, size=ask.ids)
            body["ids"] = inventory.keys(ads)
        else:
            body["top_k"] = TOP_K
        if ask.filtered:
            size = int(rng.integers(len(SIZES)))
            body["where"] = {"size": [SIZES[size]]}
        yield Question(body, context, ads, size)
