"""Disk space for what need not fit in memory."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from fwfm.errors import FwfmError


class Extent(NamedTuple):
    """Where some bytes lie in a scratch file."""

    start: int
    size: int


class Scratch:
    """A file that only grows, and is read anywhere. Any thread may use it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = 0
        self._growing = threading.Lock()

    def append(self, data: memoryview) -> Extent:
        with self._growing:
            start = self._size
            self._size += data.nbytes
        data = data.cast("B")
        written = 0
        try:
            while written < len(data):
                written += os.pwrite(self._file.fileno(), data[written:], start + written)
        except OSError as error:
            raise FwfmError(
                f"cannot keep the rows in {tempfile.gettempdir()} ({error.strerror}); "
                "set TMPDIR to a folder with more room"
            ) from None
        return Extent(start, data.nbytes)

    def read(self, start: int, size: int) -> bytearray:
        """Writable, as torch wants its arrays to be."""
        data = bytearray(size)
        os.preadv(self._file.fileno(), [data], start)
        return data


@contextmanager
def open_scratch() -> Iterator[Scratch]:
    """The file has no name, so nothing is left behind however the process ends."""
    with tempfile.TemporaryFile(buffering=0) as file:
        yield Scratch(file)
