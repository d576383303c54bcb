"""Numbers for distinct keys."""

import numpy as np
from numpy.typing import NDArray

from fwfm.compiled import step, threaded_kernel
from fwfm.encoding.encoded import Ids

EMPTY = -1

Keys = NDArray[np.uint64]  # fingerprints, whose bits are evenly mixed


class Numbering:
    """Counts from 0 in the order of first appearance. Memory grows with the distinct keys alone."""

    def __init__(self) -> None:
        self.count = 0
        self._keys = np.empty(0, np.uint64)  # its length is a power of two
        self._slots = np.empty(0, np.int32)  # an open-addressed table of places in `_keys`

    @property
    def keys(self) -> Keys:
        return self._keys[: self.count]

    def number(self, keys: Keys) -> tuple[Ids, Ids]:
        """Each key's number, and the places among `keys` where new ones first appear."""
        if self.count + len(keys) > len(self._keys):
            self._make_room(self.count + len(keys))
        numbers, firsts = _number(keys, self._slots, self._keys, self.count)
        self.count += len(firsts)
        return numbers, firsts

    def _make_room(self, count: int) -> None:
        known = self.keys
        self._keys = np.empty(1 << count.bit_length(), np.uint64)
        self._slots = np.full(2 * len(self._keys), EMPTY, np.int32)
        _number(known, self._slots, self._keys, 0)


@step
def _slot(key: np.uint64, slots: Ids, known: Keys) -> int:
    """Where the number of `key` is, or would be."""
    mask = len(slots) - 1
    slot = np.int64(key) & mask
    while slots[slot] != EMPTY and known[slots[slot]] != key:
        slot = (slot + 1) & mask
    return int(slot)


@threaded_kernel
def _number(keys: Keys, slots: Ids, known: Keys, count: int) -> tuple[Ids, Ids]:
    numbers = np.empty(len(keys), np.int32)
    firsts = np.empty(len(keys), np.int32)
    new = 0
    for place, key in enumerate(keys):
        slot = _slot(key, slots, known)
        if slots[slot] == EMPTY:
            slots[slot] = count + new
            known[count + new] = key
            firsts[new] = place
            new += 1
        numbers[place] = slots[slot]
    return numbers, firsts[:new]
