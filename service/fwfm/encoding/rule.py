"""The value rule, compiled: one unpacked value becomes a feature's text.

Missing is the empty text. A negative length is one of the outcomes below.
"""

import math

from fwfm.compiled import step
from fwfm.compiled.intrinsics import bits_of_float, float_of_bits, load8, load64, store64
from fwfm.encoding.messagepack import (
    BOOLEAN,
    FLOAT,
    NO_KEY,
    NOTHING,
    SIGNED,
    STRING,
    UNSIGNED,
    WIDENED_FLOAT,
    Scalar,
)
from fwfm.encoding.numbers import (
    EXACT_BELOW,
    parse_number,
    plainly_spelt,
    spell_float,
    spell_integer,
    without_leading_zeros,
)
from fwfm.encoding.specs import BUCKETS, EXACT, INTEGER, LOG_SQUARED, NUMBER, SCALE, Spec
from fwfm.encoding.table import fingerprint
from fwfm.encoding.text import ZERO, Text, canonical, skip_digits, spell_boolean, trim

ABSENT = -1  # the candidate left the key out
NOT_SCALAR, NOT_FINITE, LOST_DIGITS, NOT_A_NUMBER, TOO_LARGE = range(-2, -7, -1)
NOT_A_MEMBER, TOO_MANY_MEMBERS, IN_BOTH_PLACES, LEFT_OUT = range(-7, -11, -1)  # found by the rule's callers

LARGEST_SCALE = 1e12  # products of two such numbers stay finite in float32


@step
def feature_of(value: Scalar, spec: Spec, scratch: int) -> Text:
    """A SCALE field has no features: its number's eight bytes are given instead."""
    if value.kind == STRING and spec.transform == EXACT:
        text = Text(value.bits, value.length)
    elif value.kind == STRING or (value.kind <= UNSIGNED and spec.transform <= NUMBER):
        text = text_of(value, spec, scratch)
    elif value.kind == NOTHING:
        return Text(scratch, 0)
    elif value.kind > NOTHING:
        return Text(0, ABSENT if value.kind == NO_KEY else NOT_SCALAR)
    elif spec.transform <= EXACT:
        text = spelling_of(value, scratch)
    else:
        return feature_of_quantity(value, spec, scratch)

    if text.length <= 0:
        return text
    if spec.null_token_count and is_null_token(text, spec):
        return Text(scratch, 0)
    if value.kind == STRING and (spec.transform == INTEGER or spec.transform > EXACT):
        return feature_of_spelt_number(text, spec, scratch)
    return text


@step
def text_of(value: Scalar, spec: Spec, scratch: int) -> Text:
    """Of a string or an integer."""
    if value.kind == STRING:
        return canonical(trim(Text(value.bits, value.length), spec.unicode_spaces != 0), scratch)
    return spell_integer(value.bits, value.kind == SIGNED and value.bits < 0, scratch)


@step
def spelling_of(value: Scalar, scratch: int) -> Text:
    """The text that a float or a boolean is one feature with."""
    if value.kind == BOOLEAN:
        return spell_boolean(value.bits, scratch)
    number = float_of_bits(value.bits)
    if not math.isfinite(number):
        return Text(0, NOT_FINITE)
    if abs(number) >= EXACT_BELOW or value.kind == WIDENED_FLOAT:
        return Text(0, LOST_DIGITS)
    return spell_float(number, scratch)


@step
def is_null_token(text: Text, spec: Spec) -> bool:
    key = fingerprint(text)
    found = False
    for token in range(spec.null_token_count):
        found |= load64(spec.null_keys + 8 * token) == key
    return found


@step
def feature_of_quantity(value: Scalar, spec: Spec, scratch: int) -> Text:
    """For a value of a numeric field that is no string."""
    if value.kind == BOOLEAN:
        return Text(0, NOT_A_NUMBER)
    if value.kind in (FLOAT, WIDENED_FLOAT):
        number = float_of_bits(value.bits)
    else:
        number = float(value.bits) + (2.0**64 if value.kind == UNSIGNED and value.bits < 0 else 0.0)
    for token in range(spec.null_token_count):
        if float_of_bits(load64(spec.null_numbers + 8 * token)) == number:
            return Text(scratch, 0)
    return feature_of_number(number, spec, scratch)


@step
def feature_of_spelt_number(text: Text, spec: Spec, scratch: int) -> Text:
    end = text.start + text.length
    all_digits = skip_digits(text.start, end) == end
    if spec.transform == INTEGER and all_digits and load8(text.start) != ZERO:
        return text
    number = parse_number(text, scratch)
    if math.isnan(number) and spec.decimal_mark:
        text = plainly_spelt(text, spec.decimal_mark, Text(spec.unit, spec.unit_length), scratch)
        number = parse_number(text, scratch)

    if spec.transform == INTEGER:
        if abs(number) < EXACT_BELOW and number == int(number):
            return spell_integer(int(number), number < 0, scratch)
        return without_leading_zeros(text) if all_digits and number > 0 else text
    if spec.transform == NUMBER and EXACT_BELOW <= abs(number) < math.inf:
        return without_leading_zeros(text)  # a 64-bit id keeps all its digits
    return feature_of_number(number, spec, scratch)


@step
def feature_of_number(number: float, spec: Spec, scratch: int) -> Text:
    if not math.isfinite(number):
        return Text(0, NOT_A_NUMBER if math.isnan(number) else NOT_FINITE)
    if spec.transform == SCALE:
        store64(scratch, bits_of_float(number))
        return Text(scratch, 8 if abs(number) <= LARGEST_SCALE else TOO_LARGE)
    if spec.transform == BUCKETS:
        return spell_bucket(bucket_of(number, spec), scratch)
    if spec.transform == LOG_SQUARED:
        number = float(int(math.log(number) ** 2 if number > 2 else max(number, -(2.0**62))))
    elif abs(number) >= EXACT_BELOW:
        return Text(0, LOST_DIGITS)
    return spell_float(number, scratch)


@step
def spell_bucket(bucket: int, scratch: int) -> Text:
    """Up to two digits take no branch, which the processor could not predict."""
    if bucket >= 100:
        return spell_float(float(bucket), scratch)
    tens = bucket // 10
    digits = (ZERO + tens) | (ZERO + bucket - 10 * tens) << 8
    store64(scratch, digits >> (8 * (tens == 0)))
    return Text(scratch, 1 + (tens > 0))


@step
def bucket_of(number: float, spec: Spec) -> int:
    low = 0
    count = spec.edge_count
    while count:  # a binary search whose choices compile to conditional moves
        half = count >> 1
        above = float_of_bits(load64(spec.edges + 8 * (low + half))) <= number
        low += above * (count - half)
        count = half
    return low
