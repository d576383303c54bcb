"""The value rule, compiled: one value, as msgspec packs it in MessagePack, becomes a feature's text.

Texts are (address, length) pairs. A negative length is one of the outcomes below.
"""

import math
from typing import get_args

from fwfm.bundle.manifest import Transform
from fwfm.compiled import step
from fwfm.compiled.intrinsics import (
    bits_of_float,
    divide,
    float_of_bits,
    float_to_text,
    free_text,
    load8,
    load32,
    load64,
    shift_right,
    store8,
    store64,
    swap_bytes,
    text_to_float,
)

TEXT, INTEGER, EXACT, NUMBER, LOG_SQUARED, BUCKETS, SCALE = range(len(get_args(Transform)))
STRING, SIGNED, UNSIGNED, FLOAT, BOOLEAN, NOTHING = range(6)
ABSENT, NOT_SCALAR, NOT_FINITE, LOST_DIGITS, NOT_A_NUMBER, TOO_LARGE = range(-1, -7, -1)

ABSENT_TAG = 0xC1  # the one byte that MessagePack leaves unused
INEXACT_TAG = 0xCA  # here a double, widened from a float32 too large to hold every integer
LONGEST_NUMBER = 400  # characters; enough for any double written out in full
SCRATCH_BYTES = LONGEST_NUMBER + 16
LARGEST_SCALE = 1e12  # products of two such numbers stay finite in float32

SPACE, PLUS, MINUS, POINT, ZERO, LETTER_E, REPR = b" +-.0er"
TRUE, FALSE = int.from_bytes(b"true", "little"), int.from_bytes(b"false", "little")
LOWER_CASE = 0x2020202020


@step
def big_endian(at: int, size: int) -> int:
    return int(shift_right(swap_bytes(load64(at)), 64 - 8 * size))


@step
def unpack(at: int) -> tuple[int, int, int, int]:
    """The value at `at`: its type, its bits or a string's address, a string's length, and where it ends."""
    tag = load8(at)
    if tag >> 5 == 0b101:
        return STRING, at + 1, tag & 31, at + 1 + (tag & 31)
    if tag == ABSENT_TAG:
        return ABSENT, 0, 0, at + 1
    if tag < 0x80 or tag >= 0xE0:
        return SIGNED, tag if tag < 0x80 else tag - 256, 0, at + 1
    if 0xCC <= tag <= 0xCF:
        size = 1 << (tag - 0xCC)
        return UNSIGNED, big_endian(at + 1, size), 0, at + 1 + size
    if 0xD9 <= tag <= 0xDB:
        size = 1 << (tag - 0xD9)
        length = big_endian(at + 1, size)
        return STRING, at + 1 + size, length, at + 1 + size + length
    if 0xD0 <= tag <= 0xD3:
        size = 1 << (tag - 0xD0)
        return SIGNED, swap_bytes(load64(at + 1)) >> (64 - 8 * size), 0, at + 1 + size
    if tag in (0xCB, INEXACT_TAG):
        bits = big_endian(at + 1, 8)
        return NOTHING if math.isnan(float_of_bits(bits)) else FLOAT, bits, int(tag == INEXACT_TAG), at + 9
    if tag == 0xC0:
        return NOTHING, 0, 0, at + 1
    if tag | 1 == 0xC3:
        return BOOLEAN, tag & 1, 0, at + 1
    return NOT_SCALAR, 0, 0, at


@step
def is_space(byte: int) -> bool:
    return byte <= SPACE and (byte == SPACE or 9 <= byte <= 13)


@step
def trim(start: int, length: int) -> tuple[int, int]:
    while length and is_space(load8(start + length - 1)):
        length -= 1
    while length and is_space(load8(start)):
        start, length = start + 1, length - 1
    return start, length


@step
def skip_digits(at: int, end: int) -> int:
    while at < end and 0 <= load8(at) - ZERO <= 9:
        at += 1
    return at


@step
def skip_sign(at: int, end: int) -> int:
    return at + 1 if at < end and (load8(at) == MINUS or load8(at) == PLUS) else at


@step
def spell_boolean(truth: int, scratch: int) -> tuple[int, int]:
    store64(scratch, TRUE if truth else FALSE)
    return scratch, 5 - truth


@step
def canonical(start: int, length: int, scratch: int) -> tuple[int, int]:
    """The rule on text: trim it, write true and false in lower case, and drop a whole number's `.0`."""
    start, length = trim(start, length)
    if length == 4 and load32(start) | LOWER_CASE >> 8 == TRUE:
        return spell_boolean(1, scratch)
    if length == 5 and load64(start) & 0xFFFFFFFFFF | LOWER_CASE == FALSE:
        return spell_boolean(0, scratch)
    if length >= 2 and load8(start + length - 1) == ZERO:
        point = start + length - 2
        while point > start and load8(point) == ZERO:
            point -= 1
        digits = start + (load8(start) == MINUS)
        if load8(point) == POINT and point > digits and skip_digits(digits, point) == point:
            length = point - start
        if length == 2 and digits > start and load8(digits) == ZERO:
            return digits, 1
    return start, length


@step
def spell_integer(bits: int, negative: bool, scratch: int) -> tuple[int, int]:
    rest = -bits if negative else bits
    at = end = scratch + 24
    while True:
        tens = divide(rest, 10)
        at -= 1
        store8(at, ZERO + rest - 10 * tens)
        rest = tens
        if rest == 0:
            break
    store8(at - 1, MINUS)
    return at - negative, end - at + negative


@step
def spell_float(number: float, scratch: int) -> tuple[int, int]:
    """A whole number's digits, else Python's `repr`."""
    if abs(number) < 2.0**63 and number == int(number):
        return spell_integer(int(number), number < 0, scratch)
    text = float_to_text(number, REPR, 0, 0, 0)
    length = 0
    while store8(scratch + length, load8(text + length)):
        length += 1
    free_text(text)
    return scratch, length


@step
def parse_number(start: int, length: int, scratch: int) -> float:
    """The number that a decimal spelling stands for, or NaN."""
    end = start + length
    digits = skip_sign(start, end)
    point = at = skip_digits(digits, end)
    if at < end and load8(at) == POINT:
        at = skip_digits(at + 1, end)
    if at - digits == (at > point) or length > LONGEST_NUMBER:
        return math.nan
    if at == end and length <= 15:  # both integers are exact, so their quotient is rounded correctly
        whole, divisor = 0, 1
        for place in range(digits, end):
            if place != point:
                whole = 10 * whole + load8(place) - ZERO
                divisor *= 10 if place > point else 1
        return (-whole if load8(start) == MINUS else whole) / divisor
    if at < end:
        exponent = skip_sign(at + 1, end)
        if load8(at) | 0x20 != LETTER_E or exponent == end or skip_digits(exponent, end) != end:
            return math.nan
    for place in range(length):
        store8(scratch + place, load8(start + place))
    store8(scratch + length, 0)
    return float(text_to_float(scratch, 0, 0))


@step
def bucket_of(number: float, edges: int, count: int) -> int:
    low = 0
    while count:  # a binary search whose choices compile to conditional moves
        half = count >> 1
        above = float_of_bits(load64(edges + 8 * (low + half))) <= number
        low += above * (count - half)
        count = half
    return low


@step
def feature_of(at: int, transform: int, edges: int, edge_count: int, scratch: int) -> tuple[int, int, int]:
    """The feature of the value at `at`, and where the next value begins. Missing has length 0.

    A SCALE field has no features: its number's eight bytes are given instead.
    """
    kind, bits, length, after = unpack(at)
    if kind == STRING and transform <= EXACT:
        start, length = canonical(bits, length, scratch) if transform != EXACT else (bits, length)
        return start, length, after
    if kind < 0:
        return 0, kind, after
    if kind == STRING:
        bits, length = trim(bits, length)
    if kind == NOTHING or (kind == STRING and length == 0):
        return scratch, 0, after
    if kind == BOOLEAN:
        start, length = spell_boolean(bits, scratch) if transform <= EXACT else (0, NOT_A_NUMBER)
        return start, length, after
    if kind <= UNSIGNED and kind != STRING and transform <= NUMBER:
        start, length = spell_integer(bits, kind == SIGNED and bits < 0, scratch)
        return start, length, after

    if kind == STRING:
        number = parse_number(bits, length, scratch)
    elif kind == FLOAT:
        number = float_of_bits(bits)
    else:
        number = float(bits) + (2.0**64 if kind == UNSIGNED and bits < 0 else 0.0)
    if not math.isfinite(number):
        return 0, NOT_A_NUMBER if math.isnan(number) else NOT_FINITE, after
    if transform == SCALE:
        store64(scratch, bits_of_float(number))
        return scratch, 8 if abs(number) <= LARGEST_SCALE else TOO_LARGE, after
    if transform == BUCKETS:
        number = float(bucket_of(number, edges, edge_count))
    elif transform == LOG_SQUARED:
        number = float(int(math.log(number) ** 2 if number > 2 else max(number, -(2.0**62))))
    elif abs(number) >= 2.0**53 or (kind == FLOAT and length and transform <= EXACT):
        if kind == FLOAT:
            return 0, LOST_DIGITS, after
        start, length = canonical(bits, length, scratch)  # a 64-bit id keeps all its digits
        while load8(start) == ZERO or load8(start) == PLUS:
            start, length = start + 1, length - 1
        return start, length, after
    start, length = spell_float(number, scratch)
    return start, length, after
