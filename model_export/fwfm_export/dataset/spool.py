"""A table's columns set aside on disk, so that memory holds a part at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field
from fwfm.encoding.packing import FLOAT32_EXACT_BELOW
from fwfm.errors import BadValue, FwfmError
from fwfm_export.data import Batch, Table
from fwfm_export.data.lists import is_compound
from fwfm_export.dataset.packed import CodedColumn, PackedColumn
from fwfm_export.dataset.scratch import Extent, Scratch
from fwfm_export.workers import in_parallel

# A chunk ends at the first of these. In a longer one more cells repeat, but less fits the processor's cache.
CHUNK_ROWS = 1 << 17
CHUNK_CELLS = 1 << 22
CHUNK_BYTES = 1 << 26

Rows = NDArray[np.int64]  # numbers of a table's rows, counted from 0 and rising


class SpooledColumn(NamedTuple):
    """Where one chunk of a `CodedColumn` lies."""

    distinct: Extent
    distinct_count: int
    codes: Extent


class Spool:
    """The columns of `fields`, in chunks that can be read in any order and by any thread."""

    def __init__(self, scratch: Scratch, table: Table, fields: Sequence[Field]) -> None:
        self.arrays: set[str] = set()  # the columns that the files themselves give as lists
        self._scratch = scratch
        self._table = table
        self._fields = fields
        self._stored: list[dict[str, SpooledColumn]] = []
        self._starts = [0]  # of each chunk, and then the end
        self._waiting: dict[str, list[PackedColumn]] = {field.name: [] for field in fields}
        self._waiting_rows = 0
        self._waiting_bytes = 0

    def add(self, batch: Batch) -> None:
        """`flush` must follow the last batch."""
        for field in self._fields:
            packed = self._packed(batch, field)
            self._waiting[field.name].append(packed)
            self._waiting_bytes += len(packed.data)
        self._waiting_rows += len(batch.frame)
        cells = self._waiting_rows * len(self._fields)
        if self._waiting_rows >= CHUNK_ROWS or cells >= CHUNK_CELLS or self._waiting_bytes >= CHUNK_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._waiting_rows:
            return
        stored = in_parallel(self._store, self._waiting.values())
        self._stored.append(dict(zip(self._waiting, stored, strict=True)))
        self._starts.append(self._starts[-1] + self._waiting_rows)
        self._waiting = {name: [] for name in self._waiting}
        self._waiting_rows = 0
        self._waiting_bytes = 0

    def _packed(self, batch: Batch, field: Field) -> PackedColumn:
        column = batch.frame.get_column(field.name)
        if is_compound(column.dtype):
            raise FwfmError(f"{batch.file}, column {field.name!r}: objects or lists of lists are no field")
        if column.dtype == pl.List:
            self.arrays.add(field.name)
        # The rule marks a large float32 as no id, in a way that only it can read back.
        numeric_float32 = field.kind == "numeric" and column.dtype == pl.Float32
        if numeric_float32 and (column.abs() >= FLOAT32_EXACT_BELOW).any():
            column = column.cast(pl.String).cast(pl.Float64)
        return PackedColumn.of(column)

    def _store(self, pieces: list[PackedColumn]) -> SpooledColumn:
        column = CodedColumn.of(pieces)
        distinct = self._scratch.append(column.distinct.data.data)
        return SpooledColumn(distinct, len(column.distinct), self._scratch.append(column.codes.data))

    def chunks(self, rows: Rows) -> Iterator["Chunk"]:
        """`rows`, divided among the chunks that hold them."""
        bounds = np.searchsorted(rows, self._starts).tolist()
        for index in np.flatnonzero(np.diff(bounds)).tolist():
            place = slice(bounds[index], bounds[index + 1])
            yield Chunk(self, index, place, rows[place])

    def read(self, index: int, name: str, rows: Rows) -> CodedColumn:
        stored = self._stored[index][name]
        data = np.frombuffer(self._scratch.read(*stored.distinct), np.uint8)
        codes = np.frombuffer(self._scratch.read(*stored.codes), np.int32)
        distinct = PackedColumn(data, stored.distinct_count)
        return CodedColumn.of_rows(distinct, codes, rows - self._starts[index])

    def refuse(self, name: str, row: int, reason: str, kind: str = "value_error") -> NoReturn:
        """The row's file and line are found by reading again."""
        for batch in self._table.batches([name]):
            if row < len(batch.frame):
                with batch.locating():
                    raise BadValue(name, row, reason, kind)
            row -= len(batch.frame)
        raise FwfmError(f"{self._table.name}, column {name!r}: {reason}")


@dataclass(frozen=True)
class Chunk:
    """The `rows` that one chunk of a spool holds, and their `place` among those that were asked for."""

    spool: Spool
    index: int
    place: slice
    rows: Rows

    def column(self, name: str) -> CodedColumn:
        return self.spool.read(self.index, name, self.rows)

    @contextmanager
    def locating(self, column: CodedColumn | None = None, cure: str = "") -> Iterator[None]:
        """Gives a refused row, or a refused distinct cell of `column`, its place in the files."""
        try:
            yield
        except BadValue as error:
            rows = self.rows if column is None else self.rows[column.firsts]
            self.spool.refuse(error.field, int(rows[error.row or 0]), error.reason + cure, error.kind)
