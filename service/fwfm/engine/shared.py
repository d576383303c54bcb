"""Memory that the server's processes share, mapped before they fork. One writer per cell, so no locks.

A histogram is its buckets, then one for all above them, then the sum. Counters outlive their process,
whose replacement carries on with them.
"""

import math
import mmap
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import MAX_FIELDS
from fwfm.engine.lineup import SharedLineup
from fwfm.engine.refusals import STATUSES

SECONDS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)
ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 10_000)
PROBABILITIES = (*(float(f"{digit}e{power}") for power in range(-6, 0) for digit in (1, 2, 5)), 1.0)
VERSION_SLOTS = 64
LOAD_RESULTS = ("ok", "failed")
RESTART_REASONS = ("died", "stuck")


def shared_zeros(*shape: int, dtype: type[np.generic] = np.int64) -> NDArray[Any]:
    # Eight bytes a cell; pages cost nothing until they are written.
    return np.frombuffer(mmap.mmap(-1, 8 * math.prod(shape)), dtype).reshape(shape)


class VersionCounters:
    """The counters of one model's versions, each of which has a slot."""

    def __init__(self, workers: int) -> None:
        self.probabilities = shared_zeros(VERSION_SLOTS, workers, len(PROBABILITIES) + 2, dtype=np.float64)
        self._fields = shared_zeros(VERSION_SLOTS, workers, 2 * MAX_FIELDS)

    def field_counts(self, slot: int, fields: int) -> NDArray[np.int64]:
        """[workers, 2, fields]: NULL values, then missing ones."""
        return self._fields[slot, :, : 2 * fields].reshape(-1, 2, fields)

    def clear(self, slot: int, fields: int) -> None:
        self.probabilities[slot] = 0
        self.field_counts(slot, fields)[:] = 0


class SharedServer:
    """Processes are numbered: the workers from 0, then `loader`, then `supervisor`."""

    def __init__(self, workers: int, models: Iterable[str]) -> None:
        self.workers = workers
        self.loader = workers
        self.supervisor = workers + 1
        processes = workers + 2
        self.lineup = SharedLineup()
        self.models = {name: VersionCounters(workers) for name in models}
        self.loads = shared_zeros(len(LOAD_RESULTS))
        self.catalogue_loads = shared_zeros(len(LOAD_RESULTS))
        self.draining = shared_zeros(1)
        self.restarts = shared_zeros(processes, len(RESTART_REASONS))
        self.connections_dealt = shared_zeros(workers)
        # Each row is written by its process.
        self.heartbeats = shared_zeros(processes, dtype=np.float64)
        self.loading = shared_zeros(processes)  # where a step may rightly take long
        self.followed = shared_zeros(workers)  # the generation of the lineup that it serves
        self.cannot_follow = shared_zeros(workers)
        self.unknown_ids = shared_zeros(workers)
        self.lines_dropped = shared_zeros(processes)
        self.connections_taken = shared_zeros(workers)
        self.connections_open = shared_zeros(workers)
        self.connections_refused = shared_zeros(processes)
        self.requests = shared_zeros(processes, max(STATUSES) + 1)
        self.request_seconds = shared_zeros(workers, len(SECONDS) + 2, dtype=np.float64)
        self.queue_seconds = shared_zeros(workers, len(SECONDS) + 2, dtype=np.float64)
        self.batch_rows = shared_zeros(workers, len(ROWS) + 2, dtype=np.float64)

    def beat(self, process: int, loading: bool = False) -> None:
        self.heartbeats[process] = time.monotonic()
        self.loading[process] = loading

    def silence(self, process: int) -> float:
        """Seconds since its last heartbeat."""
        return time.monotonic() - float(self.heartbeats[process])
