"""Any number of files, in any mix of formats, as one table whose columns go by name."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import polars as pl

from fwfm.errors import FwfmError
from fwfm_export.data import jsonl, libffm, parquet
from fwfm_export.data.batch import Batch
from fwfm_export.data.delimited import Delimited
from fwfm_export.data.files import File, find_files
from fwfm_export.data.names import matching, resolve
from fwfm_export.data.numbers import NumberStyle, are_numbers_with_commas
from fwfm_export.data.source import Source, Wanted

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

HEAD = 1 << 16  # bytes that decide a text file's format


def open_table(paths: Paths, *, null_token: str | None = None) -> "Table":
    """Opens files, folders or patterns. A cell that equals `null_token` is missing."""
    names = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not names:
        raise FwfmError("no data files were given")
    files = [file for name in names for file in find_files(os.fspath(name))]
    return Table([_open_source(file) for file in files], null_token)


def _open_source(file: File) -> Source:
    with file.binary() as data:
        start = data.read(len(parquet.MAGIC))
    if start == parquet.MAGIC:
        return parquet.Parquet(file)
    with file.text() as text:
        head = text.read(HEAD).decode()
    if not head.strip():
        raise FwfmError(f"{file.name} is empty")
    first_lines = head.strip().splitlines()[:2]  # two, so that a stray first line is reported as such
    if jsonl.recognises(first_lines):
        return jsonl.JsonLines(file)
    return libffm.Libffm(file) if libffm.recognises(first_lines) else Delimited(file, head)


def _columns(source: Source) -> list[str]:
    return [*source.columns, *(key for key in source.file.partition if key not in source.columns)]


class Table:
    def __init__(self, sources: Sequence[Source], null_token: str | None = None) -> None:
        self.sources = sources
        self.null_token = null_token
        self.name = sources[0].file.name + (f" and {len(sources) - 1} more" if sources[1:] else "")
        self.columns: list[str] = []  # of all files, as the first to have each spells it
        for source in sources:
            self.columns += [name for name in dict.fromkeys(_columns(source)) if name not in self]
        declared = {name for source in sources for name in source.numeric}
        self.numeric = [name for name in self.columns if name in declared]

    def __contains__(self, name: str) -> bool:
        return bool(matching(name, self.columns))

    def resolve(self, name: str) -> str:
        """The column that `name` means, whatever its letter case and spaces."""
        return resolve(name, self.columns, self.name)

    def dtype(self, name: str) -> pl.DataType:
        """The type that all files give this column; text if they differ."""
        dtypes = {source.dtype(self._spellings(source, [name])[name] or name) for source in self.sources}
        return dtypes.pop() if len(dtypes) == 1 else pl.String()

    def with_decimal_commas(self, names: Sequence[str]) -> list[str]:
        """Those of `names` whose first rows are numbers such as 12,5 or 1,234.5."""
        found: set[str] = set()
        for source in [self.sources[0], *(each for each in self.sources[1:] if each.continental)]:
            for batch in islice(self._read(source, self._spellings(source, names), (), False), 1):
                found |= {column.name for column in batch.frame if are_numbers_with_commas(column)}
        return [name for name in names if name in found]

    def batches(
        self, names: Sequence[str], *, numeric: Collection[str] = (), keep_empty: bool = False
    ) -> Iterator[Batch]:
        """All rows in order, under exactly these names. A file that lacks one is refused before any is read.

        Columns in `numeric` get decimal points. A row of bare separators is skipped unless `keep_empty`.
        """
        plans = [(source, self._spellings(source, names)) for source in self.sources]
        return (batch for plan in plans for batch in self._read(*plan, numeric, keep_empty))

    def _spellings(self, source: Source, names: Sequence[str]) -> dict[str, str | None]:
        """Each name as this file spells it, or None where a sparse file never gives it a value."""
        columns = _columns(source)
        spellings = {
            name: None
            if source.sparse and not matching(name, columns) and (name in self or source.implies(name))
            else resolve(name, columns, source.file.name)
            for name in names
        }
        uses = Counter(spellings.values())
        for name, column in spellings.items():
            if column and column != name and uses[column] > 1:  # "Site" cannot be "site" as well
                raise FwfmError(f"{source.file.name} has no column {name!r}, only {column!r}")
        return spellings

    def _read(
        self, source: Source, spellings: dict[str, str | None], numeric: Collection[str], keep_empty: bool
    ) -> Iterator[Batch]:
        stored = {name: column for name, column in spellings.items() if column and column in source.columns}
        wanted = Wanted(
            list(dict.fromkeys(stored.values())) or source.columns[:1],
            {column for name, column in stored.items() if name in numeric},
            keep_empty,
        )
        styles = {
            name: NumberStyle(name, source.continental or name in source.numeric)
            for name in spellings
            if name in numeric
        }
        for batch in source.read(wanted):
            rows = len(batch.frame)
            columns = {}
            for name, spelling in spellings.items():
                if name in stored:
                    column = batch.frame.get_column(stored[name])
                else:
                    value = source.file.partition.get(spelling or "")
                    column = pl.repeat(value, rows, dtype=pl.String, eager=True)
                # Nameless, as Polars takes names such as "*" for patterns.
                column = self._blank_null_token(column.alias(""))
                with batch.locating():
                    columns[name] = styles[name].mend(column) if name in styles else column
            if rows:
                yield replace(batch, frame=pl.DataFrame(columns))

    def _blank_null_token(self, column: pl.Series) -> pl.Series:
        if self.null_token is None or column.dtype.is_nested() or column.dtype == pl.Binary:
            return column
        is_null = column.cast(pl.String).str.strip_chars() == self.null_token
        return column.set(is_null.fill_null(False), None) if is_null.any() else column
