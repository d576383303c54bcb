"""Python values and data frames' columns as MessagePack, the one form that the kernels read."""

import struct
import sys
from typing import Any

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from fwfm.compiled import kernel
from fwfm.compiled.intrinsics import address, load32, store8
from fwfm.encoding.arrow import packed_strings
from fwfm.encoding.encoded import Integers
from fwfm.encoding.messagepack import (
    ABSENT_TAG,
    ARRAY_32_TAG,
    HEAD_BYTES,
    INEXACT_TAG,
    NIL_TAG,
    address_of,
    enter_array,
    unpack,
    write_bytes,
    write_head,
    write_string,
)

ABSENT = msgspec.Raw(bytes([ABSENT_TAG]))
PADDING = " " * 8  # the kernels load whole words
FLOAT32_EXACT_BELOW = 2**24
BULK_ROWS = 256  # below this, Polars' cost per call outweighs what it saves per value
NO_LIST = -1  # the length of a null among lists
REFUSED: dict[str, str] = {}  # stands for what cannot be packed: the kernels refuse a map, and name its place


def _is_polars(value: Any) -> bool:
    return type(value).__module__.startswith("polars")


def _plain(value: Any) -> Any:
    """What stands for a value that msgspec cannot pack."""
    if isinstance(value, np.ndarray):  # pandas holds Parquet's lists so
        if value.ndim != 1 or value.dtype.char in "mM":
            return REFUSED
        return _float32_cells(value) if value.dtype.char in "ef" else value.tolist()
    if isinstance(value, np.float32 | np.float16):
        if abs(float(value)) >= FLOAT32_EXACT_BELOW:
            return msgspec.Raw(struct.pack(">Bd", INEXACT_TAG, value))
        return float(str(value))  # plain widening would invent digits
    if isinstance(value, np.bool_):
        return bool(value)
    for kind, plain in ((np.integer | int, int), (np.floating | float, float), (str, str.__str__)):
        if isinstance(value, kind):
            return plain(value)
    if _is_polars(value) and hasattr(value, "to_list"):
        return cells_of(value)
    pandas = sys.modules.get("pandas")
    return None if pandas and (value is pandas.NA or value is pandas.NaT) else REFUSED


_encode = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def _packable(value: Any, depth: int) -> Any:
    if depth and isinstance(value, list | tuple):
        return [_packable(item, depth - 1) for item in value]
    try:
        _encode(value)
    except (OverflowError, UnicodeError, RecursionError, TypeError):
        return str(value) if isinstance(value, int) else REFUSED
    return value


def pack(*tables: Any) -> bytes:
    """Pack lists of lists of values, which may be lists too. Integers beyond 64 bits go as their digits."""
    try:
        return _encode((*tables, PADDING))
    except (OverflowError, UnicodeError, RecursionError, TypeError):
        return _encode((*_packable(tables, 4), PADDING))


def packed_list(length: int, items: NDArray[np.uint8]) -> msgspec.Raw:
    return msgspec.Raw(b"".join((b"\xdd", length.to_bytes(4, "big"), items.data)))


def _float32_cells(column: Any) -> Any:
    numbers = np.ascontiguousarray(column, np.float16 if "16" in str(column.dtype) else np.float32)
    if numbers.dtype == np.float16 or (np.abs(numbers) >= FLOAT32_EXACT_BELOW).any():
        return list(numbers)
    return orjson.loads(orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY))  # `_plain`, in bulk


def _packs_as_scalars(dtype: Any) -> bool:
    """Whether `_nest` can step over every value of this Polars type."""
    import polars as pl

    return bool(dtype.is_numeric() or dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Date))


def _polars_cells(series: Any) -> Any:
    import polars as pl

    kind = type(series.dtype)
    if kind is pl.Array:
        return _polars_cells(series.arr.to_list())
    if kind is pl.List and _packs_as_scalars(series.dtype.inner):
        members = series.explode(empty_as_null=False, keep_nulls=False)
        lengths = series.list.len().cast(pl.Int64).fill_null(NO_LIST).to_numpy(writable=True)
        return packed_list(len(series), _nest(pack(_polars_cells(members)), lengths))
    if kind in (pl.Float32, pl.Float16):
        return _float32_cells(series.to_numpy())
    if kind in (pl.Date, pl.Time, pl.Datetime, pl.Decimal, pl.Binary, pl.Categorical, pl.Enum):
        series = series.cast(pl.String)
    if len(series) >= BULK_ROWS and series.dtype == pl.String:
        items = packed_strings(series)
        if items is not None:
            return packed_list(len(series), items)
    return series.to_list()


@kernel
def _nest(packed: bytes, lengths: Integers) -> NDArray[np.uint8]:
    """The values of one packed list, dealt out to lists of these lengths."""
    out = np.empty(len(packed) + HEAD_BYTES * len(lengths), np.uint8)
    to = begin = address(out.ctypes.data)
    at = enter_array(enter_array(address_of(packed)))
    for length in lengths:
        if length == NO_LIST:
            store8(to, NIL_TAG)
            to += 1
            continue
        start = at
        for _ in range(length):
            at = unpack(at).end
        to = write_bytes(write_head(to, ARRAY_32_TAG, length), start, at - start)
    return out[: to - begin]


@kernel
def _pack_prefixed(data: bytes, count: int, out: bytearray) -> bool:
    """Write strings that each follow their length as a MessagePack array. False unless there are `count`."""
    start = address_of(data)
    to = write_head(address_of(out), ARRAY_32_TAG, count)
    end = start + len(data)
    for _ in range(count):
        if end - start < 4 or end - start - 4 < load32(start):
            return False
        to = write_string(to, start + 4, load32(start))
        start += 4 + load32(start)
    return bool(start == end)


class Packed:
    """A column that is one MessagePack array already."""

    def __init__(self, packed: msgspec.Raw, length: int) -> None:
        self.packed = packed
        self.length = length

    def __len__(self) -> int:
        return self.length


class Prefixed(Packed):
    """A column of byte strings that lie end to end, each after its length as 4 little-endian bytes."""

    def __init__(self, data: bytes, length: int) -> None:
        packed = bytearray(HEAD_BYTES + len(data) + min(length, len(data)))
        if not _pack_prefixed(data, length, packed):
            raise ValueError("the lengths do not add up")
        super().__init__(msgspec.Raw(packed), length)


def cells_of(column: Any) -> Any:
    """A list, an array, or a pandas or Polars series, ready for `pack`."""
    if isinstance(column, list | tuple):
        return column
    if isinstance(column, Packed):
        return column.packed
    if _is_polars(column):
        return _polars_cells(column)
    dtype = column.dtype.categories.dtype if hasattr(column.dtype, "categories") else column.dtype
    if dtype.kind == "f" and getattr(dtype, "itemsize", 8) < 8:
        return _float32_cells(column)
    return column.tolist()
