"""Compiled steps that read and write MessagePack, at plain addresses."""

import math
from typing import NamedTuple

import numpy as np

from fwfm.compiled import step
from fwfm.compiled.intrinsics import (
    address,
    float_of_bits,
    load8,
    load64,
    shift_right,
    store8,
    store32,
    store64,
    swap_bytes,
)

STRING, SIGNED, UNSIGNED, FLOAT, WIDENED_FLOAT, BOOLEAN, NOTHING, NO_KEY, OTHER = range(9)

NIL_TAG, STRING_32_TAG, ARRAY_16_TAG, ARRAY_32_TAG = 0xC0, 0xDB, 0xDC, 0xDD
ABSENT_TAG = 0xC1  # the one byte that MessagePack leaves unused: here a key that a candidate left out
INEXACT_TAG = 0xCA  # here a double, widened from a float32 too large to hold every integer
HEAD_BYTES = 5  # of a string or an array, as written here


class Scalar(NamedTuple):
    """One unpacked value. `bits` is a string's address, and `end` is where the next value begins."""

    kind: int
    bits: int
    length: int
    end: int


@step
def address_of(packed: bytes | bytearray) -> int:
    return int(address(np.frombuffer(packed, np.uint8).ctypes.data))


@step
def big_endian(at: int, size: int) -> int:
    return int(shift_right(swap_bytes(load64(at)), 64 - 8 * size))


@step
def unpack(at: int) -> Scalar:
    """The value at `at`. A NaN is NOTHING, and an array or a map is OTHER."""
    tag = load8(at)
    if tag >> 5 == 0b101:
        return Scalar(STRING, at + 1, tag & 31, at + 1 + (tag & 31))
    if tag == ABSENT_TAG:
        return Scalar(NO_KEY, 0, 0, at + 1)
    if tag < 0x80 or tag >= 0xE0:
        return Scalar(SIGNED, tag if tag < 0x80 else tag - 256, 0, at + 1)
    if 0xCC <= tag <= 0xCF:
        size = 1 << (tag - 0xCC)
        return Scalar(UNSIGNED, big_endian(at + 1, size), 0, at + 1 + size)
    if 0xD9 <= tag <= STRING_32_TAG:
        size = 1 << (tag - 0xD9)
        length = big_endian(at + 1, size)
        return Scalar(STRING, at + 1 + size, length, at + 1 + size + length)
    if 0xD0 <= tag <= 0xD3:
        size = 1 << (tag - 0xD0)
        return Scalar(SIGNED, swap_bytes(load64(at + 1)) >> (64 - 8 * size), 0, at + 1 + size)
    if tag in (0xCB, INEXACT_TAG):
        bits = big_endian(at + 1, 8)
        if math.isnan(float_of_bits(bits)):
            return Scalar(NOTHING, 0, 0, at + 9)
        return Scalar(WIDENED_FLOAT if tag == INEXACT_TAG else FLOAT, bits, 0, at + 9)
    if tag == NIL_TAG:
        return Scalar(NOTHING, 0, 0, at + 1)
    if tag | 1 == 0xC3:
        return Scalar(BOOLEAN, tag & 1, 0, at + 1)
    return Scalar(OTHER, 0, 0, at)


@step
def is_array(at: int) -> bool:
    return bool(load8(at) >> 4 == 0x9 or load8(at) | 1 == ARRAY_32_TAG)


@step
def array_length(at: int) -> int:
    tag = load8(at)
    if tag < ARRAY_16_TAG:
        return int(tag & 15)
    return big_endian(at + 1, 2 if tag == ARRAY_16_TAG else 4)


@step
def enter_array(at: int) -> int:
    """Where the array's first item begins."""
    tag = load8(at)
    if tag < ARRAY_16_TAG:
        return at + 1
    return at + (3 if tag == ARRAY_16_TAG else 5)


@step
def write_head(to: int, tag: int, length: int) -> int:
    store8(to, tag)
    store32(to + 1, shift_right(swap_bytes(length), 32))
    return to + HEAD_BYTES


@step
def write_bytes(to: int, start: int, length: int) -> int:
    whole = length & -8
    for place in range(0, whole, 8):
        store64(to + place, load64(start + place))
    for place in range(whole, length):
        store8(to + place, load8(start + place))
    return to + length


@step
def write_string(to: int, start: int, length: int) -> int:
    return write_bytes(write_head(to, STRING_32_TAG, length), start, length)
