"""Writes a stream of frames as CSV or Parquet."""

import gzip
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import polars as pl
from polars.io.plugins import register_io_source

from fwfm.bundle.files import put_in_place
from fwfm.errors import FwfmError
from fwfm_export.data.lists import joined

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
ROW_GROUP = 1 << 17
FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
HARMLESS = r"^-([A-Za-z0-9_-]*|\d+(\.\d+)?([eE][-+]?\d+)?)$"  # an id or a negative number can call nothing


def is_standard_output(out: str | os.PathLike[str]) -> bool:
    return os.fspath(out) in ("-", "/dev/stdout")


def write_frames(frames: Iterable[pl.DataFrame], out: str | os.PathLike[str]) -> None:
    """Writes at least one frame in the format that `out` ends in; "-" is CSV on standard output."""
    if is_standard_output(out):
        _write_csv(frames, sys.stdout.buffer, ",")
        return
    name = Path(out).name.lower()
    plain = name.removesuffix(".gz")
    if plain.endswith((".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".ffm", ".zip", ".bz2", ".xz", ".zst")):
        raise FwfmError(f"cannot write {out}: end its name in .csv, .tsv, .csv.gz or .parquet")
    with whole_or_absent(Path(out)) as file, _compressing(file, plain != name) as sink:
        if plain.endswith(PARQUET_SUFFIXES):
            _write_parquet(iter(frames), sink)
        else:
            _write_csv(frames, sink, "\t" if plain.endswith(".tsv") else ",")


@contextmanager
def whole_or_absent(out: Path) -> Iterator[IO[bytes]]:
    """A file that becomes `out` only if the block succeeds."""
    if out.exists() and not out.is_file():  # a device or a pipe must not be replaced
        with out.open("wb") as stream:
            yield stream
        return
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".fwfm-", dir=out.parent) as stage:
        staged = Path(stage, out.name)
        with staged.open("wb") as file:
            yield file
        if out.exists():
            staged.chmod(out.stat().st_mode)
        put_in_place(staged, out)


@contextmanager
def _compressing(file: IO[bytes], wanted: bool) -> Iterator[Any]:
    if wanted:
        with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=1, mtime=0) as compressed:
            yield compressed
    else:
        yield file


def _write_csv(frames: Iterable[pl.DataFrame], sink: IO[bytes], separator: str) -> None:
    for number, frame in enumerate(frames):
        if number == 0:
            header = pl.DataFrame([[name] for name in frame.columns])
            sink.write(_csv(header, separator))
        sink.write(_csv(frame, separator))


def _csv(frame: pl.DataFrame, separator: str) -> bytes:
    inert = pl.DataFrame({column.name: _inert(column) for column in frame})
    return inert.write_csv(include_header=False, separator=separator).encode()


def _inert(column: pl.Series) -> pl.Series:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(column.dtype, pl.List) and not column.dtype.inner.is_nested():
        column = joined(column)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        raise FwfmError(f"CSV cannot hold the column {column.name!r} ({column.dtype}); write a .parquet file")
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.alias("").cast(pl.String)
    formula = text.str.contains(FORMULA)
    if not formula.any():
        return text
    formula &= ~text.str.contains(HARMLESS)
    return pl.select(pl.when(formula).then("'" + text).otherwise(text)).to_series()


def _write_parquet(frames: Iterator[pl.DataFrame], sink: IO[bytes]) -> None:
    first = next(frames)
    failures: list[Exception] = []

    def source(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield from chain([first], frames)
        except Exception as error:  # Polars would wrap it in an error of its own
            failures.append(error)

    try:
        register_io_source(source, schema=first.schema).sink_parquet(sink, row_group_size=ROW_GROUP)
    except pl.exceptions.PolarsError as error:
        raise FwfmError(f"cannot write the Parquet file: {error}") from None
    if failures:
        raise failures[0]
