"""Small bundles with random weights, and the paper's formula to hold them to."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fwfm.bundle.manifest import Field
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

    def probability(self, row):
        """The naive double loop, in float64. Values are features' own spellings, or None."""
        ids, offset = [], 0
        for name, listed in self.features.items():
            value = row.get(name) or ""
            ids.append(offset + (listed.index(value) + 1 if value in listed else 0))
            offset += len(listed) + 1
        v, w, logit = self.v.astype(float), self.w.astype(float), self.bias
        for i, a in enumerate(ids):
            logit += w[a] if self.linear == "lw" else v[a] @ w[a if self.linear == "felv" else i]
            for j in range(i + 1, len(ids)):
                logit += float(self.r[i, j]) * (v[a] @ v[ids[j]])
        return 1 / (1 + math.exp(-logit))

    def rows(self, count, seed=0, names=None):
        """Random candidates, with unseen and missing values among them."""
        random = np.random.default_rng(seed)
        choices = {
            name: [*self.features[name], "unseen", None]
            for name in (self.features if names is None else names)
        }
        return [
            {name: each[random.integers(len(each))] for name, each in choices.items()} for _ in range(count)
        ]


def random_bundle(out, seed=0, features=FEATURES, linear="filv", dim=4, bias=-2.0, **options):
    """Logits have a standard deviation near 2. `options` go to `write_bundle`."""
    random = np.random.default_rng(seed)
    vocabulary = Vocabulary.build([Field(name=name) for name in features], list(features.values()))
    n, m = len(features), vocabulary.size
    v = random.normal(0, dim**-0.25, (m, dim)).astype(np.float32)
    r = random.normal(0, 2 / n, (n, n)).astype(np.float32)
    shape = {"lw": m, "felv": (m, dim), "filv": (n, dim)}[linear]
    w = random.normal(0, 1.2 / n**0.5 / (1 if linear == "lw" else dim**0.25), shape).astype(np.float32)
    tensors = torch.from_numpy(v), torch.from_numpy(r[np.triu_indices(n, 1)])
    network = FwFM(n, *tensors, linear, torch.from_numpy(w), bias)
    manifest = write_bundle(out, network, vocabulary, model=f"fwfm-{linear}", **options)
    return RandomBundle(
        Path(out), manifest.version, features, linear, v, r, w, bias + math.log(manifest.sampling_rate)
    )
