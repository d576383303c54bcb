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
    shares: dict[str, NDArray[np.float64]]  # of each field's values
    effects: dict[str, NDArray[np.float64]]  # [values]
    pairs: dict[tuple[str, str], NDArray[np.float64]]  # [values of the first, values of the second]


def simulate(rows: int, out: str | os.PathLike[str], *, seed: int = 0) -> None:
    """Writes `rows` impressions, labelled `click`, as CSV or Parquet."""
    if rows < 1 or seed < 0:
        raise FwfmError("the number of rows must be at least 1, and the seed at least 0")
    write_frames(impressions(rows, seed), out)


def impressions(rows: int, seed: int = 0) -> Iterator[pl.DataFrame]:
    world, random = _world(), np.random.default_rng(seed)
    for start in range(0, rows, CHUNK):
        size = min(CHUNK, rows - start)
        drawn = {name: random.choice(len(share), size, p=share) for name, share in world.shares.items()}
        log_price = random.normal(size=size)
        logit = BASE_LOGIT + MAIN_EFFECT * log_price
        for name, effect in world.effects.items():
            logit += effect[drawn[name]]
        for (first, second), table in world.pairs.items():
            logit += table[drawn[first], drawn[second]]
        click = (random.logistic(size=size) < logit).astype(np.int8)
        fields = {name: pl.Series(values).gather(drawn[name]) for name, values in VALUES.items()}
        yield pl.DataFrame({"click": click, **fields, "floor_price": np.exp(0.6 * log_price).round(2)})


def _world() -> World:
    random = np.random.RandomState(2018)  # unlike a Generator's, its stream is fixed across numpy versions
    shares = {
        name: 1 / np.sqrt(np.arange(len(values), dtype=np.float64) + 1) for name, values in VALUES.items()
    }
    shares = {name: share / share.sum() for name, share in shares.items()}

    def factors(name: str, rank: int) -> NDArray[np.float64]:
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
