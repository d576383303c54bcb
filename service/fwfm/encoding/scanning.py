"""The compiled pass from packed values to keys, one for each cell.

A key is `ABSENT_KEY`, `MISSING_KEY` or else, by the kind of field: a feature's fingerprint; the complement
of a scale's bits; or where a list lies among the members, as first << LENGTH_BITS | length << 1.
"""

from typing import Any

import numpy as np

from fwfm.bundle.manifest import MAX_MEMBERS
from fwfm.compiled import kernel, large_step, step
from fwfm.compiled.intrinsics import address, as_index, load8, load64, prefetch, store64
from fwfm.encoding import rule
from fwfm.encoding.encoded import Integers
from fwfm.encoding.messagepack import (
    STRING,
    UNSIGNED,
    Scalar,
    array_length,
    enter_array,
    is_array,
    unpack,
    write_string,
)
from fwfm.encoding.numbers import SCRATCH_BYTES
from fwfm.encoding.specs import SCALE, Spec, Specs
from fwfm.encoding.table import ABSENT_KEY, MISSING_KEY, fingerprint, home_slot, table_of
from fwfm.encoding.text import Text, is_at

LENGTH_BITS = 16
PASSED_OVER = -1  # in place of a field, for a column that belongs to another model

Cursor = Any  # one record of CURSOR
Cursors = Any  # an array of just one, which is how a record is allocated
CURSOR = np.dtype(
    [
        ("at", np.int64),  # the next packed byte
        ("members", np.int64),  # room for as many fingerprints as there are packed bytes, if there are lists
        ("member_count", np.int64),
        ("texts", np.int64),  # where to write the next feature as a packed string; 0 for nowhere
        ("fault", np.int64),  # 0, or one of the rule's outcomes, with its place
        ("field", np.int64),
        ("row", np.int64),
    ],
    align=True,
)


@step
def first_member(key: int) -> int:
    return key >> LENGTH_BITS


@step
def member_count(key: int) -> int:
    return (key & (1 << LENGTH_BITS) - 1) >> 1


@step
def refuse(cursor: Cursor, fault: int, field: int, row: int) -> None:
    cursor.fault = fault
    cursor.field = field
    cursor.row = row


@kernel
def scan(cursors: Cursors, fields: Integers, by_column: bool, specs: Specs, keys: Integers) -> None:
    """Fill keys[rows, fields] from the array of arrays at the cursor, or leave a fault in it."""
    cursor = cursors[0]
    buffer = np.empty(SCRATCH_BYTES, np.uint8)
    scratch = address(buffer.ctypes.data)
    rows, width = keys.shape
    at = enter_array(cursor.at)
    for outer in range(width if by_column else rows):
        at = enter_array(at)
        for inner in range(rows if by_column else width):
            row, column = (inner, outer) if by_column else (outer, inner)
            field = fields[as_index(column)]
            if field == PASSED_OVER:
                keys[as_index(row), as_index(column)] = ABSENT_KEY
                at = pass_over(at)
                continue
            spec = specs[as_index(field)]
            value = unpack(at)
            if spec.is_plain_text and value.kind <= UNSIGNED:  # most cells, which are spared every other test
                key = fetched_key(rule.text_of(value, spec, scratch), spec)
                at = value.end
            else:
                key, at = scan_cell(at, spec, cursor, scratch)
                if at < 0:
                    return refuse(cursor, at, field, row)
            keys[as_index(row), as_index(column)] = key
    cursor.at = at
    buffer[0] = 0  # numba frees an array after its last use
    return None


@large_step
def pass_over(at: int) -> int:
    """Where the cell at `at` ends. A decoder has seen to it that it is a value or a list of values."""
    values = 1
    if is_array(at):
        values = array_length(at)
        at = enter_array(at)
    for _ in range(values):
        at = unpack(at).end
    return at


@large_step
def scan_cell(at: int, spec: Spec, cursor: Cursor, scratch: int) -> tuple[int, int]:
    """The key of the cell at `at`, and where the next begins or else a fault, which is negative.

    Lone values and the members of lists share one loop, because each use of the rule is slow to compile.
    """
    values_left = 1
    joined_end = 0  # of joined text
    in_array = spec.is_list != 0 and is_array(at)
    if in_array:
        values_left = array_length(at)
        at = enter_array(at)
    members = 0
    while values_left:
        if not joined_end:
            value = unpack(at)
            if spec.separator_length and value.kind == STRING and not in_array:
                at = value.bits
                joined_end = value.end
        if joined_end:
            value = next_piece(at, joined_end, Text(spec.separator, spec.separator_length))
            values_left += value.bits + value.length < joined_end
        values_left -= 1
        at = value.end

        feature = rule.feature_of(value, spec, scratch)
        if feature.length == rule.ABSENT:
            return ABSENT_KEY, at
        if feature.length < 0:
            is_nested = spec.is_list != 0 and feature.length == rule.NOT_SCALAR
            return 0, rule.NOT_A_MEMBER if is_nested else feature.length
        if spec.is_list and feature.length == 0:
            continue
        if cursor.texts:
            cursor.texts = write_string(cursor.texts, feature.start, feature.length)
        if spec.transform == SCALE and feature.length:
            return ~load64(feature.start), at  # only a NaN's complement could be taken for absent or missing
        key = fetched_key(feature, spec)
        if not spec.is_list:
            return key, at
        if members == MAX_MEMBERS:
            return 0, rule.TOO_MANY_MEMBERS
        store64(cursor.members + 8 * (cursor.member_count + members), key)
        members += 1

    key = cursor.member_count << LENGTH_BITS | members << 1
    cursor.member_count += members
    return key if members else MISSING_KEY, at


@step
def fetched_key(feature: Text, spec: Spec) -> int:
    """The fingerprint of a feature, whose slot starts on its way from memory."""
    key = fingerprint(feature)
    prefetch(home_slot(table_of(spec), key))
    return key


@step
def next_piece(start: int, end: int, separator: Text) -> Scalar:
    """Joined text up to the next separator, or to its `end`."""
    first_byte = load8(separator.start)
    for at in range(start, end):
        if load8(at) == first_byte and is_at(at, end, separator):
            return Scalar(STRING, start, at - start, at + separator.length)
    return Scalar(STRING, start, end - start, end)
