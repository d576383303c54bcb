"""The compiled pass from packed values to keys, one for each cell.

A key is `ABSENT_KEY`, `MISSING_KEY` or else, by the kind of field: a feature's fingerprint; the complement
of a scale's bits; or where a list lies among the members, as first << LENGTH_BITS | length << 1.
"""

from typing import Any

import numpy as np

from fwfm.bundle.manifest import MAX_MEMBERS
from fwfm.compiled import kernel, step
from fwfm.compiled.intrinsics import address, as_index, load8, load64, prefetch, store64
from fwfm.encoding import rule
from fwfm.encoding.encoded import Integers
from fwfm.encoding.messagepack import (
    STRING,
    Scalar,
    array_length,
    enter_array,
    is_array,
    unpack,
    write_string,
)
from fwfm.encoding.numbers import SCRATCH_BYTES
from fwfm.encoding.specs import SCALE, Spec, Specs
from fwfm.encoding.table import ABSENT_KEY, MISSING_KEY, fingerprint, home_slot
from fwfm.encoding.text import Text, is_at

LENGTH_BITS = 16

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
    spelling = cursor.texts != 0
    at = enter_array(cursor.at)
    for outer in range(width if by_column else rows):
        at = enter_array(at)
        for inner in range(rows if by_column else width):
            row, column = (inner, outer) if by_column else (outer, inner)
            field = fields[as_index(column)]
            spec = specs[as_index(field)]
            if spec.is_list:
                cursor.at = at
                key = scan_list(cursor, spec, scratch)
                if key < 0:
                    return refuse(cursor, key, field, row)
                at = cursor.at
            else:
                value = unpack(at)
                feature = rule.feature_of(value, spec, scratch)
                if feature.length < rule.ABSENT:
                    return refuse(cursor, feature.length, field, row)
                key = key_of(feature, spec)
                at = value.end
                if spelling:
                    cursor.texts = write_string(cursor.texts, feature.start, max(feature.length, 0))
            keys[as_index(row), as_index(column)] = key
    cursor.at = at
    buffer[0] = 0  # numba frees an array after its last use
    return None


@step
def key_of(feature: Text, spec: Spec) -> int:
    if feature.length == rule.ABSENT:
        return ABSENT_KEY
    if spec.transform == SCALE and feature.length:
        return int(~load64(feature.start))  # only a NaN's complement could be taken for absent or missing
    key = fingerprint(feature)
    prefetch(home_slot(spec, key))
    return key


@step
def scan_list(cursor: Cursor, spec: Spec, scratch: int) -> int:
    """The key of the array, joined text or lone value at the cursor, or a fault, which is negative."""
    first, at = cursor.member_count, cursor.at
    whole = unpack(at)
    joined = whole.kind == STRING and spec.separator_length > 0
    items_left = 1
    if joined:
        at = whole.bits
    elif is_array(at):
        items_left = array_length(at)
        at = enter_array(at)

    while items_left:
        if joined:
            value = next_piece(at, whole.end, Text(spec.separator, spec.separator_length))
            items_left = int(value.bits + value.length < whole.end)
        else:
            value = unpack(at)
            items_left -= 1
        at = value.end
        feature = rule.feature_of(value, spec, scratch)
        if feature.length == rule.ABSENT:
            cursor.at = at
            return ABSENT_KEY
        if feature.length < 0:
            return rule.NOT_A_MEMBER if feature.length == rule.NOT_SCALAR else feature.length
        if feature.length:
            if cursor.member_count - first == MAX_MEMBERS:
                return rule.TOO_MANY_MEMBERS
            store64(cursor.members + 8 * cursor.member_count, key_of(feature, spec))
            cursor.member_count += 1
            if cursor.texts:
                cursor.texts = write_string(cursor.texts, feature.start, feature.length)
    cursor.at = at
    length = cursor.member_count - first
    return int(first << LENGTH_BITS | length << 1) if length else MISSING_KEY


@step
def next_piece(start: int, end: int, separator: Text) -> Scalar:
    """Joined text up to the next separator, or to its `end`."""
    first_byte = load8(separator.start)
    for at in range(start, end):
        if load8(at) == first_byte and is_at(at, end, separator):
            return Scalar(STRING, start, at - start, at + separator.length)
    return Scalar(STRING, start, end - start, end)
