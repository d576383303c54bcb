"""Small bundles with random weights, and the paper's formula to hold them to."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fwfm.bundle.manifest import MAX_MEMBERS, Field
from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export.export import write_bundle
from fwfm_export.networks.fwfm import FwFM

FEATURES = {
    "site": ["nba.com", "cnn.com", "münchen.de", ""],
    "gender": ["m", "f"],
    "ad": [str(ad) for ad in range(40)] + ["9007199254740993", "007"],
    "advertiser": ["nike", "Nike", "adidas", "NA", ""],
    "mobile": ["true", "false"],
}
LISTS = {"segments": [*(f"s{segment}" for segment in range(30)), ""], "tags": ["sport", "news", "17"]}
LIST_LENGTHS = (0, 1, 1, 2, 3, 3, 5, 17, 50, MAX_MEMBERS)


@dataclass
class RandomBundle:
    path: Path
    version: str
    features: dict
    linear: str
    v: np.ndarray
    r: np.ndarray
    w: np.ndarray
    bias: float
    lists: tuple = ()
    linear_only: tuple = ()

    def ids(self, name, value):
        """The rows that a value stands for: one, or one for each member of a list."""
        names = list(self.features)
        offset = sum(len(self.features[earlier]) + 1 for earlier in names[: names.index(name)])
        places = {feature: place for place, feature in enumerate(self.features[name], 1)}
        members = value if isinstance(value, list) else [value]
        if name in self.lists and isinstance(value, str):
            members = value.split("|")
        return [offset + places.get(member, 0) for member in [each for each in members if each] or [""]]

    def probability(self, row):
        """The naive double loop, in float64. Values and members are features' own spellings, or None."""
        names = list(self.features)
        ids = [self.ids(name, row.get(name)) for name in names]
        v = [self.v[each].astype(float).mean(0) for each in ids]
        logit = self.bias
        for i, name in enumerate(names):
            w = self.w[i].astype(float) if self.linear == "filv" else self.w[ids[i]].astype(float).mean(0)
            logit += w if self.linear == "lw" else v[i] @ w
            for j in range(i + 1, len(names)):
                if name not in self.linear_only and names[j] not in self.linear_only:
                    logit += float(self.r[i, j]) * (v[i] @ v[j])
        return 1 / (1 + math.exp(-logit))

    def rows(self, count, seed=0, names=None):
        """Random candidates, with unseen and missing values, and lists of each of `LIST_LENGTHS`."""
        random = np.random.default_rng(seed)
        choices = {
            name: [*self.features[name], "unseen", None]
            for name in (self.features if names is None else names)
        }

        def draw(name, values):
            if name not in self.lists:
                return values[random.integers(len(values))]
            length = random.choice(LIST_LENGTHS)
            if length == MAX_MEMBERS:  # of few values, as rounding errors then add up; none is missing
                values = [value for value in values if value][: random.integers(1, 4)]
            return [values[place] for place in random.integers(len(values), size=length)]

        return [{name: draw(name, values) for name, values in choices.items()} for _ in range(count)]

    def auctions(self, count, seed=0, sizes=(1, 2, 11, 12, 40)):
        """Random (context, instances, probabilities). Any fields may be in the context: none, some or all."""
        random = np.random.default_rng(seed)
        for _ in range(count):
            names = random.permutation(list(self.features)).tolist()
            shared = random.integers(len(names) + 1)
            (context,) = self.rows(1, random.integers(2**32), names[:shared])
            instances = self.rows(random.choice(sizes), random.integers(2**32), names[shared:])
            yield context, instances, [self.probability(context | row) for row in instances]


def random_bundle(
    out,
    seed=0,
    features=FEATURES,
    linear="filv",
    dim=4,
    bias=-2.0,
    lists=(),
    linear_only=(),
    rules=None,
    **options,
):
    """Logits have a standard deviation near 2. `rules` go to `Field`s, and `options` to `write_bundle`."""
    random = np.random.default_rng(seed)
    fields = [
        Field(
            name=name,
            is_list=name in lists,
            separator="|" if name in lists else None,
            linear_only=name in linear_only,
            **(rules or {}).get(name, {}),
        )
        for name in features
    ]
    vocabulary = Vocabulary.build(fields, list(features.values()))
    n, m = len(features), vocabulary.size
    v = random.normal(0, dim**-0.25, (m, dim)).astype(np.float32)
    r = random.normal(0, 2 / n, (n, n)).astype(np.float32)
    shape = {"lw": m, "felv": (m, dim), "filv": (n, dim)}[linear]
    w = random.normal(0, 1.2 / n**0.5 / (1 if linear == "lw" else dim**0.25), shape).astype(np.float32)
    tensors = torch.from_numpy(v), torch.from_numpy(r[np.triu_indices(n, 1)])
    network = FwFM(n, *tensors, linear, torch.from_numpy(w), bias)
    manifest = write_bundle(out, network, vocabulary, model=f"fwfm-{linear}", **options)
    return RandomBundle(
        Path(out),
        manifest.version,
        features,
        linear,
        v,
        r,
        w,
        bias + math.log(manifest.sampling_rate),
        tuple(lists),
        tuple(linear_only),
    )


def list_bundle(out, **options):
    """`FEATURES` and `LISTS`, whose joined text is split on "|". `options` go to `random_bundle`."""
    features = {"segments": LISTS["segments"]} | FEATURES | LISTS  # a list first, and one last
    return random_bundle(out, features=features, lists=LISTS, **options)
