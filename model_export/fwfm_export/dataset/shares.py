"""One vocabulary and one set of validation rows, from processes that each hold a share of a log."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import torch

from fwfm.bundle.manifest import Field
from fwfm_export import processes
from fwfm_export.dataset.columns import SettledColumn, is_frequent
from fwfm_export.dataset.log import ClickLog, FeatureCounts, Part
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.dataset.scratch import Scratch
from fwfm_export.examples import Examples
from fwfm_export.training.sightings import most_waiting


def agreed_columns(
    log: ClickLog, train: Part, own: list[SettledColumn], min_count: int
) -> list[SettledColumn]:
    """The fields as the first process's share decided them, with the features of all shares."""
    own_counts = {column.field.name: column.counts for column in own}
    fields = _agreed_fields([column.field for column in own])
    if [_as_read(field) for field in fields] != [_as_read(column.field) for column in own]:
        log.read(fields)
    columns = []
    for field in fields:
        counts = own_counts.get(field.name)
        if counts is None or counts.field != field:
            counts = log.count(field, train)
        columns.append(_of_all_shares(counts, min_count, most_waiting(len(fields))))
    return columns


def _agreed_fields(own: list[Field]) -> list[Field]:
    """A word that means missing may stand in one share only."""
    proposals = processes.from_each(own)
    fields = []
    for field in proposals[0]:
        alike = [each for each in chain(*proposals) if (each.name, each.kind) == (field.name, field.kind)]
        tokens = dict.fromkeys(token for each in alike for token in each.null_tokens)
        fields.append(field.model_copy(update={"null_tokens": tuple(tokens)}))
    return fields


def _as_read(field: Field) -> Field:
    """Without what has no bearing on how the table prepares its cells."""
    return field.model_copy(update={"edges": ()})


def _of_all_shares(own: FeatureCounts, min_count: int, most_rare: int) -> SettledColumn:
    """A frequent feature has at least an even part of `min_count` in some share. Only such are exchanged.

    The counts of the other features stay this share's. None can be spelt afterwards.
    """
    likely = is_frequent(own, math.floor(min_count / processes.count()))
    # Asked for counts too, numpy sorts. Else it hashes, which is 30 times slower for fingerprints.
    keys, _ = np.unique(np.concatenate(processes.from_each(own.keys[likely])), return_counts=True)
    _, shared, places = np.intersect1d(keys, own.keys, assume_unique=True, return_indices=True)
    counts = np.zeros(len(keys))
    counts[shared] = own.counts[places]
    processes.add_up(torch.from_numpy(counts))
    frequent = is_frequent(replace(own, keys=keys, counts=counts), min_count)

    # The first process that has a frequent feature spells it.
    spellers = np.full(len(keys), processes.count())
    holdings = processes.from_each(shared[frequent[shared]])
    for rank in reversed(range(processes.count())):
        spellers[holdings[rank]] = rank
    texts = np.empty(len(keys), object)
    for rank, spelt in enumerate(
        processes.from_each(own.spell(places[spellers[shared] == processes.rank()]))
    ):
        texts[spellers == rank] = spelt

    order = np.argsort(-counts, kind="stable")
    all_keys = np.concatenate([keys[order], np.delete(own.keys, places)])
    all_counts = np.concatenate([counts[order], np.delete(own.counts, places)])
    features = texts[order[frequent[order]]].tolist()
    agreed = replace(own, keys=all_keys, counts=all_counts, first_rows=np.zeros(len(all_keys), np.int64))
    return SettledColumn(agreed, features, len(all_keys) - len(features)).trimmed(most_rare)


def all_held_out(scratch: Scratch, own: Iterator[Examples], rows: int) -> StoredExamples:
    """The first process, which judges the model, gets everyone's. The others keep their own `rows`."""
    return StoredExamples(scratch, _gathered(own), sum(processes.to_first(rows)) or rows)


def _gathered(own: Iterator[Examples]) -> Iterator[Examples]:
    """A piece from each process at a time."""
    while True:
        piece = next(own, None)
        if not processes.total(piece is not None):
            return
        pieces = processes.to_first(piece) or [piece]
        yield from (each for each in pieces if each is not None)
