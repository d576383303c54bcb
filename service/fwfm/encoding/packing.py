"""Python values and data frames' columns as MessagePack, the one form that the kernels read."""

import struct
import sys
from typing import Any

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from fwfm.encoding import kernels
from fwfm.encoding.arrow import packed_strings
from fwfm.encoding.rule import ABSENT_TAG, INEXACT_TAG

ABSENT = msgspec.Raw(bytes([ABSENT_TAG]))
PADDING = " " * 8  # the kernels load whole words
FLOAT32_EXACT_BELOW = 2**24
BULK_ROWS = 256  # below this, Polars' cost per call outweighs what it saves per value


def _plain(value: Any) -> Any:
    """What stands for a value that msgspec cannot pack. A list makes the kernels refuse it by name."""
    if isinstance(value, np.float32 | np.float16):
        if abs(float(value)) >= FLOAT32_EXACT_BELOW:
            return msgspec.Raw(struct.pack(">Bd", INEXACT_TAG, value))
        return float(str(value))  # plain widening would invent digits
    if isinstance(value, np.bool_):
        return bool(value)
    for kind, plain in ((np.integer | int, int), (np.floating | float, float), (str, str.__str__)):
        if isinstance(value, kind):
            return plain(value)
    pandas = sys.modules.get("pandas")
    return None if pandas and (value is pandas.NA or value is pandas.NaT) else []


_encode = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def _packable(value: Any, depth: int) -> Any:
    if depth and isinstance(value, list | tuple):
        return [_packable(item, depth - 1) for item in value]
    try:
        _encode(value)
    except (OverflowError, UnicodeError, RecursionError, TypeError):
        return str(value) if isinstance(value, int) else []
    return value


def pack(*tables: Any) -> NDArray[np.uint8]:
    """Pack lists of lists of values. Integers beyond 64 bits go as their digits."""
    try:
        return np.frombuffer(_encode((*tables, PADDING)), np.uint8)
    except (OverflowError, UnicodeError, RecursionError, TypeError):
        return np.frombuffer(_encode((*_packable(tables, 3), PADDING)), np.uint8)


def packed_list(length: int, items: NDArray[np.uint8]) -> msgspec.Raw:
    return msgspec.Raw(b"".join((b"\xdd", length.to_bytes(4, "big"), items.data)))


def _float32_cells(column: Any) -> Any:
    numbers = np.ascontiguousarray(column, np.float16 if "16" in str(column.dtype) else np.float32)
    if numbers.dtype == np.float16 or (np.abs(numbers) >= FLOAT32_EXACT_BELOW).any():
        return list(numbers)
    return orjson.loads(orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY))  # `_plain`, in bulk


def _polars_cells(series: Any) -> Any:
    import polars as pl

    kind = type(series.dtype)
    if kind in (pl.Float32, pl.Float16):
        return _float32_cells(series.to_numpy())
    if kind in (pl.Date, pl.Time, pl.Datetime, pl.Decimal, pl.Binary, pl.Categorical, pl.Enum):
        series, kind = series.cast(pl.String), pl.String
    if kind is pl.String and len(series) >= BULK_ROWS and (items := packed_strings(series)) is not None:
        return packed_list(len(series), items)
    return series.to_list()


class Prefixed:
    """A column of byte strings that lie end to end, each after its length as 4 little-endian bytes."""

    def __init__(self, data: bytes, length: int) -> None:
        packed = bytearray(5 + len(data) + min(length, len(data)))
        if not kernels.pack_prefixed(data, length, packed):
            raise ValueError("the lengths do not add up")
        self.length, self.packed = length, msgspec.Raw(packed)

    def __len__(self) -> int:
        return self.length


def cells_of(column: Any) -> Any:
    """A list, an array, or a pandas or Polars series, ready for `pack`."""
    if isinstance(column, list | tuple):
        return column
    if isinstance(column, Prefixed):
        return column.packed
    if type(column).__module__.startswith("polars"):
        return _polars_cells(column)
    dtype = column.dtype.categories.dtype if hasattr(column.dtype, "categories") else column.dtype
    if dtype.kind == "f" and getattr(dtype, "itemsize", 8) < 8:
        return _float32_cells(column)
    return column.tolist()
