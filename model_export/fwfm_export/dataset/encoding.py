"""A chunk's rows as a model takes them. The server's encoder does the work, once for each distinct cell."""

from collections.abc import Mapping

import numpy as np

from fwfm.encoding.candidates import from_columns
from fwfm.encoding.encoded import Encoded, Tails
from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export.dataset.packed import PackedColumn
from fwfm_export.dataset.spool import Chunk


def encode_columns(vocabulary: Vocabulary, columns: Mapping[str, PackedColumn]) -> Encoded:
    """These fields alone."""
    encoded = vocabulary.look_up(from_columns(columns, None, frozenset()), apart=True)
    encoded.context = None
    return encoded


def encode_chunk(vocabulary: Vocabulary, chunk: Chunk) -> Encoded:
    fields = vocabulary.fields
    ids = np.empty((len(fields), len(chunk.rows)), np.int32)
    weighted: dict[str, PackedColumn] = {}  # encoded row by row, as that is the order of the lists' tails
    for place, field in enumerate(fields):
        column = chunk.column(field.name)
        if field.is_list or field.transform == "scale":
            weighted[field.name] = column.distinct.take(column.codes)
            continue
        with chunk.locating(column):
            distinct_ids = encode_columns(vocabulary, {field.name: column.distinct}).ids[:, 0]
        distinct_ids.take(column.codes, out=ids[place], mode="wrap")  # the default mode copies `out`
    encoded = Encoded(np.arange(len(fields), dtype=np.int32), np.ascontiguousarray(ids.T))
    if weighted:
        with chunk.locating():
            _fill_in(encoded, encode_columns(vocabulary, weighted))
    return encoded


def _fill_in(encoded: Encoded, some: Encoded) -> None:
    encoded.ids[:, some.fields] = some.ids
    encoded.weights = np.ones(encoded.ids.shape, np.float32)
    encoded.weights[:, some.fields] = some.weights
    if some.tails is not None:
        encoded.tails = Tails(np.zeros_like(encoded.ids), some.tails.ids)
        encoded.tails.lengths[:, some.fields] = some.tails.lengths
