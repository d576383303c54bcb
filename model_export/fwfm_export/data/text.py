"""A text file as blocks of whole lines in UTF-8, which is what the parsers take."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwfm.errors import FwfmError
from fwfm_export.data import files
from fwfm_export.data.files import Content, File

LONGEST_LINE = 16 << 20
LINE_END = re.compile(rb"\n|\r(?=[^\n])")
MARKED = {codecs.BOM_UTF8: "UTF-8-SIG", codecs.BOM_UTF16_LE: "UTF-16", codecs.BOM_UTF16_BE: "UTF-16"}
CURE = "name its encoding, as in --encoding cp1252, or save it as UTF-8"


class Lines(NamedTuple):
    """Some lines of a file, and the share of it that has been read with them."""

    numbers: NDArray[np.int64]
    texts: list[bytes]
    done: float


class LineReader:
    """Hands out a file in whole lines, and counts them. A byte-order mark overrules `encoding`."""

    def __init__(self, stream: Content, encoding: str | None) -> None:
        self.name = stream.name
        self.line = 1  # the next to be read
        self._stream = stream
        start = stream.read(4)
        marked = (name for mark, name in MARKED.items() if start.startswith(mark))
        self._encoding = next(marked, encoding or "UTF-8")
        self._decoder = codecs.getincrementaldecoder(self._encoding)()
        self._ahead = self._recoded(start, b"")

    @property
    def done(self) -> float:
        return self._stream.done

    def read(self, size: int = 0) -> bytes:
        """`size` bytes and the rest of their last line. Empty at the end of the file."""
        data = self._ahead
        while not (end := LINE_END.search(data, size)):
            if len(data) - size > LONGEST_LINE:
                raise self._refusal(data, f"longer than {LONGEST_LINE >> 20} MiB; is this a table?")
            more = self._stream.read(abs(size - len(data)) + 1024)
            data += self._recoded(more, data)
            if not more:
                break
        cut = end.end() if end else len(data)
        self._ahead = data[cut:]
        block = data[:cut]
        self.line += _count_line_ends(block)
        return block

    def start(self, size: int) -> str:
        """The first characters, however long the first line is."""
        return (self._ahead + self._recoded(self._stream.read(size), self._ahead)).decode()

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """The rest of the file, each block with the number of its first line."""
        while True:
            line = self.line
            block = self.read(files.BLOCK)
            if not block:
                return
            yield line, block

    def rest(self) -> bytes:
        return self._ahead + self._recoded(self._stream.read(), self._ahead)

    def _recoded(self, raw: bytes, before: bytes) -> bytes:
        unfinished, _ = self._decoder.getstate()
        if self._encoding == "UTF-8" and not unfinished and raw.isascii():
            return raw  # the usual log, which decoding would only copy twice
        try:
            return self._decoder.decode(raw, final=not raw).encode()
        except UnicodeDecodeError as error:
            before += error.object[: error.start].decode(self._encoding, "replace").encode()
        except UnicodeError:  # as for UTF-16 without its mark
            pass
        raise self._refusal(before, f"not {self._encoding.removesuffix('-SIG')} text; {CURE}")

    def _refusal(self, before: bytes, reason: str) -> FwfmError:
        return FwfmError(f"{self.name}, line {self.line + _count_line_ends(before)}: {reason}")


@contextmanager
def open_text(file: File, encoding: str | None) -> Iterator[LineReader]:
    with file.content() as data:
        yield LineReader(data, encoding)


def filled_lines(file: File, encoding: str | None) -> Iterator[Lines]:
    """Blocks of the lines that are not blank."""
    with open_text(file, encoding) as text:
        for first, block in text.blocks():
            lines = block.splitlines()
            kept = [index for index, line in enumerate(lines) if line and not line.isspace()]
            if kept:
                yield Lines(first + np.array(kept), [lines[index] for index in kept], text.done)


def _count_line_ends(block: bytes) -> int:
    data = np.frombuffer(block, np.uint8)
    ends = data == ord("\n")
    if b"\r" in block:
        ends |= (data == ord("\r")) & ~np.append(ends[1:], False)
    return int(np.count_nonzero(ends))
