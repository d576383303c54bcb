"""Sums over the rows that share a feature."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.compiled import threaded_kernel
from fwfm.encoding.encoded import Ids
from fwfm.outcomes import Amounts
from fwfm_export.dataset.numbering import Keys, Numbering
from fwfm_export.dataset.packed import CodedColumn
from fwfm_export.dataset.spool import Chunk, Rows


@dataclass(frozen=True)
class Tally:
    """Distinct features, each with the first row that has it and the sums of some named amounts."""

    keys: Keys
    first_rows: NDArray[np.int64]
    sums: dict[str, NDArray[np.float64]]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, amount: str) -> NDArray[np.float64]:
        return self.sums[amount]

    def take(self, places: NDArray[Any]) -> "Tally":
        sums = {amount: each[places] for amount, each in self.sums.items()}
        return Tally(self.keys[places], self.first_rows[places], sums)

    def commonest_first(self, amount: str) -> "Tally":
        """Ties keep their order."""
        return self.take(np.argsort(-self[amount], kind="stable"))


class RowAmounts:
    """Named numbers for each of some rows, laid out once for the tallies of many columns."""

    def __init__(self, rows: Rows, /, **amounts: Amounts) -> None:
        self.rows = rows
        self.names = list(amounts)
        self.values = np.stack(list(amounts.values()), axis=1, dtype=np.float32, casting="unsafe")


class Tallier:
    """Adds up `amounts` chunk by chunk. Memory grows with the features, and not with the rows."""

    def __init__(self, amounts: RowAmounts) -> None:
        self._amounts = amounts
        self._numbering = Numbering()
        self._first_rows = [np.zeros(0, np.int64)]
        self._sums = np.zeros((0, len(amounts.names)))

    def add(self, chunk: Chunk, column: CodedColumn, keys: Keys, owners: Rows) -> None:
        """`keys` are the features of the column's distinct cells, and `owners` says whose each is."""
        numbers, firsts = self._numbering.number(keys)
        self._first_rows.append(chunk.rows[column.firsts[owners[firsts]]])
        if self._numbering.count > len(self._sums):
            self._sums = np.pad(self._sums, ((0, self._numbering.count), (0, 0)))
        amounts = self._amounts.values[chunk.place]
        _add(self._sums, numbers, owners, amounts, column.codes, len(column.distinct))

    def tally(self) -> Tally:
        """Features in the order of their first appearance."""
        sums = self._sums[: self._numbering.count].T.copy()
        named = dict(zip(self._amounts.names, sums, strict=True))
        return Tally(self._numbering.keys, np.concatenate(self._first_rows), named)


@threaded_kernel
def _add(
    sums: NDArray[np.float64],
    numbers: Ids,
    owners: Rows,
    amounts: NDArray[np.float32],
    codes: Ids,
    cells: int,
) -> None:
    """Adds each row's amounts to its cell, and then each cell's to its features."""
    width = amounts.shape[1]
    by_cell = np.zeros((cells, width))
    for row, code in enumerate(codes):
        for amount in range(width):
            by_cell[code, amount] += amounts[row, amount]
    for place, number in enumerate(numbers):
        for amount in range(width):
            sums[number, amount] += by_cell[owners[place], amount]
