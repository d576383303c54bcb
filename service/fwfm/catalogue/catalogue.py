"""An open catalogue: all that does not depend on a model."""

import difflib
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field
from fwfm.catalogue.packed_arrays import MappedArrays
from fwfm.catalogue.stored import ColumnRecord, read_about
from fwfm.encoding.candidates import Candidates
from fwfm.encoding.encoded import Floats, Ids, Integers
from fwfm.encoding.table import SLOT
from fwfm.encoding.vocabulary import LONGEST_QUOTE, Vocabulary
from fwfm.errors import BadValue, CatalogueError, InputError, Location
from fwfm.model.model import map_in
from fwfm.rest import Rest, no_rest
from fwfm.spelling import matching

UNKNOWN = -1  # the row of an id that the catalogue lacks
NO_BIDS: Floats = np.frombuffer(b"", np.float32)


class StoredColumn:
    """One column of a catalogue. `stored` describes its arrays."""

    def __init__(self, arrays: MappedArrays, place: int, record: ColumnRecord) -> None:
        self.name = record.name
        self.codes: Ids = arrays[f"{place}.codes"]
        self.holders: Ids = arrays[f"{place}.holders"]
        self.starts: Integers = arrays[f"{place}.starts"]
        self._cells = arrays[f"{place}.cells"]
        self._part_starts = arrays[f"{place}.part_starts"]
        self._table = arrays[f"{place}.table"].view(SLOT)
        self._record = record

    def cell_parts(self) -> Iterator[list[Any]]:
        """The distinct cells, some thousands at a time."""
        for start, end in pairwise(self._part_starts.tolist()):
            yield msgspec.msgpack.decode(self._cells[start:end].data)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary([Field(**self._record.rule)], [self._record.values + 1], self._table)

    def value_numbers(self, values: Sequence[Any], location: Location) -> Ids:
        """Each value's place among the column's, from 1, by the value rule. 0 where it has none."""
        try:
            encoded = self._vocabulary.look_up(
                Candidates((self.name,), (values,), len(values), True, {}), False
            )
        except BadValue as error:
            raise InputError((*location, error.row or 0), error.reason, error.kind) from None
        return encoded.ids.ravel()


class Catalogue:
    """Maps a verified file that nothing will overwrite. An ad's row is its place in the catalogue."""

    def __init__(self, path: Path) -> None:
        arrays = self._arrays = MappedArrays(path)
        self.about = about = read_about(arrays)
        self.columns = {
            record.name: StoredColumn(arrays, place, record) for place, record in enumerate(about.columns)
        }
        self.bids: NDArray[np.float64] | None = arrays["bids"] if about.bid else None
        self.log_bids: Floats = arrays["log_bids"] if about.bid else NO_BIDS
        self._key_column = self.columns[about.key]
        self._keys = arrays["keys"].data
        self._key_starts = arrays["key_starts"].data  # a view gives Python's numbers, and quickly

    def __len__(self) -> int:
        return self.about.ads

    def warm(self, rest: Rest = no_rest) -> None:
        """Map in the pages, which the first requests would otherwise wait for."""
        map_in(self._arrays.bytes, rest)
        self.rows_of([], ())

    def rows_of(self, ids: Sequence[Any], location: Location) -> Ids:
        """By the value rule; UNKNOWN for those that the catalogue lacks."""
        rows = self._key_column.value_numbers(ids, location)
        rows -= 1
        return rows

    def keys_of(self, rows: Ids) -> list[str]:
        keys = self._keys
        starts = self._key_starts
        return [str(keys[starts[row] : starts[row + 1]], "utf-8") for row in rows.tolist()]

    def filter_column(self, name: str) -> StoredColumn:
        if name in self.columns:
            return self.columns[name]
        shown = str(name)[:LONGEST_QUOTE]
        matches = matching(shown, list(self.columns))
        if len(matches) == 1:
            return self.columns[matches[0]]
        (nearest,) = difflib.get_close_matches(shown, self.columns, n=1, cutoff=0)
        reason = f"the catalogue has no column {shown!r}; the nearest is {nearest!r}"
        raise InputError(("where", shown), reason, "extra_forbidden")


def match_fields(fields: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    """The column of each field that has one, whatever its letter case and spaces, in the fields' order."""
    free = [column for column in columns if column not in fields]
    matched: dict[str, str] = {}
    for field in fields:
        matches = [field] if field in columns else matching(field, free)
        if len(matches) > 1 or (matches and matches[0] in matched.values()):
            raise CatalogueError(
                f"the catalogue's column {matches[-1]!r} may or may not be the field {field!r}; "
                "spell each column as the model does"
            )
        if matches:
            matched[field] = matches[0]
    return matched
