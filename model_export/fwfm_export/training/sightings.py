"""How often, and how lately, a model has seen each feature."""

import numpy as np
from numpy.typing import NDArray

from fwfm.encoding.values import fingerprints
from fwfm.encoding.vocabulary import AS_IT_STANDS, Vocabulary
from fwfm_export.dataset.log import FeatureCounts

# A feature's fingerprint, the impressions logged with it, and for how long no row has had it, as a share of
# the time after which it is forgotten.
SIGHTING = np.dtype([("key", "<u8"), ("count", "<f4"), ("absence", "<f4")])
MOST_WAITING = 2_000_000  # features, which the fields share equally

Sightings = NDArray[np.void]


def first_sightings(vocabulary: Vocabulary, counts: list[FeatureCounts]) -> tuple[Sightings, list[Sightings]]:
    """A checkpoint's `sightings` and `waiting`, from the counts that gave it its vocabulary."""
    sightings = []
    waiting = []
    for features, seen in zip(vocabulary.features, counts, strict=True):
        known = new_sightings(np.append(np.uint64(0), fingerprints(AS_IT_STANDS, features)), 0)
        found = add_seen(known[1:], seen)
        sightings.append(known)
        waiting.append(most_promising(new_sightings(seen.keys[~found], seen.counts[~found]), len(counts)))
    return np.concatenate(sightings), waiting


def new_sightings(keys: NDArray[np.uint64], counts: NDArray[np.float64] | float) -> Sightings:
    sightings = np.zeros(len(keys), SIGHTING)
    sightings["key"] = keys
    sightings["count"] = counts
    return sightings


def add_seen(sightings: Sightings, seen: FeatureCounts) -> NDArray[np.bool_]:
    """Adds what was seen to the sightings that there are, and says which of those seen had one."""
    _, found, places = np.intersect1d(seen.keys, sightings["key"], assume_unique=True, return_indices=True)
    sightings["count"][places] += seen.counts[found]
    sightings["absence"][places] = 0
    had_one = np.zeros(len(seen.keys), bool)
    had_one[found] = True
    return had_one


def most_waiting(fields: int) -> int:
    return MOST_WAITING // max(fields, 1)


def most_promising(waiting: Sightings, fields: int) -> Sightings:
    """The commonest, and among equals the latest."""
    most = most_waiting(fields)
    if len(waiting) <= most:
        return waiting
    return waiting[np.argsort(waiting["absence"] - waiting["count"], kind="stable")[:most]]
