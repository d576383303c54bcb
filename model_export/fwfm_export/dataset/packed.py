"""Columns in the form that the value rule reads, with each distinct cell kept once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.compiled import threaded_kernel
from fwfm.compiled.intrinsics import address
from fwfm.encoding.encoded import Ids, Integers
from fwfm.encoding.messagepack import (
    ARRAY_32_TAG,
    HEAD_BYTES,
    array_length,
    enter_array,
    write_bytes,
    write_head,
)
from fwfm.encoding.packing import PADDING, Packed, cells_of, pack
from fwfm.encoding.scanning import pass_over
from fwfm.encoding.table import fingerprint
from fwfm.encoding.text import Text
from fwfm_export.dataset.numbering import Keys, Numbering

TAIL_BYTES = 1 + len(PADDING)
UNUSED = -1

Bytes = NDArray[np.uint8]


class PackedColumn(Packed):
    """Values, or lists of them. `data` is one MessagePack array, and then room for the kernels' loads."""

    def __init__(self, data: Bytes, length: int) -> None:
        super().__init__(msgspec.Raw(data[:-TAIL_BYTES].data), length)
        self.data = data

    @classmethod
    def of(cls, column: pl.Series) -> Self:
        if column.dtype == pl.List(pl.Datetime):  # with a zone, they would be packed as no scalar is
            column = column.cast(pl.List(pl.String))
        packed = np.frombuffer(pack(cells_of(column)), np.uint8)
        return cls(packed[1:], len(column))  # past the head of `pack`'s own array

    def take(self, places: Ids) -> Self:
        bounds = _bounds(self.data)
        return type(self)(_gather(self.data, bounds[:-1], bounds[1:], places), len(places))

    def lone_values(self) -> pl.Series:
        """Null in place of a list."""
        cells = msgspec.msgpack.decode(self.packed)
        return pl.Series([None if type(cell) is list else cell for cell in cells], strict=False)


@dataclass(frozen=True)
class CodedColumn:
    """Row i has the cell `distinct[codes[i]]`. The cells are in the order of their first appearance."""

    distinct: PackedColumn
    codes: Ids
    firsts: Ids  # for each cell, the first row that has it

    @classmethod
    def of(cls, pieces: Sequence[PackedColumn]) -> Self:
        """The rows of one piece after another."""
        data = np.concatenate([piece.data for piece in pieces])
        heads = np.cumsum([0, *(len(piece.data) for piece in pieces[:-1])])
        starts, ends, keys = _find_cells(data, heads, sum(map(len, pieces)))
        codes, firsts = Numbering().number(keys)
        return cls(PackedColumn(_gather(data, starts, ends, firsts), len(firsts)), codes, firsts)

    @classmethod
    def of_rows(cls, distinct: PackedColumn, codes: Ids, rows: Integers) -> Self:
        """Some of the rows that `codes` describes, with no cell but theirs."""
        new_codes, firsts, used = _renumber(codes, rows, len(distinct))
        if len(rows) < len(codes):
            distinct = distinct.take(used)
        return cls(distinct, new_codes, firsts)


@threaded_kernel
def _find_cells(data: Bytes, heads: Integers, rows: int) -> tuple[Integers, Integers, Keys]:
    """The start, the end and the fingerprint of each cell of the arrays that begin at `heads`."""
    starts = np.empty(rows, np.int64)
    ends = np.empty(rows, np.int64)
    keys = np.empty(rows, np.uint64)
    begin = address(data.ctypes.data)
    row = 0
    for head in heads:
        at = enter_array(begin + head)
        for _ in range(array_length(begin + head)):
            end = pass_over(at)
            starts[row] = at - begin
            ends[row] = end - begin
            keys[row] = fingerprint(Text(at, end - at))
            at = end
            row += 1
    return starts, ends, keys


@threaded_kernel
def _bounds(data: Bytes) -> Integers:
    """Where each cell starts, and then where the last one ends."""
    begin = address(data.ctypes.data)
    bounds = np.empty(array_length(begin) + 1, np.int64)
    at = enter_array(begin)
    bounds[0] = at - begin
    for place in range(1, len(bounds)):
        at = pass_over(at)
        bounds[place] = at - begin
    return bounds


@threaded_kernel
def _gather(data: Bytes, starts: Integers, ends: Integers, places: Ids) -> Bytes:
    size = HEAD_BYTES + TAIL_BYTES
    for place in places:
        size += ends[place] - starts[place]
    out = np.empty(size, np.uint8)
    begin = address(data.ctypes.data)
    to = write_head(address(out.ctypes.data), ARRAY_32_TAG, len(places))
    for place in places:
        to = write_bytes(to, begin + starts[place], ends[place] - starts[place])
    return out


@threaded_kernel
def _renumber(codes: Ids, rows: Integers, cells: int) -> tuple[Ids, Ids, Ids]:
    """New codes for `rows`, and for each new code its first place and its old code."""
    renamed = np.empty(cells, np.int32)
    renamed.fill(UNUSED)
    new_codes = np.empty(len(rows), np.int32)
    firsts = np.empty(cells, np.int32)
    used = np.empty(cells, np.int32)
    count = 0
    for place, row in enumerate(rows):
        code = codes[row]
        if renamed[code] == UNUSED:
            renamed[code] = count
            firsts[count] = place
            used[count] = code
            count += 1
        new_codes[place] = renamed[code]
    return new_codes, firsts[:count], used[:count]
