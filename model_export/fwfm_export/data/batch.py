"""Some rows of one file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.errors import BadValue, FwfmError


@dataclass(frozen=True)
class Batch:
    """Rows that can say where in their file they are."""

    frame: pl.DataFrame
    file: str
    lines: NDArray[np.int64]  # where each row starts, counted from 1
    unit: str = "line"
    done: float = 0.0  # the share of the bytes read so far: of its file, or of the table that hands it on

    def where(self, row: int) -> str:
        return f"{self.file}, {self.unit} {self.lines[row]}"

    def only(self, chosen: NDArray[np.bool_]) -> "Batch":
        if chosen.all():
            return self
        return replace(self, frame=self.frame.filter(chosen), lines=self.lines[chosen])

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Gives a value that is refused within the block its place in the file."""
        try:
            yield
        except BadValue as error:
            row, reason = explained(error, self.frame.get_column(error.field, default=None))
            raise FwfmError(f"{self.where(row)}, column {error.field!r}: {reason}") from None


def explained(error: BadValue, column: pl.Series | None) -> tuple[int, str]:
    """The row at fault, and the value rule's refusal in words that suit a file."""
    row = error.row or 0
    if column is not None and error.kind == "float_parsing":
        value = str(column[row])[:40]
        return row, f"{value!r} is no number; correct it, or give it as --null-token if it means missing"
    if column is not None and error.kind == "value_type" and column.dtype == pl.List:
        # One list among lone values has made lists of them all.
        several = (column.list.len() > 1).arg_true()
        if len(several):
            row = several[0]
        return row, "a list, where the field takes one value; train with --list"
    return row, error.reason
