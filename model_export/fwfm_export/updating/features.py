"""Which features a model gains from new rows, and which it forgets."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export.dataset.columns import is_frequent
from fwfm_export.dataset.log import FeatureCounts
from fwfm_export.training.checkpoint import Checkpoint
from fwfm_export.training.sightings import Sightings, add_seen, most_promising, new_sightings

MAINSTAY = 0.05  # a feature with this share of its field's impressions, such as a weekday, is never forgotten


@dataclass(frozen=True)
class Growth:
    """A checkpoint with its new vocabulary. It scores the new rows exactly as it did with the old."""

    checkpoint: Checkpoint
    added: int
    dropped: int


@dataclass(frozen=True)
class FieldGrowth:
    """One field's features afterwards: those that it keeps, then those that it gains."""

    kept: NDArray[np.int64]  # places in the field, NULL's first
    gained: list[str]
    sightings: Sightings
    waiting: Sightings


def grow(checkpoint: Checkpoint, counts: list[FeatureCounts], ageing: float) -> Growth:
    """A new feature starts as a copy of NULL, with no evidence. `ageing` adds to every feature's absence."""
    old = checkpoint.vocabulary
    fields = [_grow_field(checkpoint, place, seen, ageing) for place, seen in enumerate(counts)]
    features = [
        [listed[place - 1] for place in field.kept[1:].tolist()] + field.gained
        for listed, field in zip(old.features, fields, strict=True)
    ]
    sources = np.concatenate(
        [
            null + np.append(field.kept, np.zeros(len(field.gained), np.int64))
            for null, field in zip(old.offsets, fields, strict=True)
        ]
    )
    vocabulary = Vocabulary.build(old.fields, features)
    is_new = np.isin(sources, old.offsets)
    is_new[vocabulary.offsets] = False

    tables = checkpoint.network.tables
    grown_tables = {name: table[torch.from_numpy(sources)] for name, table in tables.items()}
    grown = replace(
        checkpoint,
        network=copy.deepcopy(checkpoint.network, {id(tables): grown_tables}),
        vocabulary=vocabulary,
        evidence=np.where(is_new, 0, checkpoint.evidence[sources]),
        sightings=np.concatenate([field.sightings for field in fields]),
        waiting=[field.waiting for field in fields],
        passing=np.flatnonzero(is_new),
    )
    added = int(is_new.sum())
    return Growth(grown, added, old.size + added - vocabulary.size)


def _grow_field(checkpoint: Checkpoint, place: int, seen: FeatureCounts, ageing: float) -> FieldGrowth:
    null = checkpoint.vocabulary.offsets[place]
    known = checkpoint.sightings[null : null + checkpoint.vocabulary.sizes[place]].copy()
    waiting = checkpoint.waiting[place].copy()
    known["absence"] += ageing
    waiting["absence"] += ageing
    is_known = add_seen(known[1:], seen)

    # The waiting features that the rows have again bring their counts along.
    totals = seen.counts.copy()
    _, again, earlier = np.intersect1d(seen.keys, waiting["key"], assume_unique=True, return_indices=True)
    totals[again] += waiting["count"][earlier]
    admitted = ~is_known & is_frequent(replace(seen, counts=totals), checkpoint.options.min_count or 1)
    rare = ~is_known & ~admitted
    waiting = np.delete(waiting, earlier)
    waiting = np.concatenate([new_sightings(seen.keys[rare], totals[rare]), waiting[waiting["absence"] < 1]])

    stays = (known["absence"] < 1) | (known["count"] >= MAINSTAY * known["count"].sum())
    stays[0] = True
    if seen.field.transform == "buckets":
        stays[:] = True
    sightings = np.concatenate([known[stays], new_sightings(seen.keys[admitted], totals[admitted])])
    waiting = most_promising(waiting, len(checkpoint.waiting))
    return FieldGrowth(np.flatnonzero(stays), seen.spell(admitted), sightings, waiting)
