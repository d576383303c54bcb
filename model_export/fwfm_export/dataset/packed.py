"""A column in the form that the value rule reads, so that each pass over a log starts at the rule itself."""

from typing import Self

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.compiled import kernel
from fwfm.compiled.intrinsics import address
from fwfm.encoding.messagepack import (
    ARRAY_32_TAG,
    HEAD_BYTES,
    array_length,
    enter_array,
    is_array,
    unpack,
    write_bytes,
    write_head,
)
from fwfm.encoding.packing import PADDING, Packed, cells_of, pack

TAIL_BYTES = 1 + len(PADDING)


class PackedColumn(Packed):
    """Values, or lists of them. `data` is one MessagePack array, and then room for the kernels' loads."""

    def __init__(self, data: NDArray[np.uint8], length: int) -> None:
        super().__init__(msgspec.Raw(data[:-TAIL_BYTES].data), length)
        self.data = data

    @classmethod
    def of(cls, column: pl.Series) -> Self:
        packed = np.frombuffer(pack(cells_of(column)), np.uint8)
        return cls(packed[1:], len(column))  # past the head of `pack`'s own array

    def take(self, rows: NDArray[np.int64]) -> Self:
        """`rows` rise, with none repeated."""
        if len(rows) == self.length:
            return self
        return type(self)(_take(self.data, np.ascontiguousarray(rows)), len(rows))

    def series(self) -> pl.Series:
        return pl.Series(msgspec.msgpack.decode(self.packed), strict=False)


@kernel
def _take(data: NDArray[np.uint8], rows: NDArray[np.int64]) -> NDArray[np.uint8]:
    out = np.empty(len(data) + HEAD_BYTES, np.uint8)
    begin = address(out.ctypes.data)
    to = write_head(begin, ARRAY_32_TAG, len(rows))
    at = start = enter_array(address(data.ctypes.data))
    passed = 0
    for row in rows:
        while passed <= row:
            start = at
            values = 1
            if is_array(at):
                values = array_length(at)
                at = enter_array(at)
            for _ in range(values):
                at = unpack(at).end
            passed += 1
        to = write_bytes(to, start, at - start)
    return out[: to - begin + TAIL_BYTES]
