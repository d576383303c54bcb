"""Which ads pass `where` and `exclude`. A set of ads is one bit for each, in 64-bit words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fwfm.catalogue.catalogue import Catalogue
from fwfm.compiled import kernel
from fwfm.compiled.intrinsics import as_index, trailing_zeros
from fwfm.encoding.encoded import Ids, Integers

Where = Mapping[str, Any]


def as_values(given: Any) -> Sequence[Any]:
    """A lone value is a list of one."""
    return given if isinstance(given, list | tuple) else (given,)


class Passing:
    """The ads of a catalogue that have passed every condition so far."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._words = np.empty(len(catalogue) // 64 + 1, np.int64)
        self._words.fill(-1)
        self._words[-1] = (1 << len(catalogue) % 64) - 1

    def require(self, name: str, given: Any) -> None:
        column = self._catalogue.filter_column(name)
        numbers = column.value_numbers(as_values(given), ("where", name))
        keep_holders(numbers, column.holders, column.starts, self._words)

    def exclude(self, ids: Sequence[Any]) -> None:
        drop_rows(self._catalogue.rows_of(ids, ("exclude",)), self._words)

    def rows(self, most: int) -> Iterator[Ids]:
        """In order, and `most` or fewer at a time. Each array overwrites the one before."""
        out = np.empty(min(most, len(self._catalogue)), np.int32)
        word = 0
        while word < len(self._words):
            count, word = take_rows(self._words, word, out)
            if count:
                yield out[:count]


@kernel
def keep_holders(numbers: Ids, holders: Ids, starts: Integers, words: Integers) -> None:
    held = np.zeros(len(words), np.int64)
    seen = np.zeros(len(starts) // 64 + 1, np.int64)  # so that repeating a value costs nothing
    for number in numbers:
        if not seen[number >> 6] >> (number & 63) & 1:
            seen[number >> 6] |= 1 << (number & 63)
            for place in range(starts[number], starts[number + 1]):
                row = holders[as_index(place)]
                held[as_index(row >> 6)] |= 1 << (row & 63)
    for word in range(len(words)):
        words[word] &= held[word]


@kernel
def drop_rows(rows: Ids, words: Integers) -> None:
    for row in rows:
        if row >= 0:
            words[row >> 6] &= ~(1 << (row & 63))


@kernel
def take_rows(words: Integers, first: int, out: Ids) -> tuple[int, int]:
    """Move rows out of `words`, from the `first` on. Gives their number, and the first word with any left."""
    count = 0
    for word in range(first, len(words)):
        bits = words[word]
        if bits == -1 and count + 64 <= len(out):
            for bit in range(64):
                out[as_index(count + bit)] = 64 * word + bit
            count += 64
            continue
        while bits:
            if count == len(out):
                words[word] = bits
                return count, word
            out[as_index(count)] = 64 * word + trailing_zeros(bits)
            count += 1
            bits &= bits - 1
    return count, len(words)
