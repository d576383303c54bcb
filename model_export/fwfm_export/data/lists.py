"""Columns whose cells are lists."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm_export.options import BAR

_MEMBER = r"""(?:"[^"]*"|'[^']*'|[^\s,"'\[\]{}():][^,"'\[\]{}():]*)"""
_MEMBERS = rf"\s*(?:{_MEMBER}(?:\s*,\s*{_MEMBER})*)?\s*"
# As JSON, pandas, Spark and PostgreSQL print an array into a cell: ["a", "b"], ['a', 'b'], [a, b], {a,b}.
PRINTED_ARRAY = rf"^\s*(?:\[{_MEMBERS}\]|\{{{_MEMBERS}\}})\s*$"


def gathered(members: pl.Series, rows: NDArray[np.integer], length: int) -> pl.Series:
    """A column of `length` lists from their members, each of which belongs to one of the rising `rows`."""
    present = members.is_not_null()
    frame = pl.DataFrame({"row": rows, "member": members}).filter(present).set_sorted("row")
    lists = frame.group_by("row", maintain_order=True).agg("member")
    places = pl.repeat(None, length, dtype=pl.Int64, eager=True)
    return lists["member"].gather(places.scatter(lists["row"], np.arange(len(lists))))


def is_compound(dtype: pl.DataType) -> bool:
    """Whether a cell holds more than a value or a list of values."""
    return dtype.inner.is_nested() if isinstance(dtype, pl.List) else dtype.is_nested()


def joined(column: pl.Series) -> pl.Series:
    return column.cast(pl.List(pl.String)).list.join(BAR)


def are_printed_arrays(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return False
    cells = column.filter(column != "")
    return len(cells) > 0 and all(part.str.contains(PRINTED_ARRAY).all() for part in (cells.head(1), cells))


def parse_printed_arrays(column: pl.Series) -> pl.Series:
    return column.str.extract_all(_MEMBER).list.eval(pl.element().str.strip_chars("\"'"))
