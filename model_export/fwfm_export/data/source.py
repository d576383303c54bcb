"""What every file format provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from fwfm_export.data.batch import Batch
from fwfm_export.data.files import File
from fwfm_export.data.share import Share

BATCH_CELLS = 1 << 19  # for formats whose bytes do not bound the size of a batch


@dataclass(frozen=True)
class Wanted:
    """What to read of one file."""

    columns: Sequence[str]  # as the file spells them; never empty
    numeric: Collection[str] = ()
    keep_empty: bool = False  # whether a row of bare separators counts as a row
    share: Share | None = None  # other rows may be left out, where that saves work


class Source(ABC):
    """One file. Text formats give text or lists of text, so that only the value rule interprets it."""

    file: File
    columns: list[str]
    numeric: Sequence[str] = ()  # columns that the format itself declares to be numbers
    compound: Collection[str] = ()  # columns that hold more than a value or a list, such as lists of objects
    continental = False  # saved as spreadsheets do where the decimal mark is a comma
    sparse = False  # whether rows leave out the columns that they have no value for

    def dtype(self, column: str) -> pl.DataType:
        return pl.String()

    def implies(self, name: str) -> bool:
        """Whether the format has this column even if no file gives it a value."""
        return False

    @abstractmethod
    def read(self, wanted: Wanted) -> Iterator[Batch]: ...
