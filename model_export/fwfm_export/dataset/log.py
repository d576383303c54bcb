"""A table of clicks, read once: it counts the features of any of its rows, and encodes them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field, Manifest
from fwfm.encoding.values import MISSING, features, fingerprints, members
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.outcomes import Amounts, Outcomes
from fwfm_export.data import DataOptions, Paths, Table, open_table
from fwfm_export.data.lists import joined
from fwfm_export.data.outcomes import OutcomeColumns, OutcomeReader, find_outcome_columns, remembered
from fwfm_export.dataset import times
from fwfm_export.dataset.scratch import Scratch, open_scratch
from fwfm_export.dataset.spool import Rows, Spool
from fwfm_export.examples import Examples

TALLIED_AT_ONCE = 1 << 21  # values

Keys = NDArray[np.uint64]


@dataclass(frozen=True)
class Part:
    """Some rows of a log, each with the impressions that it has in this part."""

    rows: Rows
    outcomes: Outcomes

    def __len__(self) -> int:
        return len(self.rows)

    def having(self, outcomes: Outcomes) -> "Part":
        """The same rows with other outcomes, less those that are left with no impression."""
        kept = np.flatnonzero(outcomes.logged)
        return Part(self.rows[kept], outcomes[kept])

    def where(self, chosen: NDArray[np.bool_]) -> "Part":
        return Part(self.rows[chosen], self.outcomes[chosen])


@dataclass(frozen=True)
class FeatureCounts:
    """Every feature that a field has in some rows, commonest first. Missing is one of them."""

    field: Field
    keys: Keys
    counts: NDArray[np.float64]  # of logged impressions
    first_rows: NDArray[np.int64]
    log: "ClickLog"

    def spell(self, places: slice | NDArray[Any]) -> list[str]:
        """The text of some features. It is fetched from the rows, as most are too rare ever to need it."""
        return self.log.spell(self.field, self.keys[places], self.first_rows[places])


class ClickLog:
    """`all` has the rows that stand for any impression. `times` has every row's, in seconds where known."""

    def __init__(
        self,
        scratch: Scratch,
        table: Table,
        fields: Sequence[Field],
        outcome_columns: OutcomeColumns,
        time_column: str | None = None,
    ) -> None:
        self.table = table
        self.outcome_columns = outcome_columns
        self.time_column = time_column
        self.spool = Spool(scratch, table)
        outcomes = self.read(fields)
        self.rows = len(outcomes)
        self.all = Part(np.arange(self.rows), outcomes)
        if not outcomes.logged.all():
            self.all = self.all.having(outcomes)
        self.times = None if time_column is None else self._times(time_column)

    def read(self, fields: Sequence[Field]) -> Outcomes:
        """Spools the columns of `fields`, as the table prepares them for those fields."""
        columns = self.outcome_columns
        timed = [] if self.time_column is None else [self.time_column]
        batches = self.table.batches([*columns.names, *timed], fields=[*fields, *columns.amounts])
        reader = OutcomeReader(columns, self.table.options.sampled_at)
        for batch in self.spool.fill(batches, list(dict.fromkeys([*(f.name for f in fields), *timed]))):
            reader.add(batch)
        return reader.outcomes(self.table)

    def _times(self, name: str) -> NDArray[np.float64]:
        rows = np.arange(self.rows)
        numbers = np.empty(self.rows)
        for place, columns in self.spool.chunks([name], rows):
            with self.spool.locating(rows[place], columns):
                numbers[place] = times.read_times(name, columns[name])
        seconds = times.as_seconds(numbers)
        return numbers if seconds is None else seconds

    def examples(self, vocabulary: Vocabulary, part: Part) -> Iterator[Examples]:
        """The part's rows in order, encoded as a request's are."""
        for place, columns in self.spool.chunks([field.name for field in vocabulary.fields], part.rows):
            with self.spool.locating(part.rows[place], columns):
                encoded = vocabulary.encode(columns)
            yield Examples(encoded, part.outcomes[place])

    def count(self, field: Field, part: Part) -> FeatureCounts:
        return self.counts_from(field, self.tally(field, part.rows, {"count": part.outcomes.logged}))

    def counts_from(self, field: Field, tally: pl.DataFrame) -> FeatureCounts:
        seen = tally.filter(pl.col("count") > 0).sort("count", "row", "key", descending=[True, False, False])
        return FeatureCounts(
            field, seen["key"].to_numpy(), seen["count"].to_numpy(), seen["row"].to_numpy(), self
        )

    def tally(self, field: Field, rows: Rows, amounts: Mapping[str, Amounts], cure: str = "") -> pl.DataFrame:
        """Each feature's `key` and first `row`, and its sum of each of `amounts`, which go with `rows`.

        A member counts each time that a list has it. Memory grows with the features, not with the rows.
        """

        def summed(frames: list[pl.DataFrame]) -> pl.DataFrame:
            return pl.concat(frames).group_by("key").agg(pl.col("row").min(), pl.col(*amounts).sum())

        def spread(keys: list[Keys], owners: list[Rows]) -> pl.DataFrame:
            places = np.concatenate(owners)
            values = {name: amount[places].astype(np.float64) for name, amount in amounts.items()}
            return pl.DataFrame({"key": np.concatenate(keys), "row": rows[places], **values})

        done: list[pl.DataFrame] = []
        keys: list[Keys] = []
        owners: list[Rows] = []
        waiting = 0
        for place, columns in self.spool.chunks([field.name], rows):
            if waiting > TALLIED_AT_ONCE + sum(map(len, done)):
                done = [summed([*done, spread(keys, owners)])]
                keys, owners, waiting = [], [], 0
            with self.spool.locating(rows[place], columns, cure):
                chunk_keys, chunk_owners = _keys(field, columns[field.name])
            keys.append(chunk_keys)
            owners.append(place.start + chunk_owners)
            waiting += len(chunk_keys)
        return summed([*done, spread(keys, owners)])

    def spell(self, field: Field, keys: Keys, first_rows: NDArray[np.int64]) -> list[str]:
        """The text of the features with these keys, each of which its row has."""
        filler = "" if field.fill is None else features(field, [field.fill])[0]
        found_keys = [np.array([_missing_key(field)])]
        texts = [filler]
        for _, columns in self.spool.chunks([field.name], np.unique(first_rows)):
            column = _readable(field, columns[field.name])
            chunk_keys = members(field, column).keys if field.is_list else fingerprints(field, column)
            wanted = np.flatnonzero(np.isin(chunk_keys, keys)) if field.is_list else np.arange(len(column))
            spelt = features(field, column)
            found_keys.append(chunk_keys[wanted])
            texts += [spelt[place] for place in wanted.tolist()]
        distinct, places = np.unique(np.concatenate(found_keys), return_index=True)
        return [texts[place] for place in places[np.searchsorted(distinct, keys)].tolist()]


def _readable(field: Field, column: pl.Series) -> pl.Series:
    """A column that may hold lists is looked at as text, until it is known to be a list field."""
    if field.is_list or column.dtype != pl.List or field.kind == "numeric":
        return column
    return joined(column)


def _missing_key(field: Field) -> np.uint64:
    return MISSING if field.fill is None else fingerprints(field, [field.fill])[0]


def _keys(field: Field, column: pl.Series) -> tuple[Keys, Rows]:
    """The key of each value or member, and its row. A missing cell has one key."""
    if not field.is_list:
        keys = fingerprints(field, _readable(field, column))
        keys[keys == MISSING] = _missing_key(field)
        return keys, np.arange(len(keys))
    found = members(field, column)
    empty = np.flatnonzero(found.lengths == 0)
    keys = np.concatenate([found.keys, np.full(len(empty), _missing_key(field))])
    return keys, np.concatenate([np.arange(len(column)).repeat(found.lengths), empty])


@contextmanager
def open_log(
    data: Paths, options: DataOptions, model: Manifest, time_column: str | None = None
) -> Iterator[ClickLog]:
    """New rows for a model: its fields exactly, and its label, weights and times where DATA has them."""
    table = open_table(data, options)
    outcome_columns = find_outcome_columns(table, remembered(model), skip=model.names)
    if time_column is None and model.time_column is not None and model.time_column in table:
        time_column = model.time_column
    with open_scratch() as scratch:
        yield ClickLog(scratch, table, model.fields, outcome_columns, time_column)
