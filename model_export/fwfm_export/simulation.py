"""A generated ad log whose true click model is known.

The world (its values, their popularity and their effects) is the same for every seed; a seed only
draws the impressions. So a model trained on one seed's rows can be tested on another's.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.errors import FwfmError
from fwfm_export.data.output import write_frames

# The pairs of fields that interact, strongest first, with the standard deviation of their term in the logit.
PLANTED = {
    ("site", "advertiser"): 0.9,
    ("device", "ad_format"): 0.65,
    ("age", "product"): 0.45,
    ("hour", "country"): 0.3,
}
MAIN_EFFECT = 0.12  # the same for each field alone
BASE_LOGIT = -3.9  # gives a click rate of about 4%
RANK = 2
CHUNK = 1 << 17

# The market that changes. Effects are sizes in the logit.
FIRST_MONDAY = 1_767_571_200  # day 0 is 2026-01-05
LAST_DAY = 100_000
LEVEL_SWING, LEVEL_DAYS = 0.3, 100  # so the click rate first falls by up to 2% a day
SWING, SWING_DAYS = 0.15, (30, 120)  # of each value's own effect
LEAN, LEAN_DAYS = 0.5, 200  # an angle, between the planted pairs' tables and another world's
CAMPAIGNS_A_DAY, CAMPAIGN_DAYS, CAMPAIGN_EFFECT = 12, (2, 14), 0.4
SEGMENTS, MOST_SEGMENTS, SEGMENT_EFFECT = 40, 6, 0.4

Figures = NDArray[np.float64]
Numbers = NDArray[np.int64]
Drawn = dict[str, Numbers]  # for each field, each impression's place in its VALUES

_TOPICS = ["news", "sport", "games", "recipes", "travel", "money", "music", "weather"]
_BRANDS = ["amber", "birch", "cobalt", "delta", "ember", "fjord"]
VALUES: dict[str, Sequence[str | int | None]] = {
    "site": [f"{kind}{topic}.example" for kind, topic in product(["", "daily", "my"], _TOPICS)],
    "advertiser": [f"{brand}-{kind}" for kind, brand in product(["shop", "direct", "outlet"], _BRANDS)],
    "product": ["shoes", "phones", "flights", "loans", "cars", "groceries", "toys", "streaming"],
    "ad_format": ["banner", "native", "video", "interstitial"],
    "position": [1, 2, 3, 4, 5],
    "device": ["phone", "desktop", "tablet", "tv"],
    "country": ["US", "DE", "GB", "BR", "IN", "JP", "FR", "AU"],
    "age": ["25-34", "35-44", "18-24", "45-54", "55-64", "65+"],
    "gender": ["f", "m", None],
    "hour": [20, 21, 19, 18, 12, 13, 17, 22, 16, 15, 14, 11, 10, 9, 8, 23, 7, 0, 6, 1, 5, 2, 4, 3],
    "weekday": ["mon", "tue", "wed", "thu", "fri", "sat", "sun"],
}


@dataclass(frozen=True)
class World:
    """The fields' popularity, and their terms in the logit."""

    shares: dict[str, Figures]  # of each field's values
    effects: dict[str, Figures]  # [values]
    pairs: dict[tuple[str, str], Figures]  # [values of the first, values of the second]

    def logits(self, drawn: Drawn) -> Figures:
        terms = [effect[drawn[name]] for name, effect in self.effects.items()]
        terms += [table[drawn[first], drawn[second]] for (first, second), table in self.pairs.items()]
        return np.asarray(np.sum(terms, 0))


def simulate(rows: int, out: str | os.PathLike[str], *, seed: int = 0, day: int | None = None) -> None:
    """Writes `rows` impressions, labelled `click`, as CSV or Parquet; with `day`, of a changing market."""
    if rows < 1 or seed < 0:
        raise FwfmError("the number of rows must be at least 1, and the seed at least 0")
    if day is not None and not 0 <= day <= LAST_DAY:
        raise FwfmError(f"--day counts from 0 to {LAST_DAY:,}, so it cannot be {day}")
    write_frames(impressions(rows, seed, day), out)


def impressions(
    rows: int, seed: int = 0, day: int | None = None, *, true_rates: bool = False
) -> Iterator[pl.DataFrame]:
    """With `true_rates`, the column `true_rate` has the probability that each click was drawn with."""
    world = _world(np.random.RandomState(2018))  # unlike a Generator's, its stream is fixed across versions
    random = np.random.default_rng(seed if day is None else [seed, day, 1])
    if day is not None:
        world = _drifted(world, day)
    for start in range(0, rows, CHUNK):
        size = min(CHUNK, rows - start)
        drawn = {name: random.choice(len(share), size, p=share) for name, share in world.shares.items()}
        log_price = random.normal(size=size)
        logits = BASE_LOGIT + MAIN_EFFECT * log_price
        added: dict[str, pl.Series] = {}
        if day is not None:
            times = day + (start + np.arange(size)) / rows
            added, terms = _add_market(drawn, times, random)
            logits += terms
        logits += world.logits(drawn)
        columns = {
            "click": pl.Series(random.logistic(size=size) < logits, dtype=pl.Int8),
            **{name: pl.Series(values).gather(drawn[name]) for name, values in VALUES.items()},
            "floor_price": pl.Series(np.exp(0.6 * log_price).round(2)),
            **added,
        }
        if true_rates:
            columns["true_rate"] = pl.Series(1 / (1 + np.exp(-logits)))
        yield pl.DataFrame(columns)


def _world(random: np.random.RandomState) -> World:
    shares = {name: _popularity(len(values)) for name, values in VALUES.items()}

    def factors(name: str, rank: int) -> Figures:
        """[values, rank], uncorrelated, with mean 0 and variance 1 over impressions."""
        weight = np.sqrt(shares[name])[:, None]
        basis, triangle = np.linalg.qr(np.hstack([weight, weight * random.uniform(size=(len(weight), rank))]))
        return np.asarray((basis * np.sign(triangle.diagonal()))[:, 1:] / weight)

    effects = {name: MAIN_EFFECT * factors(name, 1)[:, 0] for name in VALUES}
    pairs = {
        (first, second): strength * factors(first, RANK) @ factors(second, RANK).T / np.sqrt(RANK)
        for (first, second), strength in PLANTED.items()
    }
    return World(shares, effects, pairs)


def _popularity(values: int) -> Figures:
    shares = 1 / np.sqrt(np.arange(values, dtype=np.float64) + 1)
    return np.asarray(shares / shares.sum())


def _drifted(world: World, day: int) -> World:
    """Each value's own effect swings at its own pace, and the pairs lean towards another world's and back."""
    random = np.random.RandomState(2019)
    other = _world(random)
    effects = {}
    for name, effect in world.effects.items():
        periods = random.uniform(*SWING_DAYS, len(effect))
        swings = SWING * np.sin(2 * np.pi * (day / periods + random.uniform(size=len(effect))))
        effects[name] = effect + swings - swings @ world.shares[name]
    del effects["weekday"]  # it is the day's own, and the level moves by the day already
    angle = LEAN * np.sin(2 * np.pi * day / LEAN_DAYS)
    pairs = {
        pair: np.cos(angle) * table + np.sin(angle) * other.pairs[pair] for pair, table in world.pairs.items()
    }
    return World(world.shares, effects, pairs)


def _add_market(
    drawn: Drawn, times: Figures, random: np.random.Generator
) -> tuple[dict[str, pl.Series], Figures]:
    """The market's columns and terms, for `times` in days. The advertiser and weekday are made to match."""
    campaigns, drawn["advertiser"], terms = _campaigns(times, random)
    segments, segment_terms = _segments(drawn["product"], random)
    drawn["weekday"] = times.astype(np.int64) % 7
    seconds = pl.Series(FIRST_MONDAY + (times * 86_400).astype(np.int64))
    columns = {
        "time": pl.from_epoch(seconds).dt.strftime("%Y-%m-%d %H:%M:%S"),
        "segments": segments,
        "campaign": "c" + pl.Series(campaigns).cast(pl.String),
    }
    return columns, terms + segment_terms - LEVEL_SWING * np.sin(2 * np.pi * times / LEVEL_DAYS)


def _campaigns(times: Figures, random: np.random.Generator) -> tuple[Numbers, Numbers, Figures]:
    """Each impression's campaign, drawn from those running at its time; its advertiser; and its term."""
    reach = CAMPAIGN_DAYS[1] * CAMPAIGNS_A_DAY
    numbers = np.arange(int(times[0] * CAMPAIGNS_A_DAY), int(times[-1] * CAMPAIGNS_A_DAY) + reach + 1)
    starts = (numbers - reach) / CAMPAIGNS_A_DAY
    own = [np.random.RandomState(number) for number in numbers]
    ends = starts + [each.uniform(*CAMPAIGN_DAYS) for each in own]
    effects = np.array([each.normal(0, CAMPAIGN_EFFECT) for each in own])
    shares = _popularity(len(VALUES["advertiser"]))
    advertisers = np.array([each.choice(len(shares), p=shares) for each in own])

    chosen = np.zeros(len(times), np.int64)
    waiting = np.arange(len(times))
    while len(waiting):
        chosen[waiting] = random.integers(len(numbers), size=len(waiting))
        waiting = waiting[
            (times[waiting] < starts[chosen[waiting]]) | (times[waiting] >= ends[chosen[waiting]])
        ]
    return numbers[chosen], advertisers[chosen], effects[chosen]


def _segments(products: Numbers, random: np.random.Generator) -> tuple[pl.Series, Figures]:
    """Each user's segments, joined by a bar, and the mean of their terms: their own, and with the product."""
    fixed = np.random.RandomState(2020)
    tastes = fixed.normal(size=(SEGMENTS, RANK)) @ fixed.normal(size=(RANK, len(VALUES["product"])))
    terms = SEGMENT_EFFECT * (fixed.normal(size=(SEGMENTS, 1)) + tastes / np.sqrt(RANK))

    members = random.choice(SEGMENTS, (len(products), MOST_SEGMENTS), p=_popularity(SEGMENTS))
    members.sort(1)
    held = (random.random(members.shape) < 0.5) & (np.diff(members, prepend=-1) > 0)
    names = pl.Series([*(f"s{number}" for number in range(SEGMENTS)), None])
    slots = pl.DataFrame(
        {str(slot): names.gather(each) for slot, each in enumerate(np.where(held, members, SEGMENTS).T)}
    )
    joined = slots.select(pl.concat_str(pl.all(), separator="|", ignore_nulls=True)).to_series()
    means = (terms[members, products[:, None]] * held).sum(1) / np.maximum(held.sum(1), 1)
    return joined.replace("", None), means
