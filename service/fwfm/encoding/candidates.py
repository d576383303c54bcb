"""Candidates in one shape, whether they came as objects, as columns or as a data frame."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from fwfm.encoding.packing import ABSENT, cells_of
from fwfm.errors import InputError

Values = Mapping[str, Any]


class Candidates(msgspec.Struct, gc=False):
    """Raw values: `cells` has one sequence per candidate or, if `by_column`, one per name."""

    names: tuple[str, ...]
    cells: Sequence[Any]
    rows: int
    by_column: bool
    context: Values
    ignored: Collection[str] = ()  # the unused names that were sent, and are left out of the above
    is_for_several_models: bool = False  # so each passes over the names that it lacks
    packed: bytes | None = None  # the values as the encoder reads them, kept for the next model

    def brings(self, name: str) -> bool:
        """Whether the context or any candidate has this key."""
        if name in self.context or self.by_column:
            return name in self.context or name in self.names
        place = self.names.index(name)
        return any(row[place] is not ABSENT for row in self.cells)


def without_unused(context: Values | None, unused: frozenset[str]) -> tuple[Values, Collection[str]]:
    if not context:
        return {}, ()
    if not unused or unused.isdisjoint(context):
        return context, ()
    return {name: value for name, value in context.items() if name not in unused}, unused & context.keys()


def _split(sent: Collection[str], unused: frozenset[str]) -> tuple[tuple[str, ...], Collection[str]]:
    if not unused or unused.isdisjoint(sent):
        return tuple(sent), ()
    return tuple(name for name in sent if name not in unused), unused.intersection(sent)


def from_rows(rows: Sequence[Values], context: Values | None, unused: frozenset[str]) -> Candidates:
    context, ignored = without_unused(context, unused)
    if len(rows) == 1 and (not unused or unused.isdisjoint(rows[0])):
        return Candidates(tuple(rows[0]), ([*rows[0].values()],), 1, False, context, ignored)
    try:
        # Usually every candidate has the first one's keys; one lacking any of them raises KeyError.
        sent = rows[0]
        names, unread = _split(sent, unused)
        if unread or len(names) < 2 or sum(map(len, rows)) != len(rows) * len(names):
            raise KeyError
        cells = list(map(itemgetter(*names), rows))
    except LookupError:
        names, unread = _split(dict.fromkeys(chain.from_iterable(rows)), unused)
        cells = [tuple(map(row.get, names, repeat(ABSENT))) for row in rows]
    return Candidates(names, cells, len(rows), False, context, {*ignored, *unread} if unread else ignored)


def from_columns(columns: Values, context: Values | None, unused: frozenset[str]) -> Candidates:
    context, ignored = without_unused(context, unused)
    rows = len(next(iter(columns.values()), ()))
    for name, column in columns.items():
        if len(column) != rows:
            reason = f"columns must be equally long; this one has {len(column)} values and the first {rows}"
            raise InputError(("columns", name), reason)
    names, unread = _split(columns, unused)
    cells = [cells_of(columns[name]) for name in names]
    return Candidates(names, cells, rows, True, context, {*ignored, *unread} if unread else ignored)


def _holds_times(dtype: Any) -> bool:
    return getattr(dtype, "kind", None) == "M" or type(dtype).__name__ == "Datetime"  # pandas, Polars


def from_python(instances: Any, context: Values | None, unused: frozenset[str]) -> Candidates:
    """A list of dicts, a dict of lists or a data frame, its shape checked as a decoder would."""
    if context is not None and not isinstance(context, (dict, Mapping)):
        raise InputError(("context",), "expected a dict of field names to values")
    if isinstance(instances, (list, tuple)):
        if set(map(type, instances)) - {dict}:
            if not all(isinstance(row, Mapping) for row in instances):
                raise InputError(
                    ("instances",), "expected each candidate to be a dict of field names to values"
                )
            instances = [dict(row) for row in instances]
        return from_rows(instances, context, unused)
    if hasattr(instances, "shape") and hasattr(instances, "columns"):
        instances = {name: instances[name] for name in instances.columns}
    if not isinstance(instances, Mapping):
        raise InputError(("instances",), "expected a list of dicts, a dict of lists or a data frame")
    for name, column in instances.items():
        if not isinstance(column, list | tuple) and not (
            hasattr(column, "dtype") and len(np.shape(column)) == 1
        ):
            raise InputError(("columns", name), "expected one list of values for this field")
        if name not in unused and _holds_times(getattr(column, "dtype", None)):
            raise InputError(("columns", name), "a time has many spellings; give the text that training saw")
    return from_columns(instances, context, unused)
