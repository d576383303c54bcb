"""Any number of files, in any mix of formats, as one table whose columns go by name."""

import copy
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from fwfm.bundle.manifest import Field
from fwfm.errors import FwfmError
from fwfm.spelling import fold, matching
from fwfm_export.data import foreign, jsonl, libffm, lists, parquet, text
from fwfm_export.data.batch import Batch
from fwfm_export.data.delimited import Delimited
from fwfm_export.data.files import File, find_files
from fwfm_export.data.names import resolve
from fwfm_export.data.numbers import NumberStyle
from fwfm_export.data.share import Share
from fwfm_export.data.source import Source, Wanted
from fwfm_export.options import DataOptions

log = logging.getLogger(__name__)

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Spellings = dict[str, str | None]  # each name as one file spells it; None where a sparse file never has it

HEAD = 1 << 16  # bytes that decide a file's format


def open_table(paths: Paths, options: DataOptions | None = None) -> "Table":
    """Opens files, folders or patterns. Empty files, which Spark leaves among its parts, are passed over."""
    names = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not names:
        raise FwfmError("no data files were given")
    options = options or DataOptions()
    files = [file for name in names for file in find_files(os.fspath(name))]
    opened = [_open_source(file, options) for file in files]
    empty = [file.name for file, source in zip(files, opened, strict=True) if source is None]
    if len(empty) == len(files):
        raise FwfmError(f"{empty[0]} is empty")
    if empty:
        log.info("%d empty file(s) passed over, from %s", len(empty), empty[0])
    return Table([source for source in opened if source], options)


def _open_source(file: File, options: DataOptions) -> Source | None:
    """None for an empty file."""
    with file.content() as data:
        start = data.read(HEAD)
    if start.startswith(parquet.MAGIC):
        return parquet.Parquet(file)
    foreign.refuse_binary(file.name, start)
    with text.open_text(file, options.encoding) as stream:
        opening = stream.start(HEAD)
    if jsonl.recognises(opening):  # before any line is read, as an array may be one long line
        return jsonl.JsonLines(file, opening, options.encoding)

    with text.open_text(file, options.encoding) as stream:
        head = stream.read(HEAD).decode()
    first_lines = head.strip().splitlines()[:2]  # two, so that a stray first line is reported as such
    if first_lines in ([], ["[]"]):
        return None
    if "\0" in first_lines[0]:
        raise FwfmError(f"{file.name} is not text in UTF-8; {text.CURE}")
    if libffm.recognises(first_lines):
        return libffm.Libffm(file, options.encoding)
    if not options.columns:
        foreign.refuse_text(file.name, first_lines)
    return Delimited(file, head, options)


def _columns(source: Source) -> list[str]:
    return [*source.columns, *(key for key in source.file.partition if key not in source.columns)]


class Table:
    """The rows of several files, one file after another."""

    def __init__(self, sources: Sequence[Source], options: DataOptions) -> None:
        self.sources = sources
        self.options = options
        self.name = sources[0].file.name
        if len(sources) > 1:
            self.name += f" and {len(sources) - 1} more"
        self.columns: list[str] = []  # of all files, as the first to have each spells it
        self._folded: set[str] = set()
        for source in sources:
            self.columns += [name for name in dict.fromkeys(_columns(source)) if name not in self]
            self._folded.update(map(fold, _columns(source)))
        self.numeric = {name for source in sources for name in source.numeric}
        self.continental = any(source.continental for source in sources)
        self.compound = {name for source in sources for name in source.compound}
        self._share: Share | None = None

    def share(self, rank: int, count: int) -> "Table":
        """The rows for one of `count` processes, spread evenly over every file. No two shares overlap."""
        table = copy.copy(self)
        table._share = Share(rank, count)
        return table

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._folded

    def resolve(self, name: str) -> str:
        """The column that `name` means, whatever its letter case and spaces."""
        return resolve(name, self.columns, self.name)

    def dtype(self, name: str) -> pl.DataType:
        """The type that all files give this column; text if they differ."""
        dtypes = {source.dtype(self._spellings(source, [name])[name] or name) for source in self.sources}
        return dtypes.pop() if len(dtypes) == 1 else pl.String()

    def only_locates(self, name: str) -> bool:
        """Whether a column is just a key=value folder on the way to the files, and tells none apart."""
        partitions = [source.file.partition for source in self.sources]
        if not any(name in each for each in partitions) or any(name in each.columns for each in self.sources):
            return False
        return any(name not in each for each in partitions) or len({each[name] for each in partitions}) == 1

    def batches(
        self, names: Sequence[str] = (), *, fields: Sequence[Field] = (), keep_empty: bool = False
    ) -> Iterator[Batch]:
        """All rows in order, under exactly these names. A file that lacks one is refused before any is read.

        The columns `names` come as they are, and those of `fields` ready for the value rule.
        A row of bare separators is skipped unless `keep_empty`.
        """
        by_name = {field.name: field for field in fields}
        spellings = [self._spellings(source, [*by_name, *names]) for source in self.sources]
        sizes = [source.file.size for source in self.sources]
        total = sum(sizes)

        def every_batch() -> Iterator[Batch]:
            passed = 0
            for number, size in enumerate(sizes):
                for batch in self._read(number, spellings[number], by_name, keep_empty):
                    yield replace(batch, done=(passed + batch.done * size) / total)
                passed += size

        return every_batch()

    def _spellings(self, source: Source, names: Sequence[str]) -> Spellings:
        columns = _columns(source)
        spellings: Spellings = {}
        for name in names:
            if source.sparse and not matching(name, columns) and (name in self or source.implies(name)):
                spellings[name] = None
            else:
                spellings[name] = resolve(name, columns, source.file.name)
        uses = Counter(spellings.values())
        for name, column in spellings.items():
            if column and column != name and uses[column] > 1:  # "Site" cannot be "site" as well
                raise FwfmError(f"{source.file.name} has no column {name!r}, only {column!r}")
        return spellings

    def _read(
        self, file_number: int, spellings: Spellings, fields: Mapping[str, Field], keep_empty: bool
    ) -> Iterator[Batch]:
        source = self.sources[file_number]
        share = None if self._share is None else replace(self._share, file_number=file_number)
        stored = {name: column for name, column in spellings.items() if column and column in source.columns}
        styles = {
            name: NumberStyle(field, source.continental or name in source.numeric)
            for name, field in fields.items()
            if field.kind == "numeric"
        }
        wanted = Wanted(
            list(dict.fromkeys(stored.values())) or source.columns[:1],
            {column for name, column in stored.items() if name in styles},
            keep_empty,
            share,
        )
        for batch in source.read(wanted):
            if share:
                batch = batch.only(share.has(batch.lines))
            rows = len(batch.frame)
            columns = {}
            for name, spelling in spellings.items():
                if name in stored:
                    # Nameless, as Polars takes names such as "*" for patterns.
                    column = batch.frame.get_column(stored[name]).alias("")
                else:
                    value = source.file.partition.get(spelling or "")
                    column = pl.repeat(value, rows, dtype=pl.String, eager=True)
                if name in fields:
                    with batch.locating():
                        column = self._prepared(column, fields[name], styles.get(name))
                columns[name] = column
            if rows:
                yield replace(batch, frame=pl.DataFrame(columns))

    def _prepared(self, column: pl.Series, field: Field, style: NumberStyle | None) -> pl.Series:
        """Undoes what belongs to the file: its null token, and its way of writing numbers and lists."""
        token = self.options.null_token
        if token is not None and not column.dtype.is_nested():
            is_null = (column.cast(pl.String).str.strip_chars() == token).fill_null(False)
            column = column.set(is_null, None) if is_null.any() else column
        if style:
            return style.mend(column)
        if not field.is_list or column.dtype != pl.String:
            return column
        if lists.are_printed_arrays(column):
            return lists.parse_printed_arrays(column)
        for name, separator in self.options.lists.items():
            if fold(name) == fold(field.name) and separator != field.separator:
                return column.str.split(separator)
        return column
