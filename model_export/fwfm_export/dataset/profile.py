"""What is known of a column when its kind is decided."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field
from fwfm.encoding.values import MISSING, fingerprints
from fwfm.errors import FwfmError
from fwfm_export.data.names import words
from fwfm_export.dataset.log import ClickLog

COMMONEST, SPREAD = 4000, 1000  # values that are spelt out: the commonest, and a spread of the rest
# What R, pandas, Excel, Hive and people write for a number that they do not have.
MISSING_WORDS = ("NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "none")
MISSING_WORDS += (r"\N", "-", "?")  # type: ignore[assignment]


@dataclass(frozen=True)
class Profile:
    """A column of DATA, as features' text. A file's own types play no part, so all formats agree.

    `tally` has a row for each distinct value, missing included: its `key`, its first `row`, how many `rows`
    have it, how many of those are `clicked`, and their `logged` impressions.
    """

    log: ClickLog
    field: Field  # the column as plain text
    tally: pl.DataFrame

    @property
    def name(self) -> str:
        return self.field.name

    @cached_property
    def name_words(self) -> list[str]:
        return words(self.name)

    @cached_property
    def missing_words(self) -> tuple[str, ...]:
        """Those of `MISSING_WORDS` that the column has."""
        keys = fingerprints(self.field, MISSING_WORDS)
        found = np.isin(keys, self.tally["key"].to_numpy()) & (keys != MISSING)
        return tuple(word for word, has in zip(MISSING_WORDS, found, strict=True) if has)

    @cached_property
    def sample(self) -> pl.DataFrame:
        """Rows of `tally` with their `text`, commonest first, less missing and the words for it."""
        absent = pl.Series(np.append(fingerprints(self.field, MISSING_WORDS), MISSING))
        present = self.tally.filter(~pl.col("key").is_in(absent.implode()))
        present = present.sort("rows", "row", descending=[True, False])
        rest = present.slice(COMMONEST)
        chosen = pl.concat([present.head(COMMONEST), rest.gather_every(len(rest) // SPREAD + 1)])
        text = self.log.spell(self.field, chosen["key"].to_numpy(), chosen["row"].to_numpy())
        return chosen.with_columns(text=pl.Series(text, dtype=pl.String))

    @property
    def values(self) -> pl.Series:
        return self.sample["text"]

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """`values` as numbers, and NaN for those that are none."""
        return self.values.cast(pl.Float64, strict=False).to_numpy()

    def all_match(self, pattern: str) -> bool:
        return len(self.values) > 0 and self.values.str.contains(pattern).all()

    def chunks(self) -> Iterator[pl.Series]:
        """The whole column as it was read, for what a sample could miss."""
        return self.log.spool.column(self.name)

    def refusal(self, chosen: pl.Series, reason: str) -> FwfmError:
        """Quotes the earliest of the chosen `values`, with its line."""
        first = self.sample.filter(chosen).sort("row").row(0, named=True)
        return self.log.spool.refusal(first["row"], self.name, f"{first['text'][:40]!r} {reason}")
