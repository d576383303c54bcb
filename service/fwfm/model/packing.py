"""Python values and data frames' columns as MessagePack, the one form that the kernels read."""

import sys
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fwfm.model import kernels
from fwfm.model.rule import ABSENT_TAG

ABSENT = msgspec.Raw(bytes([ABSENT_TAG]))
PADDING = " " * 8  # the kernels load whole words
BULK_ROWS = 2000  # below this, Polars' cost per call outweighs what it saves per value


def _plain(value: Any) -> Any:
    """What stands for a value that msgspec cannot pack. A list makes the kernels refuse it by name."""
    if isinstance(value, np.float32 | np.float16):
        return float(str(value)) if abs(value) < 2**24 else float(value)  # widening would invent digits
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


def _polars_cells(series: Any) -> Any:
    import polars as pl

    if series.dtype in (pl.Float32, pl.Float16):
        return list(series.to_numpy())
    if series.dtype.is_temporal() or series.dtype.is_decimal() or series.dtype == pl.Binary:
        series = series.cast(pl.String)
    if series.dtype != pl.String or len(series) < BULK_ROWS:
        return series.to_list()
    series = series.fill_null("")
    joined = np.frombuffer(series.str.join("").cast(pl.Binary).item(), np.uint8)
    items = np.empty(len(joined) + 5 * len(series), np.uint8)
    kernels.pack_strings(joined, series.str.len_bytes().to_numpy(), items)
    return packed_list(len(series), items)


def cells_of(column: Any) -> Any:
    """A list, an array, or a pandas or Polars series, ready for `pack`."""
    if isinstance(column, list | tuple):
        return column
    if type(column).__module__.startswith("polars"):
        return _polars_cells(column)
    if str(column.dtype).lower() in ("float32", "float16", "float[pyarrow]"):
        return list(np.asarray(column, dtype=str(column.dtype).lower().replace("[pyarrow]", "32")))
    if column.dtype.kind == "M":
        return [None if text == "NaT" else text for text in map(str, column)]
    return column.tolist()
