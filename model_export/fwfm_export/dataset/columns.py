"""Makes fields of a log's columns, and finds the features that each is to have."""

from dataclasses import dataclass, replace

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
from fwfm_export.progress import progress
from fwfm_export.workers import in_parallel


@dataclass(frozen=True)
class SettledColumn:
    """A field, and the features that the training rows have often enough."""

    counts: FeatureCounts  # of rare features too
    features: list[str]
    rare: int  # how many features fall to NULL

    @property
    def field(self) -> Field:
        return self.counts.field

    @property
    def is_usual(self) -> bool:
        return self.field.kind == "categorical" and not self.field.is_list

    def trimmed(self, most_rare: int) -> "SettledColumn":
        """With the counts of only the commonest rare features. One-off ids would grow with the log."""
        return replace(self, counts=self.counts.commonest(len(self.features) + most_rare))

    def summary(self) -> str:
        if self.field.transform == "buckets":
            text = f"numeric, {len(self.field.edges) + 1} buckets"
        else:
            text = f"{'list' if self.field.is_list else self.field.kind}, {len(self.features):,} features"
        if self.rare:
            text += f", and {self.rare:,} rare at NULL"
        if self.field.null_tokens:
            text += f"; {' or '.join(self.field.null_tokens)} means missing"
        return text


@dataclass(frozen=True)
class Verdict:
    """What a first pass over a column has shown."""

    decision: Field | str  # or the reason to leave it out
    column: SettledColumn | None = None  # if that pass has counted its features too
    read_again: bool = False


def is_frequent(counts: FeatureCounts, min_count: int) -> NDArray[np.bool_]:
    """Every bucket that a row falls in is a feature, as the edges have seen to their sizes."""
    kept = counts.counts >= min_count
    if counts.field.transform == "buckets":
        kept |= counts.keys != MISSING
    return kept


def frequent_features(counts: FeatureCounts, min_count: int) -> SettledColumn:
    features = counts.spell(is_frequent(counts, min_count))
    return SettledColumn(counts, features, len(counts.keys) - len(features))


def settle_columns(
    log: ClickLog, plan: Plan, train: Part, min_count: int, most_rare: int
) -> dict[str, SettledColumn | str]:
    """Each planned column, or the reason to leave it out. All of DATA decides kinds, and `train` the rest."""
    amounts = _profiled_amounts(log, train)

    def settled(counts: FeatureCounts) -> SettledColumn:
        return frequent_features(counts, min_count).trimmed(most_rare)

    def judged(name: str) -> Verdict:
        """One pass over a column serves both to decide its kind and to count its features in `train`."""
        field = plan.fields[name]
        if name not in plan.guessed and name not in plan.categorical:
            return Verdict(field)
        if name in log.spool.arrays:
            field = field.model_copy(update={"is_list": True})
        profile = Profile(log, field, log.tally(field, amounts, "; or name the column in --ignore"))
        decision = kinds.decide(profile) if name in plan.guessed else kinds.as_category(profile)
        if isinstance(decision, str):
            return Verdict(decision)
        if decision == field:
            return Verdict(field, settled(log.counts_from(field, profile.tally)))
        return Verdict(decision, read_again=_is_respelt_by_table(decision, profile))

    def counted(verdict: Verdict) -> SettledColumn | str:
        field = verdict.decision
        if isinstance(field, str):
            return field
        if verdict.column:
            return verdict.column
        if field.transform == "buckets" and field.name not in plan.inherited:
            field = with_edges(field, log, train, min_count)
        return settled(log.count(field, train))

    with progress("finding features") as shown:
        verdicts = list(shown.through(in_parallel(judged, plan.fields), len(plan.fields)))
    if any(verdict.read_again for verdict in verdicts):
        log.read([verdict.decision for verdict in verdicts if isinstance(verdict.decision, Field)])
    with progress("counting features") as shown:
        columns = shown.through(in_parallel(counted, verdicts), len(verdicts))
        return dict(zip(plan.fields, columns, strict=True))


def _profiled_amounts(log: ClickLog, train: Part) -> RowAmounts:
    """What a `Profile` needs of every row, and its `count` of impressions in `train`."""
    outcomes = log.all.outcomes
    in_training = np.zeros(log.rows, train.outcomes.logged.dtype)
    in_training[train.rows] = train.outcomes.logged
    return RowAmounts(
        log.all.rows,
        rows=np.ones(len(outcomes), np.uint8),
        clicked=outcomes.clicks > 0,
        logged=outcomes.logged,
        count=in_training[log.all.rows],
    )


def _is_respelt_by_table(field: Field, column: Profile) -> bool:
    """Whether the table prepares such a field's cells, which it could not know to do the first time."""
    if field.is_list:
        return are_printed_arrays(pl.Series(column.values, dtype=pl.String))
    return field.kind == "numeric" and bool(field.unit or field.decimal_mark or column.log.table.continental)
