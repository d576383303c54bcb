"""CSV, TSV and their kin.

Polars is quick, but pads short rows in silence and is undefined outside RFC 4180. So it gets the
blocks that are shown to be regular; the csv module gets the others, and names the line at fault.
"""

import csv
import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.errors import FwfmError
from fwfm_export.data.batch import Batch
from fwfm_export.data.files import File
from fwfm_export.data.layout import VALUE, find_layout
from fwfm_export.data.share import Share
from fwfm_export.data.source import Source, Wanted
from fwfm_export.data.text import LineReader, open_text
from fwfm_export.options import DataOptions
from fwfm_export.workers import in_parallel

log = logging.getLogger(__name__)

QUOTE, FEED, RETURN = b'"\n\r'
QUOTING_CURE = 'put the whole value in quotes and write each quote within it as ""'


class Parsed(NamedTuple):
    """One block's rows, and the line on which each starts."""

    frame: pl.DataFrame
    lines: NDArray[np.int64]
    empty: list[int]  # rows that hold nothing but separators


class Unquoted(NamedTuple):
    """A block with no quote, whose rows must end within it."""

    line: int
    block: bytes


class Records(NamedTuple):
    """Where a block's records lie in it. Each ends at its line feed."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    lines: NDArray[np.int64]  # counted from 0


class Delimited(Source):
    """`head` is the file's first lines, which show its layout."""

    def __init__(self, file: File, head: str, options: DataOptions) -> None:
        self.file = file
        self.layout = find_layout(file.name, head, options.columns)
        self._encoding = options.encoding
        self.columns = [name for name in self.layout.names if name]
        self.numeric = self.layout.numeric
        self.continental = self.layout.separator == ";"
        self._told_of_empty_rows = False
        if self.layout.header_line > 1:
            log.info("%s: the column names are on line %d", file.name, self.layout.header_line)

    def read(self, wanted: Wanted) -> Iterator[Batch]:
        cells = {name: self.layout.names.index(name) for name in wanted.columns}
        empty_rows = 0
        empty_lines: list[int] = []  # the first of each block
        with open_text(self.file, self._encoding) as text:
            for _ in range(1, self.layout.data_line):
                text.read()
            for frame, lines, empty in self._parsed_blocks(text, cells, wanted.share):
                empty_lines += lines[empty[:1]].tolist()
                empty_rows += len(empty)
                if empty and not wanted.keep_empty:
                    rows = np.delete(np.arange(len(lines)), empty)
                    frame = frame[rows]
                    lines = lines[rows]
                batch = Batch(frame, self.file.name, lines, done=text.done)
                self._refuse_second_header(batch)
                yield batch
        if empty_rows and not self._told_of_empty_rows:
            self._told_of_empty_rows = True
            fate = "read with every field missing" if wanted.keep_empty else "skipped"
            log.warning(
                "%s: %d empty row(s) %s, from line %d", self.file.name, empty_rows, fate, empty_lines[0]
            )

    def _parsed_blocks(
        self, text: LineReader, cells: dict[str, int], share: Share | None
    ) -> Iterator[Parsed]:
        """Workers take the unquoted blocks. A quoted value may run on, and so move the next block's start."""

        def blocks() -> Iterator[Parsed | Unquoted]:
            for line, block in text.blocks():
                yield self._parse_quoted(block, line, cells, text) if b'"' in block else Unquoted(line, block)

        def parsed(item: Parsed | Unquoted) -> Parsed:
            if isinstance(item, Parsed):
                return item
            line, block = item
            return self._parse_regular(block, line, cells, share) or self._parse_any(block, line, cells, ())

        return in_parallel(parsed, blocks())

    def _parse_quoted(self, block: bytes, line: int, cells: dict[str, int], text: LineReader) -> Parsed:
        parsed = self._parse_regular(block, line, cells)
        if parsed is None and b'\\"' in block:
            block = _with_doubled_quotes(block, self.layout.separator)
            parsed = self._parse_regular(block, line, cells)
        parsed = parsed or self._parse_any(block, line, cells, iter(text.read, b""))
        one_line_each = block.endswith(b"\n") and len(parsed.lines) == text.line - line
        if not one_line_each:
            self._refuse_swallowed_rows(block, line, parsed.lines)
        return parsed

    def _parse_regular(
        self, block: bytes, line: int, cells: dict[str, int], share: Share | None = None
    ) -> Parsed | None:
        separator = self.layout.separator
        width = len(self.layout.names)
        block = block if block.endswith(b"\n") else block + b"\n"
        records = _regular_records(block, ord(separator), width)
        if records is None:
            return None
        starts, ends, lines = records
        data = np.frombuffer(block, np.uint8)
        body = data
        if share:
            chosen = share.has(line + lines)
            body = data[chosen.repeat(ends + 1 - starts)]
            starts, ends, lines = (each[chosen] for each in records)
        # A header of our own: Polars would take a block's first bytes for a mark of compression or encoding.
        header = separator.join(map(str, range(width))).encode() + b"\n"
        frame = pl.read_csv(
            header + body.data,
            separator=separator,
            columns=sorted(cells.values()),
            infer_schema=False,
            null_values="" if b'"' in block else None,  # only a quoted "" needs it, and it is slow
        ).select(pl.col(str(cell)).alias(name) for name, cell in cells.items())
        if self.layout.padded:
            frame = frame.select(pl.all().str.strip_chars_start(" ").replace("", None))
        filler = separator.encode() + b'" \r\n'
        suspects = np.flatnonzero(np.isin(data[starts], list(filler)) & (ends - starts <= 4 * width))
        empty = [row for row in suspects.tolist() if not block[starts[row] : ends[row]].strip(filler)]
        return Parsed(frame, line + lines, empty)

    def _parse_any(self, block: bytes, line: int, cells: dict[str, int], later: Iterable[bytes]) -> Parsed:
        """`later` has the lines after the block, for a quoted value that runs on."""
        own = block.splitlines(keepends=True)
        source = map(bytes.decode, chain(own, later))
        layout = self.layout
        width = len(self.layout.names)
        reader = csv.reader(source, delimiter=layout.separator, skipinitialspace=layout.padded, strict=True)
        rows: list[list[str]] = []
        lines = []
        empty = []
        while reader.line_num < len(own):
            start = line + reader.line_num
            try:
                row = next(reader)
            except csv.Error as error:
                raise FwfmError(
                    f"{self.file.name}, line {start}: a value's quotes do not pair up ({error}); "
                    f"{QUOTING_CURE}"
                ) from None
            if not any(map(str.strip, row)):
                if len(row) <= 1 < width:
                    continue
                empty.append(len(rows))
                row = [""] * width
            if len(row) != width:
                cure = (
                    f"quote values that hold {layout.separator!r}" if len(row) > width else "is it cut short?"
                )
                raise FwfmError(f"{self.file.name}, line {start}: {len(row)} cell(s), not {width}; {cure}")
            rows.append(row)
            lines.append(start)
        columns = {name: [row[cell] or None for row in rows] for name, cell in cells.items()}
        return Parsed(
            pl.DataFrame(columns, dict.fromkeys(cells, pl.String)), np.array(lines, np.int64), empty
        )

    def _refuse_swallowed_rows(self, block: bytes, line: int, starts: NDArray[np.int64]) -> None:
        """Text that was written without quoting may begin with a quote, and a later row's end with one."""
        lines = block.splitlines()
        bounds = np.append(starts - line, len(lines))
        for record in np.flatnonzero(np.diff(bounds) > 1).tolist():
            spanned = [each.decode() for each in lines[bounds[record] : bounds[record + 1]] if each.strip()]
            rows = [each.split(self.layout.separator) for each in spanned]
            if len(rows) > 1 and _look_like_rows(rows, len(self.layout.names)):
                raise FwfmError(
                    f"{self.file.name}, line {starts[record]}: a quote opens here and takes in the next "
                    f"{len(rows) - 1} row(s); {QUOTING_CURE}"
                )

    def _refuse_second_header(self, batch: Batch) -> None:
        first, *others = batch.frame.get_columns()
        if not others:
            return  # one value may well equal its column's name
        for row in first.alias("").str.contains(first.name, literal=True).arg_true():
            if all((column[row] or "").strip("\ufeff ") == column.name for column in (*others, first)):
                raise FwfmError(
                    f"{batch.where(row)}: the header again; remove it, or name the joined files apart"
                )


def _look_like_rows(rows: list[list[str]], width: int) -> bool:
    if any(len(row) != width for row in rows):
        return False
    # In a narrow table, the lines of an address may have the right number of commas by chance.
    return width > 3 or any(all(map(VALUE.fullmatch, column)) for column in zip(*rows, strict=True))


def _with_doubled_quotes(block: bytes, separator: str) -> bytes:
    """Respells the cells that escape their quotes with backslashes, as Spark and MySQL write them."""
    others = rb"[^\r\n" + re.escape(separator).encode() + rb"]"
    quoted_cell = rb'(?<!%b)"((?:[^"\\\r\n]|\\.)*+)"(?!%b)' % (others, others)

    def respell(cell: re.Match[bytes]) -> bytes:
        if b'\\"' not in cell[1]:
            return cell[0]
        return b'"' + re.sub(rb'\\(["\\])', rb"\1", cell[1]).replace(b'"', b'""') + b'"'

    return re.sub(quoted_cell, respell, block)


def _regular_records(block: bytes, separator: int, width: int) -> Records | None:
    """None unless all are RFC 4180 with `width` cells."""
    data = np.frombuffer(block, np.uint8)
    if b"\r" in block and (data[np.flatnonzero(data == RETURN) + 1] != FEED).any():
        return None
    feeds = ends = np.flatnonzero(data == FEED)
    cuts = data == separator
    if b'"' in block:
        is_quote = data == QUOTE
        quotes = np.flatnonzero(is_quote)
        if (
            len(quotes) % 2
            or not np.isin(data[quotes[::2] - 1], (separator, FEED, QUOTE)).all()
            or not np.isin(data[quotes[1::2] + 1], (separator, FEED, RETURN, QUOTE)).all()
        ):
            return None
        unquoted = ~np.logical_xor.accumulate(is_quote)
        cuts &= unquoted
        ends = feeds[unquoted[feeds]]
    starts = np.concatenate(([0], ends[:-1] + 1))
    # Narrow sums are far quicker. One that has wrapped round shows in the total.
    counts = np.add.reduceat(cuts.view(np.uint8), starts, dtype=np.min_scalar_type(width))
    if (counts != width - 1).any() or np.count_nonzero(cuts) != len(starts) * (width - 1):
        return None
    return Records(starts, ends, np.searchsorted(feeds, starts))
