"""JSON Lines: one object for each row, with the values that a request would carry."""

import re
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field
from fwfm.errors import BadValue, FwfmError
from fwfm_export.data.batch import Batch
from fwfm_export.data.files import File
from fwfm_export.data.names import fold
from fwfm_export.data.source import Source, Wanted

MAX_KEYS = 10_000


def recognises(first_lines: list[str]) -> bool:
    opens = re.match(r'\[?\s*\{\s*("|\}|$)', "".join(first_lines))
    return bool(opens or re.fullmatch(r'\{\s*".*\}', first_lines[-1].strip()))


class JsonLines(Source):
    sparse = True

    def __init__(self, file: File) -> None:
        self.file = file
        keys: dict[str, None] = {}
        known = self._row_type(keys, closed=True)
        for numbers, lines in file.lines():  # a key may first appear on the last line
            try:
                self._decode(numbers, lines, known)
            except FwfmError:  # a new key, or a fault that is found again here
                for row in self._decode(numbers, lines, dict[str, msgspec.Raw]):
                    keys.update(row)
                if len(keys) > MAX_KEYS:
                    raise FwfmError(
                        f"{file.name} has over {MAX_KEYS} keys; each must name a column"
                    ) from None
                known = self._row_type(keys, closed=True)
        if not keys:
            raise FwfmError(f"{file.name} holds only empty objects")
        self.columns = list(keys)
        spellings: dict[str, str] = {}
        for key in keys:  # rows with the other spelling would pass for rows without a value
            if (other := spellings.setdefault(fold(key), key)) != key:
                raise FwfmError(f"{file.name} has both the keys {other!r} and {key!r}; use one spelling")

    def read(self, wanted: Wanted) -> Iterator[Batch]:
        row_type = self._row_type(wanted.columns, closed=False)
        for numbers, lines in self.file.lines():
            rows = self._decode(numbers, lines, row_type)
            with Batch(pl.DataFrame(), self.file.name, numbers).locating():
                columns = [
                    _text(name, list(map(attrgetter(f"c{i}"), rows)), name in wanted.numeric)
                    for i, name in enumerate(wanted.columns)
                ]
            yield Batch(pl.DataFrame(columns), self.file.name, numbers)

    def _decode(self, numbers: NDArray[np.int64], lines: list[bytes], row_type: Any) -> list[Any]:
        decode, rows = msgspec.json.Decoder(row_type).decode, []
        try:
            for line in lines:
                rows.append(decode(line))
        except (msgspec.DecodeError, RecursionError) as error:
            raise FwfmError(
                f"{self.file.name}, line {numbers[len(rows)]}: {error}; "
                "JSON Lines has one whole object on each line, and null for a missing value"
            ) from None
        return rows

    def _row_type(self, keys: Iterable[str], *, closed: bool) -> type:
        """A struct of `keys`. A closed one refuses any other key, and leaves its values undecoded."""
        names = {f"c{i}": key for i, key in enumerate(keys)}
        fields: list[Any] = [(name, msgspec.Raw if closed else Any, None) for name in names]
        try:
            return msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=closed, gc=False)
        except ValueError:
            raise FwfmError(
                f"{self.file.name}: a key holds a quote, a backslash or a control character"
            ) from None


def _text(name: str, values: list[Any], numeric: bool) -> pl.Series:
    """Strings as they stand, and other values as the value rule spells them."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        return pl.Series(name, values, pl.String)
    if kinds == {int} or (numeric and kinds <= {int, float}):
        return pl.Series(name, [None if value is None else repr(value) for value in values], pl.String)
    if kinds & {list, dict}:
        row = next(row for row, value in enumerate(values) if isinstance(value, list | dict))
        raise BadValue(name, row, "a list or an object is not one value; flatten the column or leave it out")
    from fwfm.encoding.values import features  # most files never need its compiler

    texts = features(Field(name=name), values)
    return pl.Series(
        name, [v if v is None or type(v) is str else t for v, t in zip(values, texts, strict=True)]
    )
