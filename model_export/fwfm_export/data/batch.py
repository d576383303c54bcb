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
            raise FwfmError(f"{self.where(error.row or 0)}, column {error.field!r}: {error.reason}") from None
