"""A table's columns set aside on disk, so that memory holds a part at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field
from fwfm.encoding.packing import FLOAT32_EXACT_BELOW
from fwfm.errors import BadValue, FwfmError
from fwfm_export.data import Batch, Table
from fwfm_export.data.lists import is_compound
from fwfm_export.dataset.packed import PackedColumn
from fwfm_export.dataset.scratch import Extent, Scratch

Rows = NDArray[np.int64]  # numbers of a table's rows, counted from 0 and rising


class Spool:
    """The columns of `fields`, each in one chunk for every batch. Chunks can be read in any order."""

    def __init__(self, scratch: Scratch, table: Table, fields: Sequence[Field]) -> None:
        self._scratch = scratch
        self._table = table
        self._fields = fields
        self._extents: dict[str, list[Extent]] = {field.name: [] for field in fields}
        self._starts = [0]  # of each chunk, and then the end
        self.arrays: set[str] = set()  # the columns that the files themselves give as lists

    def add(self, batch: Batch) -> None:
        self._starts.append(self._starts[-1] + len(batch.frame))
        for field in self._fields:
            column = batch.frame.get_column(field.name)
            if is_compound(column.dtype):
                raise FwfmError(
                    f"{batch.file}, column {field.name!r}: objects or lists of lists are no field"
                )
            if column.dtype == pl.List:
                self.arrays.add(field.name)
            # The rule marks a large float32 as no id, in a way that only it can read back.
            numeric_float32 = field.kind == "numeric" and column.dtype == pl.Float32
            if numeric_float32 and (column.abs() >= FLOAT32_EXACT_BELOW).any():
                column = column.cast(pl.String).cast(pl.Float64)
            self._extents[field.name].append(self._scratch.append(PackedColumn.of(column).data.data))

    def chunks(self, names: Sequence[str], rows: Rows) -> Iterator[tuple[slice, dict[str, PackedColumn]]]:
        """The columns `names` of some rows, in pieces. Each comes after its place within `rows`."""
        bounds = np.searchsorted(rows, self._starts).tolist()
        for index in np.flatnonzero(np.diff(bounds)).tolist():
            place = slice(bounds[index], bounds[index + 1])
            within = rows[place] - self._starts[index]
            yield place, {name: self._chunk(name, index).take(within) for name in names}

    def _chunk(self, name: str, index: int) -> PackedColumn:
        data = np.frombuffer(self._scratch.read(*self._extents[name][index]), np.uint8)
        return PackedColumn(data, self._starts[index + 1] - self._starts[index])

    @contextmanager
    def locating(self, rows: Rows, cure: str = "") -> Iterator[None]:
        """Gives a value of these rows that is refused within the block its place in the files."""
        try:
            yield
        except BadValue as error:
            self.refuse(error.field, int(rows[error.row or 0]), error.reason + cure, error.kind)

    def refuse(self, name: str, row: int, reason: str, kind: str = "value_error") -> NoReturn:
        """The row's file and line are found by reading again."""
        for batch in self._table.batches([name]):
            if row < len(batch.frame):
                with batch.locating():
                    raise BadValue(name, row, reason, kind)
            row -= len(batch.frame)
        raise FwfmError(f"{self._table.name}, column {name!r}: {reason}")
