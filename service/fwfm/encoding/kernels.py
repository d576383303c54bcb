"""Compiled passes over packed values: to features' texts, to their fingerprints, and to ids.

The vocabulary is one open-addressed hash table per field. A slot is 12 bytes: a feature's 64-bit
fingerprint (0 where empty) and its id. The fingerprint and the probing order are part of the bundle format.
"""

import numpy as np
from numpy.typing import NDArray

from fwfm.compiled import kernel, step
from fwfm.compiled.intrinsics import (
    address,
    as_index,
    float_of_bits,
    load8,
    load32,
    load64,
    prefetch,
    shift_right,
    store8,
    store32,
    store64,
    swap_bytes,
)
from fwfm.encoding.rule import ABSENT, SCALE, SCRATCH_BYTES, feature_of

Integers = NDArray[np.int64]
Ids = NDArray[np.int32]
Floats = NDArray[np.float32]

# The columns of `specs`, which has one row per field.
TRANSFORM, EDGES, EDGE_COUNT, TABLE, SLOTS, NULL_ID, MISSING_ID, FILL_BITS, REQUIRED = range(9)
WEIGHTS, ROW_BYTES, SPEC_WIDTH = range(9, 12)
SLOT_BYTES = 12
ABSENT_KEY, MISSING_KEY = 0, 1
IN_BOTH_PLACES, LEFT_OUT = -10, -11  # faults besides the rule's
NOWHERE, IN_CONTEXT = -1, -2


@step
def fingerprint(start: int, length: int) -> int:
    """Two different texts of equal length up to 8 never collide; others with a chance of 2⁻⁶⁴."""
    if length == 0:
        return MISSING_KEY
    key = length * 0x1E3779B97F4A7C15
    while length > 0:
        word = load64(start)
        key ^= word & shift_right(-1, 64 - 8 * min(length, 8))
        key = (key ^ shift_right(key, 32)) * 0x3C79AC492BA7B653
        key = (key ^ shift_right(key, 29)) * 0x1C69B3F74AC4AE35
        key ^= shift_right(key, 32)
        start, length = start + 8, length - 8
    return key if shift_right(key, 1) else key + 2


@step
def home_slot(table: int, slots: int, key: int) -> int:
    return int(table + SLOT_BYTES * shift_right(shift_right(key, 32) * slots, 32))


@step
def find_slot(table: int, slots: int, key: int) -> int:
    """The slot that holds `key`, or the empty one where it would go."""
    slot = home_slot(table, slots, key)
    while load64(slot) != key and load64(slot) != 0:
        slot += SLOT_BYTES
        if slot == table + SLOT_BYTES * slots:
            slot = table
    return slot


@step
def enter_array(at: int) -> int:
    tag = load8(at)
    return at + (1 if tag < 0xA0 else 3 if tag == 0xDC else 5)


@kernel
def scan(
    at: int, fields: Integers, by_column: bool, specs: Integers, keys: Integers
) -> tuple[int, int, int, int]:
    """Fill keys[rows, fields] from the array of arrays at `at`. Gives (fault, field, row, end)."""
    buffer = np.empty(SCRATCH_BYTES, np.uint8)
    scratch = address(buffer.ctypes.data)
    rows, width = keys.shape
    at = enter_array(at)
    for outer in range(width if by_column else rows):
        at = enter_array(at)
        for inner in range(rows if by_column else width):
            row, column = (inner, outer) if by_column else (outer, inner)
            field = as_index(fields[as_index(column)])
            transform = specs[field, TRANSFORM]
            start, length, at = feature_of(
                at, transform, specs[field, EDGES], specs[field, EDGE_COUNT], scratch
            )
            if length < 0:
                if length != ABSENT:
                    return length, fields[column], row, at
                key = ABSENT_KEY
            elif transform == SCALE and length:
                key = ~load64(start)  # only a NaN's complement could be taken for absent or missing
            else:
                key = fingerprint(start, length)
                prefetch(home_slot(specs[field, TABLE], specs[field, SLOTS], key))
            keys[as_index(row), as_index(column)] = key
    buffer[0] = 0  # numba frees an array after its last use
    return 0, 0, 0, at


@step
def look_up(
    keys: Integers, column: int, specs: Integers, field: int, ids: Ids, place: int
) -> tuple[int, int]:
    """Write a column's ids to ids[:, place]. Gives how many were outside the vocabulary, and missing."""
    table, slots = specs[field, TABLE], specs[field, SLOTS]
    null_id, missing_id = specs[field, NULL_ID], specs[field, MISSING_ID]
    weights, row_bytes = specs[field, WEIGHTS], specs[field, ROW_BYTES]
    null = missing = 0
    for row in range(len(keys)):
        key = keys[row, column]
        found = null_id
        if not shift_right(key, 1):
            found = missing_id
            missing += 1
        elif specs[field, TRANSFORM] != SCALE:
            slot = find_slot(table, slots, key)
            unknown = load64(slot) == 0
            found = null_id if unknown else load32(slot + 8)
            null += unknown
        ids[row, place] = found
        prefetch(weights + found * row_bytes)
        prefetch(weights + (found + 1) * row_bytes - 1)
    return null, missing


@step
def scale_of(key: int, specs: Integers, field: int) -> float:
    if specs[field, TRANSFORM] != SCALE:
        return 1.0
    return float(float_of_bits(~key if shift_right(key, 1) else specs[field, FILL_BITS]))


@kernel
def encode(
    packed: NDArray[np.uint8],
    context_fields: Integers,
    fields: Integers,
    rows: int,
    by_column: bool,
    specs: Integers,
    scaled: bool,
    factor: bool,
    counts: Integers,
) -> tuple[int, int, int, Ids, Floats, Ids]:
    """Turn `packed`, ([context values], cells), into (fault, field, row, ids, scales, shared).

    With `factor`, `ids` holds only the fields that candidates bring, in the model's order, and `shared`
    the rest: rows 0 to 2 are the candidates' fields, the context's ids, and its scales as float32.
    Unless there is a fault, counts[0] and counts[1] gain each field's NULL and missing values.
    """
    n = len(specs)
    context = np.empty((1, len(context_fields)), np.int64)
    keys = np.empty((rows, len(fields)), np.int64)
    fault, field, row, at = scan(address(packed.ctypes.data) + 1, context_fields, bool(0), specs, context)
    if fault:
        row = -1
    else:
        fault, field, row, at = scan(at, fields, by_column, specs, keys)

    shared_keys = np.empty((1, n), np.int64)
    source = np.empty(n, np.int64)
    for each in range(n):
        source[each], shared_keys[0, each] = NOWHERE, ABSENT_KEY
    width = 0
    if not fault:
        for column, each in enumerate(context_fields):
            source[each], shared_keys[0, each] = IN_CONTEXT, context[0, column]
        for column, each in enumerate(fields):
            for first in range(rows):
                if keys[first, column] != ABSENT_KEY:
                    if source[each] == IN_CONTEXT:
                        fault, field, row = IN_BOTH_PLACES, each, first
                    source[each] = column
                    width += 1
                    break
        for each in range(n):
            if specs[each, REQUIRED] and source[each] != IN_CONTEXT and not fault:
                for first in range(rows):
                    if source[each] == NOWHERE or keys[first, source[each]] == ABSENT_KEY:
                        fault, field, row = LEFT_OUT, each, first
                        break

    factor = factor and 0 < width < n
    ids = np.empty((rows, width if factor else n), np.int32)
    scales = np.empty((rows if scaled else 0, ids.shape[1]), np.float32)
    shared = np.empty((3, n if factor else 0), np.int32)
    shared_scales = shared.view(np.float32)
    place = 0
    for each in range(0 if fault or rows == 0 else n):
        column = source[each]
        if column >= 0:
            null, missing = look_up(keys, column, specs, each, ids, place)
            for row in range(len(scales)):
                scales[row, place] = scale_of(keys[row, column], specs, each)
            if factor:
                shared[0, place], shared[1, each], shared_scales[2, each] = each, 0, 0.0
            place += 1
        else:
            null, missing = look_up(shared_keys, each, specs, each, shared[1:] if factor else ids, each)
            null, missing = null * rows, missing * rows
            scale = scale_of(shared_keys[0, each], specs, each)
            if factor:
                shared_scales[2, each] = scale
            else:
                for row in range(rows):
                    ids[row, each] = ids[0, each]
                for row in range(len(scales)):
                    scales[row, each] = scale
                place += 1
        counts[0, each] += null
        counts[1, each] += missing
    return fault, field, row, ids, scales, shared


@kernel
def spell(packed: NDArray[np.uint8], rows: int, specs: Integers, out: NDArray[np.uint8]) -> int:
    """Write the features of one faultless column to `out` as MessagePack strings. Gives their size."""
    scratch = address(out.ctypes.data) + len(out) - SCRATCH_BYTES
    at = enter_array(enter_array(address(packed.ctypes.data) + 1))
    to = begin = address(out.ctypes.data)
    for _ in range(rows):
        start, length, at = feature_of(
            at, specs[0, TRANSFORM], specs[0, EDGES], specs[0, EDGE_COUNT], scratch
        )
        to = write_string(to, start, max(length, 0))
    return int(to - begin)


@step
def write_head(to: int, tag: int, length: int) -> int:
    store8(to, tag)
    store32(to + 1, shift_right(swap_bytes(length), 32))
    return to + 5


@step
def write_string(to: int, start: int, length: int) -> int:
    to = write_head(to, 0xDB, length)
    whole = length & -8
    for place in range(0, whole, 8):
        store64(to + place, load64(start + place))
    for place in range(whole, length):
        store8(to + place, load8(start + place))
    return to + length


@kernel
def pack_prefixed(data: bytes, count: int, out: bytearray) -> bool:
    """Write strings that each follow their length as a MessagePack array. False unless there are `count`."""
    start = address(np.frombuffer(data, np.uint8).ctypes.data)
    to = write_head(address(np.frombuffer(out, np.uint8).ctypes.data), 0xDD, count)
    end = start + len(data)
    for _ in range(count):
        if end - start < 4 or end - start - 4 < load32(start):
            return False
        to = write_string(to, start + 4, load32(start))
        start += 4 + load32(start)
    return bool(start == end)


@kernel
def insert(keys: Integers, table: int, slots: int, first_id: int) -> tuple[int, int]:
    """Give `keys` consecutive ids. Gives the indices of two equal keys, or (-1, -1)."""
    for index, key in enumerate(keys):
        slot = find_slot(table, slots, key)
        if load64(slot):
            return load32(slot + 8) - first_id, index
        store64(slot, key)
        store32(slot + 8, first_id + index)
    return -1, -1


@kernel
def id_of(key: int, table: int, slots: int, null_id: int) -> int:
    slot = find_slot(table, slots, key)
    return int(load32(slot + 8)) if load64(slot) else null_id
