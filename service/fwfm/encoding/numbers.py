"""Compiled steps between numbers and their spellings. `scratch` is the address of `SCRATCH_BYTES`."""

import math

from fwfm.compiled import step
from fwfm.compiled.intrinsics import divide, float_to_text, free_text, load8, load32, store8, text_to_float
from fwfm.encoding.text import MINUS, PLUS, POINT, ZERO, Text, is_at, skip_digits, space_size

LONGEST_NUMBER = 400  # characters; enough for any double written out in full
LONGEST_SPELT_NUMBER = 24
SCRATCH_BYTES = LONGEST_NUMBER + 16
EXACT_BELOW = 2.0**53

COMMA, APOSTROPHE, LETTER_E, REPR = b",'er"
CURLY_APOSTROPHE = int.from_bytes("’".encode(), "little")
MINUS_SIGN = int.from_bytes("−".encode(), "little")


@step
def skip_sign(at: int, end: int) -> int:
    return at + 1 if at < end and (load8(at) == MINUS or load8(at) == PLUS) else at


@step
def spell_integer(bits: int, negative: bool, scratch: int) -> Text:
    rest = -bits if negative else bits
    at = end = scratch + LONGEST_SPELT_NUMBER
    while True:
        tens = divide(rest, 10)
        at -= 1
        store8(at, ZERO + rest - 10 * tens)
        rest = tens
        if rest == 0:
            break
    store8(at - 1, MINUS)
    return Text(at - negative, end - at + negative)


@step
def spell_float(number: float, scratch: int) -> Text:
    """A whole number's digits, else Python's `repr`."""
    if abs(number) < 2.0**63 and number == int(number):
        return spell_integer(int(number), number < 0, scratch)
    text = float_to_text(number, REPR, 0, 0, 0)
    length = 0
    while store8(scratch + length, load8(text + length)):
        length += 1
    free_text(text)
    return Text(scratch, length)


@step
def without_leading_zeros(digits: Text) -> Text:
    """Nor a plus sign. The number is not 0."""
    start = digits.start
    end = digits.start + digits.length
    while load8(start) == ZERO or load8(start) == PLUS:
        start += 1
    return Text(start, end - start)


@step
def parse_number(text: Text, scratch: int) -> float:
    """The number that a decimal spelling stands for, or NaN."""
    start, length = text
    end = start + length
    digits = skip_sign(start, end)
    point = at = skip_digits(digits, end)
    if at < end and load8(at) == POINT:
        at = skip_digits(at + 1, end)
    if at - digits == (at > point) or length > LONGEST_NUMBER:
        return math.nan
    if at == end and length <= 15:  # both integers are exact, so their quotient is rounded correctly
        whole = 0
        divisor = 1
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
def plainly_spelt(text: Text, decimal_mark: int, unit: Text, scratch: int) -> Text:
    """Respells −1.234,5 € as -1234.5. Text with a mark out of place is given back as it is."""
    if text.length > LONGEST_NUMBER:
        return text
    at = text.start
    end = text.start + text.length
    to = scratch
    digits_ended = False  # by a unit or a space, which "1$2" and "1 2" have in the middle
    while at < end:
        byte = load8(at)
        three_bytes = load32(at) & 0xFFFFFF
        space = space_size(at, bool(1))  # a literal True would be compiled apart
        after_digit = to > scratch and skip_digits(to - 1, to) == to
        size = 3 if three_bytes in (CURLY_APOSTROPHE, MINUS_SIGN) else max(space, 1)
        may_group = space > 0 or byte in (POINT, COMMA, APOSTROPHE) or three_bytes == CURLY_APOSTROPHE
        if is_at(at, end, unit):
            digits_ended |= after_digit
            size = unit.length
        elif byte == decimal_mark:
            store8(to, POINT)
            to += 1
        elif may_group and after_digit and skip_digits(at + size, end) == at + size + 3:
            pass
        elif space:
            digits_ended |= after_digit
        elif may_group or digits_ended:
            return text
        else:
            store8(to, MINUS if three_bytes == MINUS_SIGN else byte)
            to += 1
        at += size
    return Text(scratch, to - scratch)
