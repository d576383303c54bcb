"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl

from fwfm.errors import FwfmError
from fwfm_export.data.batch import Batch
from fwfm_export.data.files import File
from fwfm_export.data.source import Source, Wanted

MAGIC = b"PAR1"
BATCH_CELLS = 1 << 19


class Parquet(Source):
    def __init__(self, file: File) -> None:
        self.file = file
        with file.path.open("rb") as stored:
            compressed = stored.read(len(MAGIC)) != MAGIC
        if compressed:  # Parquet is read from its end
            with file.binary() as data:
                file.spool(data)
        with self._explaining():
            self.schema = self._scan().collect_schema()
        self.columns = self.schema.names()

    def dtype(self, column: str) -> pl.DataType:
        return self.schema.get(column, pl.String())

    def read(self, wanted: Wanted) -> Iterator[Batch]:
        scan = self._scan().select(pl.nth([self.columns.index(name) for name in wanted.columns]))
        row = 1
        with self._explaining():
            for frame in scan.collect_batches(chunk_size=BATCH_CELLS // len(wanted.columns)):
                yield Batch(frame, self.file.name, np.arange(row, row + len(frame)), "row")
                row += len(frame)

    def _scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.file.path.absolute(), glob=False, hive_partitioning=False)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            reason = str(error).partition("\n")[0]
            raise FwfmError(
                f"{self.file.name} cannot be read as Parquet; is it cut short? {reason}"
            ) from None
