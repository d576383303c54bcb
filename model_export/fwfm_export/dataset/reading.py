"""Reads the files once and sets them aside by column, so that one column at a time is in memory."""

import io
import logging
import time
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field
from fwfm.encoding.values import features, fingerprints
from fwfm.errors import BadValue, FwfmError
from fwfm_export.data import Batch, Table
from fwfm_export.data.labels import read_labels
from fwfm_export.dataset.scratch import Extent, Scratch

log = logging.getLogger(__name__)

SECONDS_BETWEEN_NOTES = 10


class RawRows:
    """The rows of one table after another. Rows are counted from 0 across all of them."""

    def __init__(self, scratch: Scratch, label: str) -> None:
        self._scratch, self._label = scratch, label
        self._extents: dict[str, list[Extent]] = {}
        self._starts = [0]  # of each batch, and the end
        self._tables: list[tuple[int, Table]] = []
        self.labels: NDArray[np.uint8] = np.empty(0, np.uint8)

    def add(self, table: Table, names: Sequence[str], numeric: Collection[str]) -> NDArray[np.int64]:
        """Gives the rows that `table` has become."""
        first, labels, noted = len(self.labels), [self.labels], time.monotonic()
        self._tables.append((first, table))
        for batch in table.batches([*names, self._label], numeric=numeric):
            labels.append(read_labels(batch, self._label))
            self._starts.append(self._starts[-1] + len(batch.frame))
            for name in names:
                self._extents.setdefault(name, []).append(self._set_aside(batch.frame.get_column(name)))
            if time.monotonic() > noted + SECONDS_BETWEEN_NOTES:
                noted = time.monotonic()
                log.info("read %s rows", f"{self._starts[-1]:,}")
        self.labels = np.concatenate(labels)
        if len(self.labels) == first:
            raise FwfmError(f"{table.name} has no rows")
        return np.arange(first, len(self.labels))

    def _set_aside(self, column: pl.Series) -> Extent:
        buffer = io.BytesIO()
        column.to_frame().write_ipc_stream(buffer, compression="lz4", compat_level=pl.CompatLevel.oldest())
        return self._scratch.append(buffer.getbuffer())

    def _chunk(self, name: str, index: int) -> pl.Series:
        return pl.read_ipc_stream(self._scratch.read(*self._extents[name][index])).to_series()

    def chunks(self, name: str) -> Iterator[tuple[int, pl.Series]]:
        """Each stretch of a column, after the row where it starts."""
        return ((self._starts[index], self._chunk(name, index)) for index in range(len(self._extents[name])))

    def keys(self, field: Field) -> NDArray[np.uint64]:
        """Each row's feature as a number. A refused value's `row` counts from the very first."""
        keys = np.empty(len(self.labels), np.uint64)
        for start, chunk in self.chunks(field.name):
            try:
                keys[start : start + len(chunk)] = fingerprints(field, chunk)
            except BadValue as error:
                raise BadValue(field.name, start + (error.row or 0), error.reason) from None
        return keys

    def features(self, field: Field, rows: NDArray[np.integer]) -> list[str]:
        """The features of some rows, in the order given."""
        order = np.argsort(rows)
        rising, found = rows[order], np.empty(len(rows), object)
        bounds = np.searchsorted(rising, self._starts)
        for index in np.flatnonzero(np.diff(bounds)).tolist():
            part = slice(bounds[index], bounds[index + 1])
            values = self._chunk(field.name, index).gather(rising[part] - self._starts[index])
            found[order[part]] = features(field, values)
        return list(found)

    def where(self, row: int) -> str:
        """A row's file and line, found by reading again."""
        start, table = next(each for each in reversed(self._tables) if each[0] <= row)
        batches: Iterator[Batch] = table.batches([self._label])
        batch = next(batches)
        while start + len(batch.frame) <= row:
            start, batch = start + len(batch.frame), next(batches)
        return batch.where(row - start)
