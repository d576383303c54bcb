"""What is known of a column when its kind is decided."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from fwfm import spelling
from fwfm.bundle.manifest import Field
from fwfm.encoding.values import MISSING, fingerprints
from fwfm_export.data.names import words
from fwfm_export.dataset.log import ClickLog
from fwfm_export.dataset.tally import Tally

NUMBER = re.compile(spelling.NUMBER)
COMMONEST = 1000  # so many values are spelt out, and as many more from among the rest
# What R, pandas, Excel, Hive and people write for a value that they do not have.
MISSING_WORDS = ["NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "none"]
MISSING_WORDS += [r"\N", "-", "?"]


@dataclass(frozen=True)
class Profile:
    """A column of DATA, as features' text. A file's own types play no part, so all formats agree."""

    log: ClickLog
    field: Field  # the column as plain text, or as a list of it
    tally: Tally  # of the amounts `rows`, `clicked` (rows with a click) and `logged` (impressions)

    @property
    def name(self) -> str:
        return self.field.name

    @cached_property
    def name_words(self) -> set[str]:
        return set(words(self.name))

    @cached_property
    def missing_words(self) -> list[str]:
        """Those of `MISSING_WORDS` that the column has."""
        found = np.isin(self._missing_keys, self.tally.keys) & (self._missing_keys != MISSING)
        return [word for word, has in zip(MISSING_WORDS, found, strict=True) if has]

    @cached_property
    def _missing_keys(self) -> NDArray[np.uint64]:
        return fingerprints(Field(name=self.name, null_tokens=self.field.null_tokens), MISSING_WORDS)

    @cached_property
    def present(self) -> Tally:
        """Without missing and the words for it, commonest first."""
        absent = np.isin(self.tally.keys, np.append(self._missing_keys, MISSING))
        return self.tally.take(~absent).commonest_first("rows")

    @cached_property
    def sample(self) -> Tally:
        """The part of `present` that `values` spells."""
        count = len(self.present)
        rest = np.arange(COMMONEST, count, count // COMMONEST or 1)
        return self.present.take(np.append(np.arange(min(count, COMMONEST)), rest))

    @cached_property
    def values(self) -> list[str]:
        return self.log.spell(self.field, self.sample.keys, self.sample.first_rows)

    def every_value(self) -> list[str]:
        """For what a sample could miss."""
        if len(self.sample) == len(self.present):
            return self.values
        return self.log.spell(self.field, self.present.keys, self.present.first_rows)

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """`values` as numbers, and NaN for those that are none."""
        return np.array([float(value) if NUMBER.fullmatch(value) else math.nan for value in self.values])

    def all_match(self, pattern: re.Pattern[str]) -> bool:
        return bool(self.values) and all(map(pattern.fullmatch, self.values))

    def refuse(self, value: str, reason: str) -> NoReturn:
        """Quotes one of `values`, with the line where it first stands."""
        row = int(self.sample.first_rows[self.values.index(value)])
        self.log.spool.refuse(self.name, row, f"{value[:40]!r} {reason}")
