"""Copies each cell's row out of a table, pooling lists as it goes, in the layouts that the graphs take."""

import numpy as np

from fwfm.compiled import kernel, step
from fwfm.compiled.intrinsics import address, as_index
from fwfm.compiled.vectors import FLOAT_LANES, transpose_block
from fwfm.encoding.encoded import Encoded, Floats, Ids

# An empty array stands for None, so that one compiled form serves every model.
NO_WEIGHTS = np.empty((0, 0), np.float32)


def pooled_by_row(encoded: Encoded, table: Floats) -> Floats:
    """[rows, w, width]."""
    out = np.empty((*encoded.ids.shape, table.shape[1]), np.float32)
    _fill(encoded, table, out)
    return out


def pooled_by_field(encoded: Encoded, table: Floats) -> Floats:
    """[w, width, rows]: a field's dimension lies in one stretch for all rows, which suits matrix products."""
    rows, fields = encoded.ids.shape
    out = np.empty((fields, table.shape[1], rows), np.float32)
    _fill(encoded, table, out, rows_last=True)
    return out


def _fill(encoded: Encoded, table: Floats, out: Floats, rows_last: bool = False) -> None:
    weights = NO_WEIGHTS if encoded.weights is None else encoded.weights
    _copy_rows(table, encoded.ids, weights, out, rows_last)
    if encoded.tails is not None:
        _pool_lists(table, encoded.ids, encoded.tails.lengths, encoded.tails.ids, out, rows_last)


@kernel
def _copy_rows(table: Floats, ids: Ids, weights: Floats, out: Floats, rows_last: bool) -> None:
    rows, fields = ids.shape
    width = table.shape[1]
    if rows_last and min(rows, width) >= FLOAT_LANES:
        _transpose_rows(table, ids, weights, out)
        return
    for field in range(fields):
        for row in range(rows):
            feature = as_index(ids[row, field])
            weight = weights[row, field] if len(weights) else np.float32(1)
            if rows_last:
                for k in range(width):
                    out[field, k, row] = weight * table[feature, k]
            else:
                for k in range(width):
                    out[row, field, k] = weight * table[feature, k]


@step
def _transpose_rows(table: Floats, ids: Ids, weights: Floats, out: Floats) -> None:
    """`_copy_rows` with rows last, a square block at a time. The last block overlaps the one before it."""
    rows, fields = ids.shape
    width = table.shape[1]
    start = address(table.ctypes.data)
    row_bytes = table.strides[0]
    for field in range(fields):
        for first in range(0, rows, FLOAT_LANES):
            row = as_index(min(first, rows - FLOAT_LANES))
            a = start + row_bytes * ids[row, field]
            b = start + row_bytes * ids[row + as_index(1), field]
            c = start + row_bytes * ids[row + as_index(2), field]
            d = start + row_bytes * ids[row + as_index(3), field]
            target = address(out.ctypes.data) + field * out.strides[0] + 4 * np.int64(row)
            for first_k in range(0, width, FLOAT_LANES):
                at = 4 * min(first_k, width - FLOAT_LANES)
                transpose_block((a + at, b + at, c + at, d + at), target + at * rows, 4 * rows)
        for row in range(len(weights)):
            if weights[row, field] != 1:
                for k in range(width):
                    out[field, k, row] *= weights[row, field]


@kernel
def _pool_lists(table: Floats, ids: Ids, lengths: Ids, tail_ids: Ids, out: Floats, rows_last: bool) -> None:
    """Sums in float64: in float32, 1,000 members would cost a score its sixth decimal."""
    rows, fields = ids.shape
    width = table.shape[1]
    end = 0
    for row in range(rows):
        for field in range(fields):
            start = end
            end += lengths[row, field]
            if start == end:
                continue
            share = 1 / (1 + end - start)
            for k in range(width):
                total = np.float64(table[as_index(ids[row, field]), k])
                member = start
                while member < end:
                    total += table[as_index(tail_ids[as_index(member)]), k]
                    member += 1
                if rows_last:
                    out[field, k, row] = total * share
                else:
                    out[row, field, k] = total * share


@kernel
def ownership(owners: Ids, contexts: int) -> Floats:
    """[contexts, rows], 1 where the row has that context. A product with it copies numbers exactly."""
    out = np.empty((contexts, len(owners)), np.float32)
    out.fill(0)
    for row, owner in enumerate(owners):
        out[owner, row] = 1
    return out
