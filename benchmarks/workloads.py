"""Generated models and requests, and the scores that those requests should get."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Value = str | int | float | None
Cell = Value | list[Value]
Integers = NDArray[np.int64]
Weights = Mapping[str, NDArray[np.float32]]

SPELLINGS: dict[str, Callable[[int], Value]] = {
    "hex": "{:08x}".format,
    "integer": lambda code: code * 0x7FFFFFFF,  # up to 19 digits
    "long": "https://ads.example/campaigns/autumn-sale/creative?id={:08x}&f=1".format,
    "unicode": "広告é{:08x}".format,
}
BUCKETS = 64  # of a numeric field, at most


@dataclass(frozen=True)
class Shape:
    """An FwFM-FiLV model. The defaults are the standard one."""

    fields: int = 39
    features: int = 1_000_000
    dim: int = 10
    values: Literal["hex", "integer", "long", "unicode"] = "hex"
    numeric: int = 0  # how many of the last fields take numbers
    segments: int = 0  # members of a list in the last of an auction's context fields; 0 for no list
    tags: int = 0  # likewise, in the last field
    seed: int = 0  # of the weights

    @cached_property
    def lists(self) -> dict[int, int]:
        """Each list field's number of members."""
        lengths = {round(self.fields * 2 / 3) - 1: self.segments, self.fields - 1: self.tags}
        return {field: length for field, length in lengths.items() if length}

    @cached_property
    def names(self) -> list[str]:
        return [f"f{field:02d}" for field in range(self.fields)]

    @cached_property
    def sizes(self) -> Integers:
        """Values per field, from 3 to three tenths of all. Context and candidates get a like mix."""
        steps, low, high = np.linspace(0, 1, self.fields), 0.0, 100.0
        for _ in range(60):  # bend a geometric series until it adds up
            bend = (low + high) / 2
            rising = np.rint(3 * (self.features / 10) ** steps**bend).astype(np.int64)
            low, high = (bend, high) if rising.sum() > self.features else (low, bend)
        rising[-2] += self.features - rising.sum()
        every_third = np.arange(self.fields)[::-1] % 3 == 0
        sizes = np.concatenate([rising[~every_third], rising[every_third]])
        return np.where(self.is_numeric, np.minimum(sizes, BUCKETS), sizes)

    @cached_property
    def is_numeric(self) -> NDArray[np.bool_]:
        return np.arange(self.fields) >= self.fields - self.numeric

    @cached_property
    def spans(self) -> Integers:
        """Rows per field: NULL, the values by rank and, in a numeric field, missing."""
        return 1 + self.sizes + self.is_numeric

    @cached_property
    def nulls(self) -> Integers:
        return np.cumsum(self.spans) - self.spans

    def draw(self, rng: np.random.Generator, rows: int, unseen: float = 0.03) -> Integers:
        """Zipf-like ranks, [rows, fields]. A rank past its field's size is an unseen value."""
        ranks = ((self.sizes + 1) ** rng.random((rows, self.fields))).astype(np.int64) - 1
        strangers = self.sizes + rng.integers(2**30, size=ranks.shape)
        return np.where((rng.random(ranks.shape) < unseen) & ~self.is_numeric, strangers, ranks)

    def spell(self, field: int, ranks: Integers) -> list[Value]:
        """The values that have these ranks in a field."""
        if self.is_numeric[field]:
            return list(np.round(ranks + (np.arange(len(ranks)) * 0.618) % 0.99, 4).tolist())
        codes = (ranks + 1 + field * 7919) * 0x9E3779B1 % 2**32  # an odd factor: one code per rank
        return list(map(SPELLINGS[self.values], (codes ^ codes >> 15).tolist()))

    def vocabulary(self) -> dict[str, Any]:
        """The `vocabulary.json` of `fwfm import`."""
        entries: dict[str, Any] = {}
        for field, (name, size) in enumerate(zip(self.names, self.sizes, strict=True)):
            if self.is_numeric[field]:
                entries[name] = {"edges": list(range(1, size))}
            else:
                values = self.spell(field, np.arange(size))
                entries[name] = {"list": values} if field in self.lists else values
        return entries

    def weights(self) -> Weights:
        """The `weights.npz` of `fwfm import`. Logits get a standard deviation near 1.5."""
        rng, n, k = np.random.default_rng(self.seed), self.fields, self.dim

        def normal(deviation: float, *shape: int) -> NDArray[np.float32]:
            return rng.standard_normal(shape, dtype=np.float32) * np.float32(deviation)

        return {
            "embeddings": normal(k**-0.25, int(self.spans.sum()), k),
            "pair_weights": np.triu(normal(1.3 / (n * (n - 1) / 2) ** 0.5, n, n), 1),
            "linear_filv": normal(0.9 * n**-0.5 * k**-0.25, n, k),
            "bias": np.array(-3, np.float32),
        }


@dataclass(frozen=True)
class Traffic:
    """A kind of request."""

    candidates: int
    context: int = 0  # how many fields the candidates share
    unseen: float = 0.03
    omitted: float = 0.0  # the share of candidates' values that are missing
    shifting: bool = False  # whether each request puts other fields in its context

    def values(self, shape: Shape) -> int:
        """How many values a request carries. Each member of a list is one."""
        lengths = [shape.lists.get(field, 1) for field in range(shape.fields)]
        own = self.candidates * sum(lengths[self.context :]) * (1 - self.omitted)
        return round(sum(lengths[: self.context]) + own)


STANDARD = Shape()
WITH_LISTS = Shape(segments=50, tags=3)
SINGLE = Traffic(candidates=1)
AUCTION = Traffic(candidates=100, context=26)
BULK = Traffic(candidates=1000)


@dataclass(frozen=True)
class Request:
    """One request's values, and what they stand for."""

    context: dict[str, Cell]
    columns: dict[str, list[Cell]]
    rows: Integers  # [candidates, fields]: the rows of the weights that the values stand for
    members: Mapping[int, Integers]  # in place of those for each list field: [candidates, members]

    @property
    def instances(self) -> list[dict[str, Cell]]:
        return [
            {name: value for name, value in zip(self.columns, values, strict=True) if value is not None}
            for values in zip(*self.columns.values(), strict=True)
        ]


def requests(shape: Shape, traffic: Traffic, count: int, seed: int = 1) -> Iterator[Request]:
    """Distinct requests, the same ones for the same arguments."""
    rng = np.random.default_rng(seed)
    ranks = shape.draw(rng, count * traffic.candidates, traffic.unseen)
    values = np.empty(ranks.T.shape, dtype=object)
    for field in range(shape.fields):
        step = traffic.candidates if field < traffic.context and not traffic.shifting else 1
        values[field, ::step] = shape.spell(field, ranks[::step, field])
    rows = shape.nulls + np.where(ranks < shape.sizes, ranks + 1, 0)
    missing = shape.nulls + np.where(shape.is_numeric, shape.spans - 1, 0)
    members = {}
    for field, length in shape.lists.items():
        if traffic.omitted or traffic.shifting:
            raise ValueError("lists are generated only for traffic that neither omits nor shifts fields")
        step = traffic.candidates if field < traffic.context else 1
        drawn = shape.draw(rng, len(rows) // step * length, traffic.unseen)[:, field]
        spelt = shape.spell(field, drawn)
        for cell, first in enumerate(range(0, len(spelt), length)):
            values[field, cell * step] = spelt[first : first + length]
        member_rows = shape.nulls[field] + np.where(drawn < shape.sizes[field], drawn + 1, 0)
        members[field] = member_rows.reshape(-1, length).repeat(step, axis=0)
    for start in range(0, len(rows), traffic.candidates):
        span = slice(start, start + traffic.candidates)
        order = rng.permutation(shape.fields) if traffic.shifting else np.arange(shape.fields)
        shared, own = np.sort(order[: traffic.context]), np.sort(order[traffic.context :])
        omitted = rng.random((traffic.candidates, shape.fields)) < traffic.omitted
        used = np.where(omitted, missing, rows[span])
        used[:, shared] = rows[start, shared]
        sent = np.where(omitted.T[own], np.array(None), values[own, span]).tolist()
        yield Request(
            context={shape.names[field]: values[field, start] for field in shared},
            columns={shape.names[field]: column for field, column in zip(own, sent, strict=True)},
            rows=used,
            members={field: each[span] for field, each in members.items()},
        )


def reference(
    weights: Weights, rows: Integers, members: Mapping[int, Integers] | None = None
) -> NDArray[np.float64]:
    """Click probabilities by the paper's formula, in float64."""
    v = weights["embeddings"][rows].astype(np.float64)  # [candidates, n, K]
    for field, listed in (members or {}).items():
        v[:, field] = weights["embeddings"][listed].mean(axis=1, dtype=np.float64)
    linear = (v * weights["linear_filv"]).sum(axis=(1, 2))
    pairs = (v @ v.transpose(0, 2, 1) * weights["pair_weights"]).sum(axis=(1, 2))
    probabilities: NDArray[np.float64] = 1 / (1 + np.exp(-(weights["bias"] + linear + pairs)))
    return probabilities
