"""Works out the separator and the header of delimited text from its first lines."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from fwfm.errors import FwfmError

SEPARATORS = "\t;|\x01,"  # a tie goes to the first: values hold commas more often than tabs
SAMPLE_ROWS = 200
VALUE = re.compile(r"[-+]?\d+([.,]\d+)?|true|false", re.IGNORECASE)
CRITEO_COUNTS = tuple(f"I{i}" for i in range(1, 14))
CRITEO_FIELDS = (*CRITEO_COUNTS, *(f"C{i}" for i in range(1, 27)))
CRITEO_ROW = re.compile(r"(?P<label>[01]\t)?((-?\d+(\.0)?)?\t){13}(([0-9a-f]{8})?\t){25}([0-9a-f]{8})?")


@dataclass(frozen=True)
class Layout:
    separator: str
    names: tuple[str, ...]  # one for each cell of a row; "" for a column with neither name nor values
    header_line: int = 0  # 0 if there is none
    data_line: int = 1
    padded: bool = False  # a space follows each separator
    numeric: tuple[str, ...] = ()


class Row(NamedTuple):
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


def find_layout(file: str, head: str) -> Layout:
    if criteo := CRITEO_ROW.fullmatch(head.lstrip("\r\n").splitlines()[0]):
        names = ("label", *CRITEO_FIELDS) if criteo["label"] else CRITEO_FIELDS
        return Layout("\t", names, numeric=CRITEO_COUNTS)
    separator, rows = _split(head)
    if not rows:
        raise FwfmError(f"{file}: found no row of column names at its start")
    header = _header(rows)
    below = rows[rows.index(header) + 1 :]
    numbered = header.cells == [str(i) for i in range(len(header.cells))]
    if any(header.values) and not numbered and any(row.values == header.values for row in below):
        raise FwfmError(
            f"{file}, line {header.first_line}: values where column names belong; add a header row"
        )
    names = tuple(
        name or (f"column_{i + 1}" if any(any(row.cells[i : i + 1]) for row in below) else "")
        for i, name in enumerate(header.cells)
    )
    written = io.StringIO(head, newline="").readlines()[header.first_line - 1]
    padded = written.count(separator + " ") >= len(names) - 1 > 0
    return Layout(separator, names, header.first_line, header.last_line + 1, padded)


def _rows(head: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=separator != " ")
    rows, line = [], 1
    with suppress(csv.Error):  # reading the file proper reports it, with its line
        for raw in islice(reader, SAMPLE_ROWS):
            rows.append(Row(line, reader.line_num, [cell.strip() for cell in raw]))
            line = reader.line_num + 1
    return [row for row in rows if row.filled]


def _width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows)
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))


def _split(head: str) -> tuple[str, list[Row]]:
    """The separator that gives a header and leaves the fewest rows of another width, and its rows."""
    splits = {separator: _rows(head, separator) for separator in SEPARATORS if separator in head}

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
