"""Makes fields of a log's columns, and finds the features that each is to have."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field
from fwfm.encoding.values import MISSING
from fwfm_export.data.lists import are_printed_arrays
from fwfm_export.dataset import kinds
from fwfm_export.dataset.buckets import with_edges
from fwfm_export.dataset.log import ClickLog, FeatureCounts, Part
from fwfm_export.dataset.plan import Plan
from fwfm_export.dataset.profile import Profile
from fwfm_export.dataset.tally import RowAmounts


@dataclass(frozen=True)
class Column:
    """A field, and the features that the training rows have often enough."""

    counts: FeatureCounts  # of the rare features too
    features: list[str]

    @property
    def field(self) -> Field:
        return self.counts.field

    def summary(self) -> str:
        if self.field.transform == "buckets":
            text = f"numeric, {len(self.field.edges) + 1} buckets"
        else:
            text = f"{'list' if self.field.is_list else self.field.kind}, {len(self.features):,} features"
        rare = len(self.counts.keys) - len(self.features)
        if rare:
            text += f", and {rare:,} rare at NULL"
        if self.field.null_tokens:
            text += f"; {' or '.join(self.field.null_tokens)} means missing"
        return text


def is_frequent(counts: FeatureCounts, min_count: int) -> NDArray[np.bool_]:
    """Every bucket that a row falls in is a feature, as the edges have seen to their sizes."""
    kept = counts.counts >= min_count
    if counts.field.transform == "buckets":
        kept |= counts.keys != MISSING
    return kept


def frequent_features(counts: FeatureCounts, min_count: int) -> Column:
    return Column(counts, counts.spell(is_frequent(counts, min_count)))


def settle_columns(log: ClickLog, plan: Plan, train: Part, min_count: int) -> dict[str, Column | str]:
    """Each planned column, or the reason to leave it out. All of DATA decides kinds, and `train` the rest."""
    settled: dict[str, Column | str] = {}
    fields = dict(plan.fields)
    read_again = False
    for column in _profiles(log, plan, train):
        decision = kinds.decide(column) if column.name in plan.guessed else kinds.as_category(column)
        if isinstance(decision, str):
            settled[column.name] = decision
            del fields[column.name]
        elif decision == column.field:  # its features have just been counted
            settled[column.name] = frequent_features(log.counts_from(decision, column.tally), min_count)
            fields[column.name] = decision
        else:
            fields[column.name] = decision
            read_again |= _is_respelt_by_table(decision, column)
    if read_again:
        log.read(list(fields.values()))

    for name, field in fields.items():
        if name not in settled:
            if field.transform == "buckets" and name not in plan.inherited:
                field = with_edges(field, log, train, min_count)
            settled[name] = frequent_features(log.count(field, train), min_count)
    return {name: settled[name] for name in plan.fields}


def _profiles(log: ClickLog, plan: Plan, train: Part) -> Iterator[Profile]:
    """One pass over a column serves both to decide its kind and to `count` its features in `train`."""
    outcomes = log.all.outcomes
    in_training = np.zeros(log.rows, train.outcomes.logged.dtype)
    in_training[train.rows] = train.outcomes.logged
    amounts = RowAmounts(
        log.all.rows,
        rows=np.ones(len(outcomes), np.uint8),
        clicked=outcomes.clicks > 0,
        logged=outcomes.logged,
        count=in_training[log.all.rows],
    )
    for name, field in plan.fields.items():
        if name in plan.guessed or name in plan.categorical:
            if name in log.spool.arrays:
                field = field.model_copy(update={"is_list": True})
            tally = log.tally(field, amounts, "; or name the column in --ignore")
            yield Profile(log, field, tally)


def _is_respelt_by_table(field: Field, column: Profile) -> bool:
    """Whether the table prepares such a field's cells, which it could not know to do the first time."""
    if field.is_list:
        return are_printed_arrays(pl.Series(column.values, dtype=pl.String))
    return field.kind == "numeric" and bool(field.unit or field.decimal_mark or column.log.table.continental)
