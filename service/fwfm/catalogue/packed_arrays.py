"""Named arrays in one file that can be mapped: the container of a catalogue, and of a version's rows.

MAGIC | the arrays, each aligned | contents, as JSON | their length, 8 bytes | SHA-256 of all before it
"""

import hashlib
import mmap
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.files import PIECE_BYTES
from fwfm.errors import CatalogueError
from fwfm.rest import Rest, no_rest

MAGIC = b"fwfm ads"
FORMAT = 1
ALIGNMENT = 64
LENGTH_BYTES = 8
DIGEST_BYTES = 32
CURE = "write it again with `fwfm catalogue`"

Array = NDArray[Any]


class Place(msgspec.Struct):
    """Where an array lies in the file."""

    offset: int
    dtype: str
    shape: tuple[int, ...]


class Contents(msgspec.Struct):
    """What a file holds. A reader passes over keys and arrays that it does not know."""

    format: int
    arrays: dict[str, Place]
    about: msgspec.Raw


class ArrayWriter:
    """Writes arrays one after another, and then `finish` seals the file."""

    def __init__(self, file: BinaryIO, rest: Rest = no_rest) -> None:
        self._file = file
        self._rest = rest
        self._digest = hashlib.sha256()
        self._places: dict[str, Place] = {}
        self._write(MAGIC)

    def add(self, name: str, array: Array) -> None:
        self.add_parts(name, [array])

    def add_parts(self, name: str, parts: Iterable[Array]) -> None:
        """One array from the rows of one or more, which need not be in memory together."""
        self._write(bytes(-self._file.tell() % ALIGNMENT))
        offset = self._file.tell()
        rows = 0
        for part in parts:
            content = np.ascontiguousarray(part).reshape(-1).view(np.uint8)
            for first in range(0, len(content), PIECE_BYTES):
                self._write(content[first : first + PIECE_BYTES].data)
                self._rest()
            rows += len(part)
            self._places[name] = Place(offset, part.dtype.str, (rows, *part.shape[1:]))

    def finish(self, about: msgspec.Struct) -> None:
        contents = msgspec.json.encode(
            Contents(FORMAT, self._places, msgspec.Raw(msgspec.json.encode(about)))
        )
        self._write(contents + len(contents).to_bytes(LENGTH_BYTES, "little"))
        self._file.write(self._digest.digest())

    def _write(self, piece: bytes | memoryview) -> None:
        self._digest.update(piece)
        self._file.write(piece)


class MappedArrays:
    """A verified file that nothing will overwrite."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        end = len(self._mapping) - DIGEST_BYTES - LENGTH_BYTES
        length = int.from_bytes(self._mapping[end : end + LENGTH_BYTES], "little")
        text = self._mapping[end - length : end]
        if msgspec.json.decode(text)["format"] != FORMAT:
            raise CatalogueError(f"the catalogue is from a newer release; upgrade fwfm, or {CURE}")
        self._contents = msgspec.json.decode(text, type=Contents)
        self.about = self._contents.about
        self.bytes = np.frombuffer(self._mapping, np.uint8)

    def __contains__(self, name: str) -> bool:
        return name in self._contents.arrays

    def __getitem__(self, name: str) -> Array:
        place = self._contents.arrays[name]
        return np.ndarray(place.shape, place.dtype, self._mapping, place.offset)


def verified_pieces(path: Path) -> Iterator[bytes]:
    """The file's bytes. After the last comes a CatalogueError, if they are not those that were written."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        left = os.fstat(file.fileno()).st_size - DIGEST_BYTES
        while left > 0 and (piece := file.read(min(left, PIECE_BYTES))):
            digest.update(piece)
            left -= len(piece)
            yield piece
        if file.tell() < len(MAGIC) or file.read() != digest.digest():
            raise CatalogueError(f"{path} is damaged or half copied; {CURE}")
    yield digest.digest()
