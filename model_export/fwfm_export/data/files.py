"""Finds the files that paths stand for, and reads them, compressed or not."""

import bz2
import glob
import gzip
import logging
import lzma
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NoReturn
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from fwfm.errors import FwfmError

log = logging.getLogger(__name__)

BLOCK = 4 << 20  # bytes read at a time
LONGEST_LINE = 16 << 20
LINE_END = re.compile(rb"\n|\r(?=[^\n])")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
DATA_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", ".parq", ".pq", ".jsonl", ".ndjson", ".json", ".ffm"}
DATA_SUFFIXES |= {".libffm", ".gz", ".bz2", ".xz", ""}
DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh9": bz2, b"\xfd7zXZ": lzma}


@dataclass
class File:
    name: str  # as the user knows it
    path: Path
    partition: dict[str, str | None] = field(default_factory=dict)  # from folders named key=value

    def spool(self, source: IO[bytes]) -> None:
        """Reads from a private copy of `source` from now on."""
        with tempfile.NamedTemporaryFile(prefix="fwfm-", delete=False) as copy:
            weakref.finalize(self, Path(copy.name).unlink, missing_ok=True)
            shutil.copyfileobj(source, copy)
        self.path = Path(copy.name)

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as stored:
            start = stored.peek()
            codec = next((codec for magic, codec in DECOMPRESSORS.items() if start.startswith(magic)), None)
            try:
                yield codec.open(stored) if codec else stored
            except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
                raise FwfmError(f"{self.name} cannot be read; is it damaged or cut short? {error}") from None

    @contextmanager
    def text(self) -> Iterator["Text"]:
        with self.binary() as data:
            yield Text(self.name, data)

    def lines(self) -> Iterator[tuple[NDArray[np.int64], list[bytes]]]:
        """Blocks of the lines that are not blank, with their numbers."""
        with self.text() as text:
            for first, block in text.blocks(BLOCK):
                lines = block.splitlines()
                kept = [index for index, line in enumerate(lines) if line and not line.isspace()]
                if kept:
                    yield first + np.array(kept), [lines[index] for index in kept]


class Text:
    """Hands out a UTF-8 file in whole lines, and counts them. It stays bytes, as the parsers take it."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name = name
        self.line = 1  # the next to be read
        self._stream = stream
        self._ahead = stream.read(len(BOM_UTF8)).removeprefix(BOM_UTF8)

    def read(self, size: int = 0) -> bytes:
        """`size` bytes and the rest of their last line. Empty at the end of the file."""
        data = self._ahead
        while not (end := LINE_END.search(data, size)):
            if len(data) - size > LONGEST_LINE:
                self._refuse(data, f"longer than {LONGEST_LINE >> 20} MiB; is this a table?")
            more = self._stream.read(max(size - len(data), len(data) - size) + 1024)
            if not more:
                break
            data += more
        cut = end.end() if end else len(data)
        block, self._ahead = data[:cut], data[cut:]
        try:
            block.decode()
        except UnicodeDecodeError as error:
            self._refuse(block[: error.start], "not UTF-8 text; save the file as CSV in UTF-8, or as Parquet")
        self.line += _count_line_ends(block)
        return block

    def _refuse(self, before: bytes, reason: str) -> NoReturn:
        raise FwfmError(f"{self.name}, line {self.line + _count_line_ends(before)}: {reason}") from None

    def blocks(self, size: int) -> Iterator[tuple[int, bytes]]:
        """The rest of the file, each block with the number of its first line."""
        while True:
            line, block = self.line, self.read(size)
            if not block:
                return
            yield line, block


def _count_line_ends(block: bytes) -> int:
    data = np.frombuffer(block, np.uint8)
    ends = data == ord("\n")
    if b"\r" in block:
        ends |= (data == ord("\r")) & ~np.append(ends[1:], False)
    return int(np.count_nonzero(ends))


def find_files(name: str) -> list[File]:
    """The files behind a file's or folder's name, a pattern, or "-" for standard input."""
    path = Path(name)
    if name == "-":
        return [_piped("standard input", sys.stdin.buffer)]
    if path.is_file():
        return [File(name, path)]
    if path.is_dir():
        return _in_folder(path)
    if path.exists():
        with path.open("rb") as pipe:
            return [_piped(name, pipe)]
    matches = sorted(glob.glob(name, recursive=True))  # noqa: PTH207 - Path.glob takes no absolute pattern
    files = [File(match, Path(match)) for match in matches if Path(match).is_file()]
    if not files:
        raise FwfmError(f"{name}: no such file or folder")
    return files


def _piped(name: str, pipe: IO[bytes]) -> File:
    # A pipe can be read only once, and every file is read at least twice.
    file = File(name, Path(name))
    file.spool(pipe)
    return file


def _in_folder(folder: Path, partition: dict[str, str | None] | None = None) -> list[File]:
    files = []
    for path in sorted(folder.iterdir()):
        key, equals, value = path.name.partition("=")
        if path.name.startswith(".") or (path.name.startswith("_") and not equals):
            continue  # _SUCCESS, checksums and unfinished parts
        if path.is_dir():
            inner = {unquote(key): None if value == HIVE_NULL else unquote(value)} if equals else {}
            files += _in_folder(path, (partition or {}) | inner)
        elif path.suffix.lower() in DATA_SUFFIXES:
            files.append(File(str(path), path, partition or {}))
        else:
            log.info("%s is left out: its name is not that of a data file", path)
    if not files and partition is None:
        raise FwfmError(f"{folder} holds no data files")
    return files
