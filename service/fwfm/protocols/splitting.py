"""Cutting a large body between candidates, without decoding them."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np

from fwfm.compiled import kernel
from fwfm.compiled.intrinsics import load8, load32
from fwfm.encoding.encoded import Integers

BYTES_PER_STEP = 2**18
QUOTE, BACKSLASH, COMMA, OPEN_BRACKET, CLOSE_BRACKET, OPEN_BRACE, CLOSE_BRACE = b'"\\,[]{}'


@dataclass(frozen=True)
class UndecodedColumn:
    """One item for each candidate. Item i begins at `starts[i]`, and the last of `starts` is their end."""

    data: memoryview
    starts: Integers

    def __len__(self) -> int:
        return len(self.starts) - 1

    def grouped(self, size: int) -> "UndecodedColumn":
        """The same bytes, with every `size` items taken as one."""
        return UndecodedColumn(self.data, self.starts[::size])

    def binary(self, rows: slice) -> memoryview:
        return self.data[self.starts[rows.start] : self.starts[rows.stop]]

    def json(self, rows: slice) -> msgspec.Raw:
        """A JSON array of these rows. Each item ends in a comma or a bracket, and the last one's goes."""
        return msgspec.Raw(b"".join((b"[", self.binary(rows)[:-1], b"]")))


def is_json_array(value: msgspec.Raw) -> bool:
    return memoryview(value)[0] == OPEN_BRACKET


def json_column(array: msgspec.Raw, most_items: int) -> Generator[None, None, UndecodedColumn]:
    """Find the items of a valid JSON array, pausing now and then. It stops at one more than `most_items`."""
    text = np.frombuffer(array, np.uint8)
    starts = np.ones(min(most_items + 2, len(text)), np.int64)
    found = 1
    while starts[found - 1] < len(text) and found < len(starts):
        found = _find_json_items(text.ctypes.data, len(text), starts, found)
        yield None
    return UndecodedColumn(text.data, starts[:found])


def prefixed_column(data: memoryview, items: int) -> UndecodedColumn | None:
    """Find so many strings that each follow their length in four bytes; None if the data is not that."""
    if 4 * items > len(data):
        return None
    starts = np.zeros(items + 1, np.int64)
    _find_prefixed_items(np.frombuffer(data, np.uint8).ctypes.data, len(data), starts)
    return UndecodedColumn(data, starts) if starts[-1] == len(data) else None


def row_ranges(columns: Sequence[UndecodedColumn], most_bytes: int, most_rows: int) -> list[slice]:
    """Equally costly runs of rows, each within about both limits."""
    rows = len(columns[0])
    cost = np.sum([column.starts - column.starts[0] for column in columns], axis=0) / most_bytes
    cost = np.maximum(cost, np.arange(rows + 1) / most_rows)
    cuts = np.searchsorted(cost, np.linspace(0, cost[-1], int(np.ceil(cost[-1])) + 1))
    return [slice(start, stop) for start, stop in pairwise(np.unique(cuts).tolist())]


@kernel
def _find_json_items(text: int, length: int, starts: Integers, found: int) -> int:
    """Go on from the last item that was `found`, for about one step. Gives how many are found then."""
    at = text + starts[found - 1]
    pause_at = at + BYTES_PER_STEP
    depth = 0
    while at < text + length:
        byte = load8(at)
        at += 1
        if byte == QUOTE:
            while load8(at) != QUOTE:
                if load8(at) == BACKSLASH:
                    at += 1
                at += 1
            at += 1
        elif depth == 0 and byte in (COMMA, CLOSE_BRACKET):
            starts[found] = at - text
            found += 1
            if found == len(starts) or at > pause_at:
                break
        elif byte in (OPEN_BRACKET, OPEN_BRACE):
            depth += 1
        elif byte in (CLOSE_BRACKET, CLOSE_BRACE):
            depth -= 1
    return found


@kernel
def _find_prefixed_items(data: int, length: int, starts: Integers) -> None:
    for item in range(len(starts) - 1):
        if starts[item] + 4 > length:
            return
        starts[item + 1] = starts[item] + 4 + load32(data + starts[item])


def compile_kernels() -> None:
    list(json_column(msgspec.Raw(b"[1]"), 1))
    prefixed_column(memoryview(bytes(4)), 1)
