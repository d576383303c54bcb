"""Memory that the server's processes share, mapped before they fork. One writer per cell, so no locks."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import MAX_FIELDS
from fwfm.server.refusals import STATUSES

SECONDS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)
ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 10_000)
PROBABILITIES = (*(float(f"{digit}e{power}") for power in range(-6, 0) for digit in (1, 2, 5)), 1.0)
VERSION_SLOTS = 64


def shared_zeros(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    # Eight bytes a cell; pages cost nothing until they are written.
    return np.frombuffer(mmap.mmap(-1, 8 * int(np.prod(shape))), dtype).reshape(shape)


class Board:
    """A histogram is its buckets, then one for all above them, then the sum."""

    def __init__(self, workers: int) -> None:
        # Written by the loader.
        self.generation = shared_zeros((1,), np.int64)
        self.loads = shared_zeros((2,), np.int64)  # ok, failed
        # Each row by its worker. Counters outlive the worker, whose replacement carries on with them.
        self.followed = shared_zeros((workers,), np.int64)  # the generation of the plan in use
        self.connections = shared_zeros((workers, 2), np.int64)  # taken over so far, open now
        self.requests = shared_zeros((workers, max(STATUSES) + 1), np.int64)
        self.request_seconds = shared_zeros((workers, len(SECONDS) + 2), np.float64)
        self.queue_seconds = shared_zeros((workers, len(SECONDS) + 2), np.float64)
        self.batch_rows = shared_zeros((workers, len(ROWS) + 2), np.float64)
        self.probabilities = shared_zeros((VERSION_SLOTS, workers, len(PROBABILITIES) + 2), np.float64)
        self._fields = shared_zeros((VERSION_SLOTS, workers, 2 * MAX_FIELDS), np.int64)

    def field_counts(self, slot: int, fields: int) -> NDArray[np.int64]:
        """[workers, 2, fields]: NULL values, then missing ones."""
        return self._fields[slot, :, : 2 * fields].reshape(-1, 2, fields)

    def clear(self, slot: int, fields: int) -> None:
        self.probabilities[slot] = 0
        self.field_counts(slot, fields)[:] = 0
