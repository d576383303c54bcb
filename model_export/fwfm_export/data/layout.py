"""Works out the separator and the header of delimited text from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from fwfm.errors import FwfmError
from fwfm.spelling import fold
from fwfm_export.data.names import LABEL_NAMES

SEPARATORS = "\t;|\x01,"  # a tie goes to the first: values hold commas more often than tabs
SAMPLE_ROWS = 200
VALUE = re.compile(r"[-+]?\d+([.,]\d+)*(E[-+]\d+)?|true|false", re.IGNORECASE)
CRITEO_COUNTS = tuple(f"I{i}" for i in range(1, 14))
CRITEO_FIELDS = (*CRITEO_COUNTS, *(f"C{i}" for i in range(1, 27)))
HASH = re.compile(r"[0-9a-f]{8}")


@dataclass(frozen=True)
class Layout:
    """How a file's lines divide into cells, and where its rows begin."""

    separator: str
    names: tuple[str, ...]  # one for each cell of a row; "" for a column with neither name nor values
    header_line: int = 0  # 0 if there is none
    data_line: int = 1
    padded: bool = False  # a space follows each separator
    numeric: tuple[str, ...] = ()


class Row(NamedTuple):
    """One record of the file's head."""

    first_line: int
    last_line: int
    cells: list[str]  # stripped

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def values(self) -> list[bool]:
        """Which cells look like data rather than names."""
        return [bool(VALUE.fullmatch(cell)) for cell in self.cells]


def find_layout(file: str, head: str, given_names: Sequence[str] = ()) -> Layout:
    """`given_names` are for a file with no header."""
    splits = {separator: _rows(head, separator) for separator in SEPARATORS if separator in head}
    if given_names and not _has_header_of(given_names, splits):
        return _headerless(file, head, splits, given_names)
    for separator, rows in splits.items():
        criteo = _criteo(separator, rows)
        if criteo:
            return criteo
    separator, rows = _best_split(head, splits)
    if not rows:
        raise FwfmError(f"{file}: found no row of column names at its start")
    header = _header(rows)
    below = rows[rows.index(header) + 1 :]
    if not _holds_names(header, below):
        raise FwfmError(
            f"{file}, line {header.first_line}: values where column names belong; "
            "add a header row, or give the names as --columns A,B,C"
        )
    names = tuple(
        name or (f"column_{i + 1}" if any(any(row.cells[i : i + 1]) for row in below) else "")
        for i, name in enumerate(header.cells)
    )
    written = io.StringIO(head, newline="").readlines()[header.first_line - 1]
    padded = written.count(separator + " ") >= len(names) - 1 > 0
    return Layout(separator, names, header.first_line, header.last_line + 1, padded)


def _has_header_of(names: Sequence[str], splits: dict[str, list[Row]]) -> bool:
    """Whether a file has a header after all, as one of several may."""
    folded = set(map(fold, names))
    firsts = (row for rows in splits.values() for row in rows[:5])
    return any(2 * len(folded.intersection(map(fold, row.cells))) > len(folded) for row in firsts)


def _headerless(file: str, head: str, splits: dict[str, list[Row]], names: Sequence[str]) -> Layout:
    splits = splits | {" ": _rows(head, " ")}
    if len(names) == 1:
        return Layout(",", tuple(names))
    widths = {separator: _width(rows) for separator, rows in splits.items()}
    for separator, (width, _) in widths.items():
        trailing = width == len(names) + 1 and not any(row.cells[-1] for row in splits[separator])
        if width == len(names) or trailing:
            padded = head.count(separator + " ") == head.count(separator)
            return Layout(separator, (*names, "")[:width], padded=padded)
    found, _ = _width(_best_split(head, splits)[1])
    raise FwfmError(f"{file} has {found} cell(s) in a row, and --columns gives {len(names)} names")


def _holds_names(header: Row, below: list[Row]) -> bool:
    """Whether a row names the columns, and is not the first of the data. Names may be numbers."""
    if _numbered(header):
        return True
    rows = [row for row in below if len(row.cells) == len(header.cells) and row.cells != header.cells]
    columns = [[row.cells[place] for row in rows] for place in range(len(header.cells))]
    recurring = sum(bool(cell) and cell in column for cell, column in zip(header.cells, columns, strict=True))
    if not any(header.values):
        above_numbers = any(column and all(map(VALUE.fullmatch, column)) for column in columns)
        return above_numbers or recurring <= max(1, header.filled / 2)
    if not recurring and not LABEL_NAMES.isdisjoint(map(fold, header.cells)):
        return True
    if any(row.values == header.values for row in below):
        return False
    above_words = any(
        is_number and len(column) > 2 and not any(map(VALUE.fullmatch, column))
        for is_number, column in zip(header.values, columns, strict=True)
    )
    return 2 * sum(header.values) <= header.filled or (above_words and not recurring)


def _criteo(separator: str, rows: list[Row]) -> Layout | None:
    """Criteo's logs have no header: a label (but for their test set), 13 counts and 26 hashes."""
    width, _ = _width(rows)
    if width < len(CRITEO_FIELDS):
        return None
    table = [row for row in rows if len(row.cells) == width]
    trailing = [""] if width > 40 and not any(row.cells[-1] for row in table) else []  # an empty last cell
    label = width - len(trailing) - len(CRITEO_FIELDS)  # how many cells come before the counts
    counts = [cell for row in table for cell in row.cells[label : label + 13]]
    hashes = [cell for row in table for cell in row.cells[label + 13 :]]
    first = next((row for row in rows if row.filled > 2), table[0])  # below any title
    as_shipped = separator == "\t" and label == 1 and any(first.values[:1])
    if label > 1 or not any(first.values[:14]) or not _mostly(VALUE, counts):
        return None
    if _numbered(first) or not (as_shipped or _mostly(HASH, hashes)):
        return None
    names = ("label", *CRITEO_FIELDS, *trailing) if label else (*CRITEO_FIELDS, *trailing)
    return Layout(separator, names, data_line=first.first_line, numeric=CRITEO_COUNTS)


def _mostly(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in cells) >= sum(map(bool, cells))


def _numbered(row: Row) -> bool:
    """Whether a row names columns by counting them, as pandas does: `label,0,1,2`."""
    numbers = [cell for cell, value in zip(row.cells, row.values, strict=True) if value]
    return len(numbers) > 2 and any(
        numbers == [str(i + start) for i in range(len(numbers))] for start in (0, 1)
    )


def _rows(head: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=separator != " ")
    rows = []
    line = 1
    with suppress(csv.Error):  # reading the file proper reports it, with its line
        for raw in islice(reader, SAMPLE_ROWS):
            rows.append(Row(line, reader.line_num, [cell.strip() for cell in raw]))
            line = reader.line_num + 1
    return [row for row in rows if row.filled]


def _width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows)
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))


def _best_split(head: str, splits: dict[str, list[Row]]) -> tuple[str, list[Row]]:
    """The separator that gives a header and leaves the fewest rows of another width, and its rows."""

    def merit(separator: str) -> tuple[bool, bool, int]:
        rows = splits[separator]
        width, agreeing = _width(rows)
        return width > 1, width > 1 and not any(_header(rows).values), agreeing - len(rows)

    best = max(splits, key=merit, default=None)
    if best and merit(best)[0]:
        return best, splits[best]
    spaced = _rows(head, " ")
    width, agreeing = _width(spaced)
    return (" ", spaced) if width > 1 and agreeing == len(spaced) > 1 else (",", _rows(head, ","))


def _header(rows: list[Row]) -> Row:
    """The row of names, below any title, export details or group names."""
    width, _ = _width(rows)
    table = [row for row in rows if len(row.cells) == width]
    fullest = max(row.filled for row in table)
    # An index column, as pandas writes it, has no name.
    full = next(row for row in table if row.filled + (width > 2 and not row.cells[0]) >= fullest)
    if not any(full.values):
        return full
    return next(row for row in rows if 2 * row.filled > fullest or row is full)
