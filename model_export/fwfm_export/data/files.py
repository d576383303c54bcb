"""Finds the files that paths stand for, and opens them, compressed or not."""

import glob
import logging
import os
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath
from typing import IO
from urllib.parse import unquote

from xopen import xopen

from fwfm.errors import FwfmError
from fwfm_export.data import foreign

log = logging.getLogger(__name__)

BLOCK = 4 << 20  # bytes read at a time
ZIP_MAGIC = b"PK\x03\x04"
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
DATA_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", ".parq", ".pq", ".jsonl", ".ndjson", ".json", ".ffm"}
DATA_SUFFIXES |= {".libffm", ".gz", ".bz2", ".xz", ".zst", ".zip", ""}
DATA_SUFFIXES |= {".orc", ".avro"}  # refused by name, where leaving them out would lose rows


@contextmanager
def _explaining_damage(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each decompressor has errors of its own
        raise FwfmError(f"{name} cannot be read; is it damaged or cut short? {error}") from None


@dataclass(frozen=True)
class Content:
    """A file's bytes, decompressed."""

    name: str
    stream: IO[bytes]
    source: IO[bytes]  # what `stream` decompresses
    source_size: int

    @property
    def done(self) -> float:
        """The share of the file that has been read."""
        return self.source.tell() / max(self.source_size, 1)

    def read(self, size: int = -1) -> bytes:
        with _explaining_damage(self.name):
            return self.stream.read(size)


@dataclass
class File:
    """One stream of rows: a file, a pipe's copy, or a member of a zip archive."""

    name: str  # as the user knows it
    path: Path
    partition: dict[str, str | None]  # from folders named key=value
    member: str | None = None
    origin: "File | None" = None  # keeps a pipe's copy alive while its members are read

    @property
    def size(self) -> int:
        """As stored; for a member, the whole archive's."""
        return self.path.stat().st_size

    def copied(self, blocks: Iterable[bytes]) -> "File":
        """A stand-in that holds `blocks`. It has no name on disk, so it cannot be left behind."""
        copy = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the stand-in
        file = File(self.name, Path(f"/dev/fd/{copy.fileno()}"), self.partition)
        weakref.finalize(file, copy.close)
        copy.writelines(blocks)
        copy.flush()
        return file

    @contextmanager
    def stored(self) -> Iterator[IO[bytes]]:
        # Opened by descriptor, so that xopen sees no name and goes by the content.
        with os.fdopen(os.open(self.path, os.O_RDONLY), "rb") as stream:
            stream.seek(0)
            yield stream

    @contextmanager
    def content(self) -> Iterator[Content]:
        with self.stored() as source, ExitStack() as stack:
            size = self.size
            with _explaining_damage(self.name):
                if self.member is not None:
                    archive = zipfile.ZipFile(source)
                    size = archive.getinfo(self.member).file_size
                    source = stack.enter_context(archive.open(self.member))
                stream = stack.enter_context(xopen(source, "rb", threads=0))
            yield Content(self.name, stream, source, size)

    def members(self) -> "list[File]":
        """The data files within a zip archive. Any other file is its own only member."""
        with self.stored() as stream, _explaining_damage(self.name):
            if stream.read(len(ZIP_MAGIC)) != ZIP_MAGIC:
                return [self]
            entries = zipfile.ZipFile(stream).infolist()
        foreign.refuse_archive(self.name, entries)
        paths = sorted(PurePath(entry.filename) for entry in entries if not entry.is_dir())
        paths = [path for path in paths if not any(map(_is_hidden, path.parts))]
        if len(paths) > 1:
            paths = [path for path in paths if _is_data(path)]
        if not paths:
            raise FwfmError(f"{self.name} holds no data files")
        return [self._member(path) for path in paths]

    def _member(self, path: PurePath) -> "File":
        partition = self.partition | _partition(path)
        return replace(self, name=f"{self.name}/{path}", partition=partition, member=str(path), origin=self)


def blocks_of(stream: IO[bytes] | Content) -> Iterator[bytes]:
    return iter(partial(stream.read, BLOCK), b"")


def find_files(name: str) -> list[File]:
    """The files behind a file's or folder's name, a pattern, or "-" for standard input."""
    path = Path(name)
    # A pipe can be read only once, and every file is read at least twice.
    if name == "-":
        return File("standard input", path, {}).copied(blocks_of(sys.stdin.buffer)).members()
    if path.exists() and not path.is_file() and not path.is_dir():
        with path.open("rb") as pipe:
            return File(name, path, {}).copied(blocks_of(pipe)).members()

    paths = [path]
    if not path.exists():
        matches = sorted(glob.glob(name, recursive=True))  # noqa: PTH207 - Path.glob takes no absolute pattern
        paths = [Path(match) for match in matches if Path(match).is_file()]
    if not paths:
        raise FwfmError(f"{name}: no such file or folder")
    found = [file for each in paths for file in _files_under(each)]
    if not found:
        raise FwfmError(f"{name} holds no data files")
    foreign.refuse_managed_tables({file.parent for file in found})
    return [member for file in found for member in File(str(file), file, _partition(file)).members()]


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir()):
        if not _is_hidden(entry.name) and (entry.is_dir() or _is_data(entry)):
            yield from _files_under(entry)


def _is_hidden(name: str) -> bool:
    """_SUCCESS, checksums and unfinished parts are no data."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_data(path: PurePath) -> bool:
    if path.suffix.lower() not in DATA_SUFFIXES:
        log.info("%s is left out: its name is not that of a data file", path)
        return False
    return True


def _partition(path: PurePath) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in path.parent.parts if "=" in folder[1:])
    return {unquote(key): None if value == HIVE_NULL else unquote(value) for key, value in pairs}
