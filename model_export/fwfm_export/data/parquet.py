"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import numpy as np
import polars as pl

from fwfm.errors import FwfmError
from fwfm_export.data.batch import Batch
from fwfm_export.data.files import File, blocks_of
from fwfm_export.data.lists import is_compound
from fwfm_export.data.source import BATCH_CELLS, Source, Wanted

MAGIC = b"PAR1"
UUID_BYTES = 16


class Parquet(Source):
    """A struct's fields are columns with dotted names, and binary values are read as text."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._plain = file  # Parquet is read from its end, so it cannot stay compressed
        with file.stored() as stored:
            compressed = stored.read(len(MAGIC)) != MAGIC
        if compressed:
            with file.content() as data:
                self._plain = file.copied(blocks_of(data))
        with self._scan() as scan:
            schema = scan.collect_schema()
        self._paths: dict[str, pl.Expr] = {}
        self._dtypes: dict[str, pl.DataType] = {}
        for place, (name, dtype) in enumerate(schema.items()):
            self._add(name, pl.nth(place), dtype)
        self.columns = list(self._paths)
        self.compound = [name for name, dtype in self._dtypes.items() if is_compound(dtype)]

    def _add(self, name: str, path: pl.Expr, dtype: pl.DataType) -> None:
        if isinstance(dtype, pl.BaseExtension):
            self._add(name, path.ext.storage(), dtype.ext_storage())  # type: ignore[arg-type]
        elif isinstance(dtype, pl.Array):
            self._add(name, path.arr.to_list(), pl.List(dtype.inner))
        elif isinstance(dtype, pl.Struct):
            for place, field in enumerate(dtype.fields):
                self._add(f"{name}.{field.name}", path.struct[place], field.dtype)  # type: ignore[arg-type]
        else:
            self._paths[name] = path
            self._dtypes[name] = dtype

    def dtype(self, column: str) -> pl.DataType:
        dtype = self._dtypes.get(column, pl.String())
        if dtype == pl.List(pl.Binary):
            return pl.List(pl.String)
        return pl.String() if dtype == pl.Binary else dtype

    def read(self, wanted: Wanted) -> Iterator[Batch]:
        read = 0
        with self._scan() as scan:
            rows = max(scan.select(pl.len()).collect().item(), 1)
            chosen = scan.select(self._paths[name].alias(name) for name in wanted.columns)
            for frame in chosen.collect_batches(chunk_size=max(BATCH_CELLS // len(wanted.columns), 1)):
                frame = pl.DataFrame({column.name: _without_binary(column.alias("")) for column in frame})
                numbers = read + 1 + np.arange(len(frame))
                read += len(frame)
                yield Batch(frame, self.file.name, numbers, "row", read / rows)

    @contextmanager
    def _scan(self) -> Iterator[pl.LazyFrame]:
        try:
            with self._plain.stored() as stream:
                yield pl.scan_parquet(stream)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            reason = str(error).partition("\n")[0]
            raise FwfmError(
                f"{self.file.name} cannot be read as Parquet; is it cut short? {reason}"
            ) from None


def _without_binary(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Binary:
        values = column.drop_nulls().unique()
        texts = pl.Series([_spelt(value) for value in values], dtype=pl.String)
        return column.replace_strict(values, texts, default=None, return_dtype=pl.String)
    if column.dtype == pl.List(pl.Binary):
        lists = [members and [_spelt(each or b"") for each in members] for members in column.to_list()]
        return pl.Series(lists, dtype=pl.List(pl.String))
    return column


def _spelt(value: bytes) -> str:
    """As a request would carry it: text as it is, a UUID in its usual form, and other bytes in hex."""
    with suppress(UnicodeDecodeError):
        text = value.decode()
        if text.isprintable():
            return text
    return str(UUID(bytes=value)) if len(value) == UUID_BYTES else value.hex()
