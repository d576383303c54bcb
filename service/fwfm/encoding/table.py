"""The vocabulary's hash tables: one for each field, open-addressed.

A slot is 12 bytes: a feature's 64-bit fingerprint (0 where empty) and its id. The fingerprint and the probing
order are part of the bundle format.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fwfm.compiled import kernel, step
from fwfm.compiled.intrinsics import load32, load64, shift_right, store32, store64
from fwfm.encoding.encoded import Integers
from fwfm.encoding.specs import Spec, Specs
from fwfm.encoding.text import Text

SLOT = np.dtype([("fingerprint", "<u8"), ("id", "<u4")])
SLOT_BYTES = SLOT.itemsize
ABSENT_KEY, MISSING_KEY = 0, 1  # no feature has these fingerprints
NOT_FOUND = -1


class HashTable(NamedTuple):
    """One field's slots. Unlike a spec's entries, these stay in registers through a loop."""

    slots: int
    slot_count: int
    null_id: int


def slot_counts(sizes: Sequence[int]) -> Integers:
    return np.array(sizes, np.int64) * 5 // 3 + 16


@step
def has_value(key: int) -> bool:
    return bool(shift_right(key, 1) != 0)


@step
def fingerprint(text: Text) -> int:
    """Two different texts of equal length up to 8 never collide; others with a chance of 2⁻⁶⁴."""
    start, length = text
    if length == 0:
        return MISSING_KEY
    key = length * 0x1E3779B97F4A7C15
    while length > 0:
        word = load64(start)
        key ^= word & shift_right(-1, 64 - 8 * min(length, 8))
        key = (key ^ shift_right(key, 32)) * 0x3C79AC492BA7B653
        key = (key ^ shift_right(key, 29)) * 0x1C69B3F74AC4AE35
        key ^= shift_right(key, 32)
        start += 8
        length -= 8
    return key if has_value(key) else key + 2


@step
def table_of(spec: Spec) -> HashTable:
    return HashTable(spec.slots, spec.slot_count, spec.null_id)


@step
def home_slot(table: HashTable, key: int) -> int:
    return int(table.slots + SLOT_BYTES * shift_right(shift_right(key, 32) * table.slot_count, 32))


@step
def find_slot(table: HashTable, key: int) -> int:
    """The slot that holds `key`, or the empty one where it would go."""
    slot = home_slot(table, key)
    while load64(slot) != key and load64(slot) != 0:
        slot += SLOT_BYTES
        if slot == table.slots + SLOT_BYTES * table.slot_count:
            slot = table.slots
    return slot


@step
def id_of(table: HashTable, key: int) -> int:
    """The feature's id, or the field's NULL."""
    slot = find_slot(table, key)
    return int(load32(slot + 8) if load64(slot) else table.null_id)


@kernel
def find_id(specs: Specs, field: int, key: int) -> int:
    return id_of(table_of(specs[field]), key)


@kernel
def insert(specs: Specs, field: int, keys: Integers) -> int:
    """Give `keys` the ids after the field's NULL. Stops at a repeated key and gives its index."""
    table = table_of(specs[field])
    for index, key in enumerate(keys):
        slot = find_slot(table, key)
        if load64(slot):
            return index
        store64(slot, key)
        store32(slot + 8, table.null_id + 1 + index)
    return NOT_FOUND
