"""A table of clicks, read once: it counts the features of any of its rows, and encodes them."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field, Manifest
from fwfm.encoding.candidates import from_columns
from fwfm.encoding.encoded import Encoded, Integers
from fwfm.encoding.values import MISSING, features, fingerprints, members
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.outcomes import Outcomes
from fwfm_export.data import Table
from fwfm_export.data.outcomes import OutcomeColumns, OutcomeReader, find_outcome_columns, remembered
from fwfm_export.dataset import times
from fwfm_export.dataset.packed import PackedColumn
from fwfm_export.dataset.scratch import Scratch, open_scratch
from fwfm_export.dataset.spool import Rows, Spool
from fwfm_export.dataset.tally import Keys, RowAmounts, Tally, tally_keys
from fwfm_export.examples import Examples

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_NOTES = 10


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
        self._scratch = scratch
        self.times: NDArray[np.float64] | None = None
        outcomes = self.read(fields)
        self.rows = len(outcomes)
        self.all = Part(np.arange(self.rows), outcomes)
        if not outcomes.logged.all():
            self.all = self.all.having(outcomes)

    def read(self, fields: Sequence[Field]) -> Outcomes:
        """Spools the columns of `fields`, as the table prepares them for those fields."""
        columns = self.outcome_columns
        names = columns.names if self.time_column is None else [*columns.names, self.time_column]
        self.spool = Spool(self._scratch, self.table, fields)
        reader = OutcomeReader(columns, self.table.options.sampled_at)
        moments = []
        noted = time.monotonic()
        for batch in self.table.batches(names, fields=[*fields, *columns.amounts]):
            reader.add(batch)
            self.spool.add(batch)
            if self.time_column is not None:
                moments.append(times.read_times(batch, self.time_column))
            if time.monotonic() > noted + SECONDS_BETWEEN_NOTES:
                noted = time.monotonic()
                logger.info("read %s rows", f"{reader.rows:,}")
        if moments:
            self.times = times.as_seconds(np.concatenate(moments))
        return reader.outcomes(self.table)

    def examples(self, vocabulary: Vocabulary, part: Part) -> Iterator[Examples]:
        """The part's rows in order, encoded as a request's are."""
        for place, columns in self.spool.chunks([field.name for field in vocabulary.fields], part.rows):
            with self.spool.locating(part.rows[place]):
                encoded = encode(vocabulary, columns)
            yield Examples(encoded, part.outcomes[place])

    def count(self, field: Field, part: Part) -> FeatureCounts:
        return self.counts_from(field, self.tally(field, RowAmounts(part.rows, count=part.outcomes.logged)))

    def counts_from(self, field: Field, tally: Tally) -> FeatureCounts:
        seen = tally.take(tally["count"] > 0).commonest_first("count")
        return FeatureCounts(field, seen.keys, seen["count"], seen.first_rows, self)

    def tally(self, field: Field, amounts: RowAmounts, cure: str = "") -> Tally:
        """Each feature's sums of `amounts`. A member counts each time that a list has it."""
        rows = amounts.rows

        def pieces() -> Iterator[tuple[Keys, Rows]]:
            for place, columns in self.spool.chunks([field.name], rows):
                with self.spool.locating(rows[place], cure):
                    keys, owners = _keys(field, columns[field.name])
                yield keys, place.start + owners

        return tally_keys(pieces(), amounts)

    def spell(self, field: Field, keys: Keys, first_rows: NDArray[np.int64]) -> list[str]:
        """The text of the features with these keys, each of which its row has."""
        filler = "" if field.fill is None else features(field, [field.fill])[0]
        found_keys = [np.array([_missing_key(field)])]
        texts = [filler]
        for _, columns in self.spool.chunks([field.name], np.unique(first_rows)):
            column = columns[field.name]
            chunk_keys = members(field, column).keys if field.is_list else fingerprints(field, column)
            wanted = np.flatnonzero(np.isin(chunk_keys, keys)) if field.is_list else np.arange(len(column))
            spelt = features(field, column)
            found_keys.append(chunk_keys[wanted])
            texts += [spelt[place] for place in wanted.tolist()]
        distinct, places = np.unique(np.concatenate(found_keys), return_index=True)
        return [texts[place] for place in places[np.searchsorted(distinct, keys)].tolist()]


def encode(
    vocabulary: Vocabulary, columns: Mapping[str, PackedColumn], counts: Integers | None = None
) -> Encoded:
    return vocabulary.look_up(from_columns(columns, None, frozenset()), False, counts)


def _missing_key(field: Field) -> np.uint64:
    return MISSING if field.fill is None else fingerprints(field, [field.fill])[0]


def _keys(field: Field, column: PackedColumn) -> tuple[Keys, Rows]:
    """The key of each value or member, and its row. A missing cell has one key."""
    if not field.is_list:
        keys = fingerprints(field, column)
        keys[keys == MISSING] = _missing_key(field)
        return keys, np.arange(len(keys))
    found = members(field, column)
    empty = np.flatnonzero(found.lengths == 0)
    keys = np.concatenate([found.keys, np.full(len(empty), _missing_key(field))])
    return keys, np.concatenate([np.arange(len(column)).repeat(found.lengths), empty])


@contextmanager
def open_log(table: Table, model: Manifest, time_column: str | None = None) -> Iterator[ClickLog]:
    """New rows for a model: its fields exactly, and its label, weights and times where DATA has them."""
    outcome_columns = find_outcome_columns(table, remembered(model), skip=model.names)
    if time_column is None and model.time_column is not None and model.time_column in table:
        time_column = model.time_column
    with open_scratch() as scratch:
        yield ClickLog(scratch, table, model.fields, outcome_columns, time_column)
