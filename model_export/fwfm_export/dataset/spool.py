"""A table's columns set aside on disk, so that memory holds a part at a time."""

import io
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.errors import BadValue, FwfmError
from fwfm_export.data import Batch, Table
from fwfm_export.data.batch import explain
from fwfm_export.dataset.scratch import Extent, Scratch

log = logging.getLogger(__name__)

SECONDS_BETWEEN_NOTES = 10

Rows = NDArray[np.int64]  # numbers of a table's rows, counted from 0 and rising


class Spool:
    """Each column is kept in chunks, one for each batch of the table. Chunks can be read in any order."""

    def __init__(self, scratch: Scratch, table: Table) -> None:
        self._scratch = scratch
        self._table = table
        self._extents: dict[str, list[Extent]] = {}
        self._starts = [0]  # of each chunk, and then the end

    def fill(self, batches: Iterator[Batch], names: Sequence[str]) -> Iterator[Batch]:
        """Keeps the columns `names` of the batches as they pass, in place of all that it had."""
        noted = time.monotonic()
        self._extents = {name: [] for name in names}
        self._starts = [0]
        for batch in batches:
            self._starts.append(self._starts[-1] + len(batch.frame))
            for name in names:
                self._extents[name].append(self._write(batch.frame.get_column(name)))
            if time.monotonic() > noted + SECONDS_BETWEEN_NOTES:
                noted = time.monotonic()
                log.info("read %s rows", f"{self._starts[-1]:,}")
            yield batch

    def _write(self, column: pl.Series) -> Extent:
        buffer = io.BytesIO()
        frame = column.alias("").to_frame()
        frame.write_ipc_stream(buffer, compression="lz4", compat_level=pl.CompatLevel.oldest())
        return self._scratch.append(buffer.getbuffer())

    def _chunk(self, name: str, index: int) -> pl.Series:
        return pl.read_ipc_stream(self._scratch.read(*self._extents[name][index])).to_series()

    def chunks(self, names: Sequence[str], rows: Rows) -> Iterator[tuple[slice, dict[str, pl.Series]]]:
        """The columns `names` of some rows, in pieces. Each comes after its place within `rows`."""
        bounds = np.searchsorted(rows, self._starts).tolist()
        for index in np.flatnonzero(np.diff(bounds)).tolist():
            place = slice(bounds[index], bounds[index + 1])
            columns = {name: self._chunk(name, index) for name in names}
            if place.stop - place.start < self._starts[index + 1] - self._starts[index]:
                within = pl.Series(rows[place] - self._starts[index], dtype=pl.UInt32)
                columns = {name: column.gather(within) for name, column in columns.items()}
            yield place, columns

    def column(self, name: str) -> Iterator[pl.Series]:
        return (self._chunk(name, index) for index in range(len(self._extents[name])))

    @contextmanager
    def locating(self, rows: Rows, columns: dict[str, pl.Series], cure: str = "") -> Iterator[None]:
        """Gives a value of `columns` that is refused within the block its place in the files."""
        try:
            yield
        except BadValue as error:
            place, reason = explain(error, columns.get(error.field))
            raise self.refusal(int(rows[place]), error.field, reason + cure) from None

    def refusal(self, row: int, name: str, reason: str) -> FwfmError:
        """The row's file and line are found by reading again."""
        for batch in self._table.batches([name]):
            if row < len(batch.frame):
                return FwfmError(f"{batch.where(row)}, column {name!r}: {reason}")
            row -= len(batch.frame)
        return FwfmError(f"{self._table.name}, column {name!r}: {reason}")
