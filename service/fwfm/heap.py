"""Giving freed memory back to the system."""

import ctypes


def trim_heap() -> None:
    """glibc keeps what threads and large steps have freed, which the next step would add to."""
    ctypes.CDLL(None).malloc_trim(0)
