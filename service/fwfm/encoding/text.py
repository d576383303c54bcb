"""Compiled steps on UTF-8 text: trimming it, and the spellings that are one feature."""

from typing import NamedTuple

from fwfm.compiled import step
from fwfm.compiled.intrinsics import load8, load32, load64, store64

SPACE, PLUS, MINUS, POINT, ZERO = b" +-.0"
TRUE, FALSE = int.from_bytes(b"true", "little"), int.from_bytes(b"false", "little")
LOWER_CASE = 0x2020202020


class Text(NamedTuple):
    """Bytes at an address. Up to 8 bytes past their end can always be loaded."""

    start: int
    length: int


@step
def is_at(at: int, end: int, wanted: Text) -> bool:
    """Whether `wanted`, which is not empty, stands at `at` and ends by `end`."""
    matched = 0
    while matched < wanted.length and at + matched < end:
        if load8(at + matched) != load8(wanted.start + matched):
            break
        matched += 1
    return 0 < matched == wanted.length


@step
def space_size(at: int, unicode: bool) -> int:
    """The bytes of the character at `at` if it is white space, else 0."""
    first = load8(at)
    if first < 0x80 or not unicode:
        return int(first == SPACE or 9 <= first <= 13)
    second = load8(at + 1)
    if first == 0xC2:
        return 2 if second in (0x85, 0xA0) else 0
    if first >> 4 != 0xE:
        return 0
    code = (first & 15) << 12 | (second & 63) << 6 | load8(at + 2) & 63
    is_space = 0x2000 <= code <= 0x200A or code in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)
    return 3 if is_space else 0


@step
def may_be_space(byte: int) -> bool:
    return not SPACE < byte < 0x80


@step
def trim(text: Text, unicode: bool) -> Text:
    start = text.start
    end = text.start + text.length
    while start < end and may_be_space(load8(end - 1)):
        last = end - 1
        while last > start and load8(last) >> 6 == 0b10:  # back to the character's first byte
            last -= 1
        if space_size(last, unicode) != end - last:
            break
        end = last
    while start < end and may_be_space(load8(start)):
        size = space_size(start, unicode)
        if not 0 < size <= end - start:
            break
        start += size
    return Text(start, end - start)


@step
def skip_digits(at: int, end: int) -> int:
    while at < end and 0 <= load8(at) - ZERO <= 9:
        at += 1
    return at


@step
def spell_boolean(truth: int, scratch: int) -> Text:
    store64(scratch, TRUE if truth else FALSE)
    return Text(scratch, 5 - truth)


@step
def canonical(trimmed: Text, scratch: int) -> Text:
    """With true and false in lower case, and without a whole number's `.0`."""
    start, length = trimmed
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
            return Text(digits, 1)
    return Text(start, length)
