"""JSON Lines, or one JSON array: an object for each row, with the values that a request would carry."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field
from fwfm.errors import BadValue, FwfmError
from fwfm.spelling import fold
from fwfm_export.data.batch import Batch
from fwfm_export.data.files import File
from fwfm_export.data.lists import gathered
from fwfm_export.data.source import BATCH_CELLS, Source, Wanted
from fwfm_export.data.text import filled_lines, open_text

MAX_KEYS = 10_000
# Python's json module writes NaN, which is no JSON. Strings are matched so that none is changed.
STRING_OR_NAN = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|NaN')
CURE = "JSON Lines has one whole object on each line, and null for a missing value"

KeyPath = tuple[str, ...]  # from a row down to one value


def recognises(head: str) -> bool:
    """The second line counts too, so that a stray first line is reported as such."""
    second = "".join(head.lstrip().splitlines()[1:2]).strip()
    return bool(re.match(r'\s*\[?\s*\{\s*("|\}|$)', head) or re.fullmatch(r'\{\s*".*\}', second))


class JsonLines(Source):
    """A nested key is a column with a dotted name."""

    sparse = True

    def __init__(self, file: File, head: str, encoding: str | None) -> None:
        self.file = file
        self._plain = file
        self._encoding = encoding
        self._unit = "line"
        if re.match(r"\s*\[\s*\{", head):
            self._plain = file.copied(self._lines_of_array())
            self._encoding = None
            self._unit = "row"
        self._paths: dict[KeyPath, None] = {}  # in the order of their first appearance
        self._objects: set[KeyPath] = set()
        self._lists: set[str] = set()
        self.compound: set[str] = set()
        self._find_keys()

        # A key that is null where others have an object is no column of its own.
        paths = [path for path in self._paths if path not in self._objects]
        self.columns = list(dict.fromkeys(map(".".join, paths)))
        if not self.columns:
            raise FwfmError(f"{file.name} holds only empty objects")
        spellings: dict[str, KeyPath] = {}
        for path in paths:  # rows with the other spelling would pass for rows without a value
            other = spellings.setdefault(fold(".".join(path)), path)
            if other != path:
                first, second = (" > ".join(each) for each in (other, path))
                raise FwfmError(f"{file.name} has both the keys {first!r} and {second!r}; use one spelling")
        self._path_of = {".".join(path): path for path in paths}

    def dtype(self, column: str) -> pl.DataType:
        return pl.List(pl.String) if column in self._lists else pl.String()

    def read(self, wanted: Wanted) -> Iterator[Batch]:
        paths = {name: self._path_of[name] for name in wanted.columns}
        keys = list(dict.fromkeys(path[0] for path in paths.values()))
        row_type = self._struct(dict.fromkeys(keys, Any), closed=False)
        size = max(BATCH_CELLS // len(paths), 1)
        for all_numbers, lines, done in filled_lines(self._plain, self._encoding):
            decoded = self._decoded(all_numbers, lines, row_type)
            for start in range(0, len(lines), size):
                rows = list(islice(decoded, size))
                numbers = all_numbers[start : start + size]
                columns = {}
                with Batch(pl.DataFrame(), self.file.name, numbers, self._unit).locating():
                    for name, (key, *inner) in paths.items():
                        values = _descend(map(attrgetter(f"c{keys.index(key)}"), rows), inner)
                        columns[name] = _column(name, values, name in wanted.numeric)
                yield Batch(pl.DataFrame(columns), self.file.name, numbers, self._unit, done)

    def _find_keys(self) -> None:
        """Reads the whole file, as a key may first appear on the last line."""
        for numbers, lines, _ in filled_lines(self._plain, self._encoding):
            if self._holds_nothing_new(numbers, lines):
                continue
            for row in self._decoded(numbers, lines, dict[str, Any]):
                self._note_keys(row, ())
                if len(self._paths) > MAX_KEYS:
                    raise FwfmError(f"{self.file.name} has over {MAX_KEYS} keys; each must name a column")

    def _holds_nothing_new(self, numbers: NDArray[np.int64], lines: list[bytes]) -> bool:
        """A quick test, after noting the first row's keys: most files have them all there."""
        self._note_keys(next(self._decoded(numbers, lines, dict[str, Any])), ())
        block = b"".join(lines)
        flat = b"[" not in block and block.count(b"{") == len(lines)
        # Where nothing can be nested, the values need not be decoded at all.
        scalar = msgspec.Raw if flat else str | int | float | bool | None
        try:
            deque(self._decoded(numbers, lines, self._known_type((), scalar)), maxlen=0)
        except FwfmError:
            return False
        return True

    def _known_type(self, parent: KeyPath, scalar: Any) -> Any:
        """A struct that takes only what has been seen within `parent`."""
        types: dict[str, Any] = {}
        for path in self._paths:
            if path[:-1] != parent:
                continue
            if path in self._objects:
                types[path[-1]] = self._known_type(path, scalar) | None
            elif ".".join(path) in self.compound:
                types[path[-1]] = msgspec.Raw
            elif ".".join(path) in self._lists and scalar is not msgspec.Raw:
                types[path[-1]] = list[scalar] | scalar
            else:
                types[path[-1]] = scalar
        return self._struct(types, closed=True)

    def _note_keys(self, row: dict[str, Any], parent: KeyPath) -> None:
        for key, value in row.items():
            path = (*parent, key)
            self._paths[path] = None
            if isinstance(value, dict):
                self._objects.add(path)
                self._note_keys(value, path)
            elif isinstance(value, list):
                self._lists.add(".".join(path))
                if not {dict, list}.isdisjoint(map(type, value)):
                    self.compound.add(".".join(path))

    def _lines_of_array(self) -> Iterator[bytes]:
        with open_text(self.file, self._encoding) as text:
            whole = _without_nan(text.rest())
        try:
            rows = msgspec.json.decode(whole, type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            raise FwfmError(f"{self.file.name} is no JSON array of objects: {error}") from None
        for row in rows:
            yield bytes(row).translate(None, b"\r\n") + b"\n"

    def _decoded(self, numbers: NDArray[np.int64], lines: list[bytes], row_type: Any) -> Iterator[Any]:
        decode = msgspec.json.Decoder(row_type).decode
        for place, line in enumerate(lines):
            try:
                try:
                    yield decode(line)
                except msgspec.DecodeError:
                    yield decode(_without_nan(line))
            except (msgspec.DecodeError, RecursionError) as error:
                raise FwfmError(f"{self.file.name}, {self._unit} {numbers[place]}: {error}; {CURE}") from None

    def _struct(self, types: dict[str, Any], *, closed: bool) -> Any:
        """A struct whose attributes c0, c1 and so on hold these keys. A closed one refuses any other key."""
        names = {f"c{place}": key for place, key in enumerate(types)}
        fields = [(name, types[key], None) for name, key in names.items()]
        try:
            return msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=closed, gc=False)
        except ValueError:
            raise FwfmError(
                f"{self.file.name}: a key holds a quote, a backslash or a control character"
            ) from None


def _without_nan(text: bytes) -> bytes:
    if b"NaN" not in text:
        return text
    return STRING_OR_NAN.sub(lambda match: match[1] or b"null", text)


def _descend(values: Iterable[Any], keys: Sequence[str]) -> list[Any]:
    found = list(values)
    for key in keys:
        found = [value.get(key) if isinstance(value, dict) else None for value in found]
    return found


def _column(name: str, values: list[Any], numeric: bool) -> pl.Series:
    """Text, or lists of text if any value is a list."""
    kinds = set(map(type, values))
    if list not in kinds:
        return _texts(name, values, kinds, numeric)
    lists = [value if isinstance(value, list) else [value] for value in values]
    members = list(chain.from_iterable(lists))
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    try:
        texts = _texts(name, members, set(map(type, members)), numeric)
    except BadValue as error:
        row = int(np.searchsorted(np.cumsum(lengths), error.row or 0, "right"))
        raise BadValue(name, row, error.reason) from None
    return gathered(texts, np.repeat(np.arange(len(lists)), lengths), len(lists))


def _texts(name: str, values: list[Any], kinds: set[type], numeric: bool) -> pl.Series:
    """Strings as they stand, and other values as the value rule spells them."""
    kinds = kinds - {type(None)}
    if kinds <= {str}:
        return pl.Series(values, dtype=pl.String)
    if kinds == {int} or (numeric and kinds <= {int, float}):
        return pl.Series([None if value is None else repr(value) for value in values], dtype=pl.String)
    from fwfm.encoding.values import features  # most files never need its compiler

    spelt = zip(values, features(Field(name=name), values), strict=True)
    return pl.Series([value if value is None or type(value) is str else text for value, text in spelt])
