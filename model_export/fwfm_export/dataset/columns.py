"""Makes fields of a log's columns, and finds the features that each is to have."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from fwfm.bundle.manifest import Field
from fwfm.encoding.values import MISSING
from fwfm.outcomes import Amounts
from fwfm_export.data.lists import are_printed_arrays
from fwfm_export.dataset import kinds
from fwfm_export.dataset.buckets import with_edges
from fwfm_export.dataset.log import ClickLog, FeatureCounts, Part
from fwfm_export.dataset.plan import Plan
from fwfm_export.dataset.profile import Profile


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


def frequent_features(counts: FeatureCounts, min_count: int) -> Column:
    """Every bucket that a row falls in is a feature, as the edges have seen to their sizes."""
    kept = counts.counts >= min_count
    if counts.field.transform == "buckets":
        kept |= counts.keys != MISSING
    return Column(counts, counts.spell(kept))


def settle_columns(log: ClickLog, plan: Plan, train: Part, min_count: int) -> dict[str, Column | str]:
    """Each planned column, or the reason to leave it out. All of DATA decides kinds, and `train` the rest."""
    settled: dict[str, Column | str] = {}
    fields = dict(plan.fields)
    for name, decision, tally in _decisions(log, plan, train):
        if isinstance(decision, str):
            settled[name] = decision
            del fields[name]
        elif decision == fields[name]:  # plain text, whose features have just been counted
            settled[name] = frequent_features(log.counts_from(decision, tally), min_count)
        else:
            fields[name] = decision

    if any(field != plan.fields[name] and _is_read_otherwise(field, log) for name, field in fields.items()):
        log.read(list(fields.values()))
    for name, field in fields.items():
        if name not in settled:
            if field.transform == "buckets" and name not in plan.inherited:
                field = with_edges(field, log, train, min_count)
            settled[name] = frequent_features(log.count(field, train), min_count)
    return {name: settled[name] for name in plan.fields}


def _decisions(log: ClickLog, plan: Plan, train: Part) -> Iterator[tuple[str, Field | str, pl.DataFrame]]:
    outcomes = log.all.outcomes
    in_training = np.zeros(log.rows, train.outcomes.logged.dtype)
    in_training[train.rows] = train.outcomes.logged
    amounts: dict[str, Amounts] = {
        "rows": np.ones(len(outcomes), np.uint8),
        "clicked": outcomes.clicks > 0,
        "logged": outcomes.logged,
        "count": in_training[log.all.rows],
    }
    for name, field in plan.fields.items():
        if name in plan.guessed or name in plan.categorical:
            tally = log.tally(field, log.all.rows, amounts, "; or name the column in --ignore")
            rule = kinds.decide if name in plan.guessed else kinds.as_category
            yield name, rule(Profile(log, field, tally)), tally


def _is_read_otherwise(field: Field, log: ClickLog) -> bool:
    """Whether the table respells this field's cells, which it could not know to do the first time."""
    if field.is_list:
        return any(map(are_printed_arrays, log.spool.column(field.name)))
    continental = any(source.continental for source in log.table.sources)
    return field.kind == "numeric" and bool(field.unit or field.decimal_mark or continental)
