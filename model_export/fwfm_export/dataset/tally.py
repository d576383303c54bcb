"""Sums over the rows that share a feature."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.compiled import kernel, step
from fwfm.outcomes import Amounts
from fwfm_export.dataset.spool import Rows

FIRST_CAPACITY = 1 << 12  # features; it doubles, and so stays a power of two
EMPTY = -1

Keys = NDArray[np.uint64]  # features' fingerprints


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


def tally_keys(pieces: Iterable[tuple[Keys, Rows]], amounts: RowAmounts) -> Tally:
    """Features in the order of their first appearance. Memory grows with them, and not with the rows.

    Each piece has keys, and for each key its place among the rows of `amounts`.
    """
    slots = np.zeros(0, np.int32)
    keys = np.zeros(0, np.uint64)
    firsts = np.zeros(0, np.int64)
    sums = np.zeros((0, len(amounts.names)))
    count = 0
    for piece, places in pieces:
        done = 0
        while done < len(piece):
            if count == len(keys):
                more = max(count, FIRST_CAPACITY)
                keys, firsts, sums = (_lengthened(each, more) for each in (keys, firsts, sums))
                slots = _slots_of(keys, count)
            done, count = _add(piece, places, amounts.values, done, slots, keys, firsts, sums, count)
    named = {name: sums[:count, place].copy() for place, name in enumerate(amounts.names)}
    return Tally(keys[:count], amounts.rows[firsts[:count]], named)


def _lengthened(array: NDArray[Any], more: int) -> NDArray[Any]:
    return np.concatenate([array, np.zeros((more, *array.shape[1:]), array.dtype)])


@step
def _slot(key: np.uint64, slots: NDArray[np.int32], keys: Keys) -> int:
    """Where an open-addressed table has the index of `key` within `keys`, or would have."""
    mask = len(slots) - 1
    slot = np.int64(key) & mask
    while slots[slot] != EMPTY and keys[slots[slot]] != key:
        slot = (slot + 1) & mask
    return int(slot)


@kernel
def _slots_of(keys: Keys, count: int) -> NDArray[np.int32]:
    slots = np.full(2 * len(keys), EMPTY, np.int32)
    for index in range(count):
        slots[_slot(keys[index], slots, keys)] = index
    return slots


@kernel
def _add(
    piece: Keys,
    places: Rows,
    amounts: NDArray[np.float32],
    start: int,
    slots: NDArray[np.int32],
    keys: Keys,
    firsts: Rows,
    sums: NDArray[np.float64],
    count: int,
) -> tuple[int, int]:
    """Adds `piece` from `start` on, until `keys` is full. Gives where it stopped, and the new `count`."""
    for at in range(start, len(piece)):
        slot = _slot(piece[at], slots, keys)
        if slots[slot] == EMPTY:
            if count == len(keys):
                return at, count
            slots[slot] = count
            keys[count] = piece[at]
            firsts[count] = places[at]
            count += 1
        for amount in range(amounts.shape[1]):
            sums[slots[slot], amount] += amounts[places[at], amount]
    return len(piece), count
