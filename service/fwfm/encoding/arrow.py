"""Packs a Polars text column straight from its memory, through Arrow's C stream interface."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.compiled import kernel
from fwfm.compiled.intrinsics import address, load8, load32, load64, store8, store32, store64
from fwfm.encoding.messagepack import write_string

VIEW_BYTES, LONGEST_INLINE, SHORT_STRING_TAG = 16, 12, 0xA0


class Array(ctypes.Structure):
    """Arrow's `struct ArrowArray`."""

    _fields_ = (
        *((name, c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
        *((name, c_void_p) for name in ("buffers", "children", "dictionary")),
        ("release", CFUNCTYPE(None, c_void_p)),
        ("private_data", c_void_p),
    )


class Schema(ctypes.Structure):
    """Arrow's `struct ArrowSchema`."""

    _fields_ = (
        ("format", c_char_p),
        *((name, c_void_p) for name in ("name", "metadata")),
        *((name, c_int64) for name in ("flags", "n_children")),
        *((name, c_void_p) for name in ("children", "dictionary")),
        ("release", CFUNCTYPE(None, c_void_p)),
        ("private_data", c_void_p),
    )


class Stream(ctypes.Structure):
    """The beginning of Arrow's `struct ArrowArrayStream`."""

    _fields_ = tuple((name, CFUNCTYPE(c_int, c_void_p, c_void_p)) for name in ("get_schema", "get_next"))


_open_capsule = ctypes.PYFUNCTYPE(POINTER(Stream), ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def packed_strings(series: Any) -> NDArray[np.uint8] | None:
    """The values of a String series that is not empty, as MessagePack. Null is the empty string.

    None unless the series is exported as Utf8View, as Polars does.
    """
    capsule = series.rechunk().__arrow_c_stream__()
    stream = _open_capsule(capsule, b"arrow_array_stream")
    schema = Schema()
    array = Array()
    if stream.contents.get_schema(stream, ctypes.byref(schema)):
        return None
    layout = schema.format
    schema.release(ctypes.byref(schema))
    if layout != b"vu" or stream.contents.get_next(stream, ctypes.byref(array)):
        return None
    try:
        return _pack_views(array.buffers, array.offset, array.length)
    finally:
        array.release(ctypes.byref(array))


@kernel
def _pack_views(buffers: int, first: int, rows: int) -> NDArray[np.uint8]:
    """`buffers` points at the validity bits, the views, and the bytes of the longer strings."""
    validity = load64(buffers)
    views = load64(buffers + 8)
    size = LONGEST_INLINE  # an inline string is copied with its padding
    for row in range(first, first + rows):
        size += 5 + load32(views + VIEW_BYTES * row)
    out = np.empty(size, np.uint8)
    to = begin = address(out.ctypes.data)
    for row in range(first, first + rows):
        view = views + VIEW_BYTES * row
        length = load32(view) if validity == 0 or load8(validity + (row >> 3)) >> (row & 7) & 1 else 0
        if length <= LONGEST_INLINE:
            store8(to, SHORT_STRING_TAG + length)
            store64(to + 1, load64(view + 4))
            store32(to + 9, load32(view + 12))
            to += 1 + length
        else:
            to = write_string(to, load64(buffers + 16 + 8 * load32(view + 8)) + load32(view + 12), length)
    return out[: to - begin]
