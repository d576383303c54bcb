"""A table of clicks, read once: it counts the features of any of its rows, and encodes them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field, Manifest
from fwfm.encoding.values import MISSING, features, fingerprints, members
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.outcomes import Outcomes
from fwfm_export.data import Table
from fwfm_export.data.outcomes import OutcomeColumns, OutcomeReader, find_outcome_columns, remembered
from fwfm_export.dataset import times
from fwfm_export.dataset.encoding import encode_chunk
from fwfm_export.dataset.numbering import Keys, Numbering
from fwfm_export.dataset.packed import PackedColumn
from fwfm_export.dataset.scratch import Scratch, open_scratch
from fwfm_export.dataset.spool import Chunk, Rows, Spool
from fwfm_export.dataset.tally import RowAmounts, Tallier, Tally
from fwfm_export.examples import Examples
from fwfm_export.progress import progress
from fwfm_export.workers import in_parallel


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

    def commonest(self, count: int) -> "FeatureCounts":
        """A copy, so that the others' memory is freed."""
        kept = np.arange(min(count, len(self.keys)))
        return replace(self, keys=self.keys[kept], counts=self.counts[kept], first_rows=self.first_rows[kept])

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
        with progress("reading") as shown:
            for batch in self.table.batches(names, fields=[*fields, *columns.amounts]):
                reader.add(batch)
                self.spool.add(batch)
                if self.time_column is not None:
                    moments.append(times.read_times(batch, self.time_column))
                shown.reach(batch.done, f"{reader.rows:,} rows")
            self.spool.flush()
        if moments:
            self.times = times.as_seconds(np.concatenate(moments))
        return reader.outcomes(self.table)

    def examples(self, vocabulary: Vocabulary, part: Part) -> Iterator[Examples]:
        """The part's rows in order, encoded as a request's are."""

        def encoded(chunk: Chunk) -> Examples:
            return Examples(encode_chunk(vocabulary, chunk), part.outcomes[chunk.place])

        return in_parallel(encoded, self.spool.chunks(part.rows))

    def count(self, field: Field, part: Part) -> FeatureCounts:
        return self.counts_from(field, self.tally(field, RowAmounts(part.rows, count=part.outcomes.logged)))

    def count_all(self, fields: Sequence[Field], part: Part) -> list[FeatureCounts]:
        return list(in_parallel(lambda field: self.count(field, part), fields))

    def counts_from(self, field: Field, tally: Tally) -> FeatureCounts:
        seen = tally.take(tally["count"] > 0).commonest_first("count")
        return FeatureCounts(field, seen.keys, seen["count"], seen.first_rows, self)

    def tally(self, field: Field, amounts: RowAmounts, cure: str = "") -> Tally:
        """Each feature's sums of `amounts`. A member counts each time that a list has it."""
        tallier = Tallier(amounts)
        for chunk in self.spool.chunks(amounts.rows):
            column = chunk.column(field.name)
            with chunk.locating(column, cure):
                keys, owners = _keys(field, column.distinct)
            tallier.add(chunk, column, keys, owners)
        return tallier.tally()

    def spell(self, field: Field, keys: Keys, first_rows: NDArray[np.int64]) -> list[str]:
        """The text of the features with these keys, each of which its row has."""
        filler = "" if field.fill is None else features(field, [field.fill])[0]
        found_keys = [np.array([_missing_key(field)])]
        texts = [filler]
        for chunk in self.spool.chunks(np.unique(first_rows)):
            cells = chunk.column(field.name).distinct
            spelt = features(field, cells)
            if field.is_list:  # whose other members may be many
                chunk_keys = members(field, cells).keys
                wanted = np.flatnonzero(np.isin(chunk_keys, keys))
                found_keys.append(chunk_keys[wanted])
                texts += [spelt[place] for place in wanted.tolist()]
            else:
                found_keys.append(fingerprints(field, cells))
                texts += spelt
        numbering = Numbering()
        _, firsts = numbering.number(np.concatenate(found_keys))
        numbers, _ = numbering.number(keys)
        return [texts[place] for place in firsts[numbers].tolist()]


def _missing_key(field: Field) -> np.uint64:
    return MISSING if field.fill is None else fingerprints(field, [field.fill])[0]


def _keys(field: Field, column: PackedColumn) -> tuple[Keys, Rows]:
    """The key of each value or member, and its cell. A missing cell has one key."""
    if not field.is_list:
        keys = fingerprints(field, column)
        keys[keys == MISSING] = _missing_key(field)
        return keys, np.arange(len(keys))
    found = members(field, column)
    empty = np.flatnonzero(found.lengths == 0)
    keys = np.insert(found.keys, found.lengths.cumsum()[empty], _missing_key(field))
    return keys, np.arange(len(column)).repeat(np.maximum(found.lengths, 1))


@contextmanager
def open_log(table: Table, model: Manifest, time_column: str | None = None) -> Iterator[ClickLog]:
    """New rows for a model: its fields exactly, and its label, weights and times where DATA has them."""
    outcome_columns = find_outcome_columns(table, remembered(model), skip=model.names)
    if time_column is None and model.time_column is not None and model.time_column in table:
        time_column = model.time_column
    with open_scratch() as scratch:
        yield ClickLog(scratch, table, model.fields, outcome_columns, time_column)
