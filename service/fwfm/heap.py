"""When memory is collected, and given back to the system."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For importing torch: nothing that it makes is garbage, and searching it takes a tenth of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def trim_heap() -> None:
    """glibc keeps what threads and large steps have freed, which the next step would add to."""
    ctypes.CDLL(None).malloc_trim(0)
