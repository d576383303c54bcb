"""Some rows of one file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.errors import BadValue, FwfmError


@dataclass(frozen=True)
class Batch:
    frame: pl.DataFrame
    file: str
    lines: NDArray[np.int64]  # where each row starts, counted from 1
    unit: str = "line"

    def where(self, row: int) -> str:
        return f"{self.file}, {self.unit} {self.lines[row]}"

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Gives a value that is refused within the block its place in the file."""
        try:
            yield
        except BadValue as error:
            row, reason = error.row or 0, error.reason
            if error.kind == "float_parsing" and error.field in self.frame.columns:
                value = str(self.frame.get_column(error.field)[row])[:40]
                reason = f"{value!r} is no number; correct it, or give it as --null-token if it means missing"
            raise FwfmError(f"{self.where(row)}, column {error.field!r}: {reason}") from None
