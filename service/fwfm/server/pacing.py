"""Doing long work in short bursts, so that requests never wait long for the GIL or the core."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

BURST_SECONDS = 0.0003  # about one auction


@contextmanager
def paced(rest_seconds: float) -> Iterator[None]:
    """After each burst, this thread sleeps at its next call or return.

    A profile function reaches into hashlib's and onnxruntime's steps too, which no argument could.
    """
    rested = time.monotonic()

    def rest_if_due(*_event: object) -> None:
        nonlocal rested
        if time.monotonic() - rested > BURST_SECONDS:
            time.sleep(rest_seconds)
            rested = time.monotonic()

    before = sys.getprofile()
    sys.setprofile(rest_if_due)
    try:
        yield
    finally:
        sys.setprofile(before)
