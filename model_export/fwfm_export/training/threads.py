"""How training uses the processor."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fwfm_export import processes
from fwfm_export.workers import working


@contextmanager
def training_threads(workers: int | None) -> Iterator[None]:
    """torch gets no threads of its own, with which its sums would round by the number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with working(workers or processes.cpus_per_process()):
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def without_denormals() -> Iterator[None]:
    """For this thread. L2 drives unneeded weights among those numbers, with which arithmetic is very slow."""
    flushed_before = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushed_before)
