"""`fwfm evaluate`: how well a model's scores, or logged ones, match the clicks."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pydantic
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field, Metrics
from fwfm.encoding.encoded import Integers
from fwfm.encoding.values import features, members
from fwfm.errors import FwfmError
from fwfm.metrics import measure
from fwfm.model.model import Model
from fwfm.outcomes import Outcomes
from fwfm.spelling import fold
from fwfm_export.data import Batch, DataOptions, Paths, Table, open_table
from fwfm_export.data.lists import gathered
from fwfm_export.data.names import WEIGHT_NAME
from fwfm_export.data.outcomes import (
    OutcomeColumns,
    OutcomeReader,
    find_outcome_columns,
    numbers_of,
    remembered,
)
from fwfm_export.options import split_names
from fwfm_export.progress import progress
from fwfm_export.scoring import Bundle, open_scoring, scored

log = logging.getLogger(__name__)

NO_BETTER = 0.9995  # a normalised entropy that reads as 1.000

Probabilities = NDArray[np.floating]


class Segment(Metrics):
    """Quality on the rows that have the values `by`. None is missing."""

    by: dict[str, str | None]


class Evaluation(Metrics):
    """Quality on all rows, and in each segment if any were asked for."""

    segments: list[Segment] | None = pydantic.Field(None, exclude_if=lambda segments: segments is None)


class ScoredRows(NamedTuple):
    """Each row's outcome and click probability, and its values in the columns that make segments."""

    outcomes: Outcomes
    probabilities: Probabilities
    by: pl.DataFrame


def evaluate(
    bundle: Bundle | None, data: Paths, *, by: Sequence[str] = (), scores: str | None = None, **options: Any
) -> Evaluation:
    """Quality on labelled rows. With no bundle, `scores` names a column of logged predictions.

    `options` are those of `DataOptions`, such as `weight="w"` or `sampled_at=0.1`.
    """
    by = list(dict.fromkeys(split_names(by)))
    if bundle is not None and scores is None:
        rows = model_scores(*open_scoring(bundle, data, options), by)
    elif bundle is None and scores is not None:
        rows = _logged_scores(open_table(data, DataOptions.checked(options)), scores, by)
    else:
        raise FwfmError("give either a bundle, or --scores with the column of logged predictions")
    metrics = measure(rows.outcomes, rows.probabilities)
    if no_better_than_base_rate(metrics):
        log.warning(
            "these scores are no better than the base rate: predicting %.3g for every row does as well",
            rows.outcomes.click_rate,
        )
    return Evaluation(**metrics.model_dump(), segments=segments(*rows) if by else None)


def no_better_than_base_rate(metrics: Metrics) -> bool:
    return metrics.normalized_entropy is not None and metrics.normalized_entropy >= NO_BETTER


def segments(outcomes: Outcomes, probabilities: Probabilities, by: pl.DataFrame) -> list[Segment]:
    return [
        Segment(by=values, **measure(outcomes[rows], probabilities[rows]).model_dump())
        for values, rows in segment_rows(outcomes, by)
    ]


def segment_rows(outcomes: Outcomes, by: pl.DataFrame) -> Iterator[tuple[dict[str, str | None], Integers]]:
    """Each combination of `by`'s values with its rows, most first. A list is in each member's segment."""
    keys = [f"key {place}" for place in range(by.width)]  # the columns' own names could be anything
    frame = pl.DataFrame(dict(zip(keys, by, strict=True))).with_row_index("row")
    for key in keys:
        if frame[key].dtype == pl.List:
            frame = frame.with_columns(pl.col(key).list.unique()).explode(key, empty_as_null=True)
    groups = frame.group_by(keys).agg("row").sort(keys, nulls_last=True)
    groups = groups.sort(pl.col("row").list.len(), descending=True, maintain_order=True)
    for values, rows in zip(groups.select(keys).iter_rows(), groups["row"], strict=True):
        chosen = rows.to_numpy()
        if outcomes.weights[chosen].any():
            yield dict(zip(by.columns, values, strict=True)), chosen


def segment_columns(model: Model, table: Table, by: Sequence[str], columns: OutcomeColumns) -> pl.DataFrame:
    """What `model_scores` gives as `by`, with no scoring."""
    segmenting = _segmenting_fields(table, by, model.manifest.fields)
    batches = table.batches(columns.names, fields=list(segmenting.values()))
    return pl.concat(_segment_values(segmenting, batch) for batch in batches)


def outcome_columns(model: Model, table: Table) -> OutcomeColumns:
    manifest = model.manifest
    columns = find_outcome_columns(table, remembered(manifest), skip=manifest.names)
    _warn_of_unused_weights(table, columns, [*manifest.names, *manifest.ignored])
    return columns


def model_scores(model: Model, table: Table, by: Sequence[str] = ()) -> ScoredRows:
    columns = outcome_columns(model, table)
    segmenting = _segmenting_fields(table, by, model.manifest.fields)
    batches = scored(model, table, columns.names, fields=[*segmenting.values(), *columns.amounts])
    return _collected(batches, table, columns, segmenting)


def _logged_scores(table: Table, name: str, by: Sequence[str]) -> ScoredRows:
    name = table.resolve(name)
    columns = find_outcome_columns(table, skip=[name, *by])
    if name in columns.names:
        raise FwfmError(f"{name!r} cannot hold both the scores and the outcomes; check --scores")
    _warn_of_unused_weights(table, columns, by)
    segmenting = _segmenting_fields(table, by, ())
    fields = [*segmenting.values(), Field(name=name, transform="number"), *columns.amounts]
    batches = table.batches(columns.names, fields=fields)
    return _collected(
        ((each, read_probabilities(each, name)) for each in batches), table, columns, segmenting
    )


def read_probabilities(batch: Batch, name: str) -> NDArray[np.float64]:
    values = numbers_of(batch.frame.get_column(name))
    good = (values >= 0) & (values <= 1)
    if not good.all():
        raise FwfmError(f"{batch.where(int(np.argmin(good)))}: {name!r} must be a probability from 0 to 1")
    return values


def _segmenting_fields(table: Table, by: Sequence[str], known: Sequence[Field]) -> dict[str, Field]:
    """How to read each column of `by`: as the model does, where it has such a category."""
    own = {table.resolve(field.name): field for field in known if field.name in table}
    separators = {table.resolve(name): separator for name, separator in table.options.lists.items()}
    fields = {}
    for name in by:
        column = table.resolve(name)
        if column in own and own[column].kind == "categorical":
            fields[name] = own[column]
        elif column in own:
            fields[name] = Field(name=own[column].name, null_tokens=own[column].null_tokens)
        else:
            is_list = column in separators or table.dtype(column) == pl.List
            fields[name] = Field(name=column, is_list=is_list, separator=separators.get(column))
    return fields


def _collected(
    batches: Iterable[tuple[Batch, Probabilities]],
    table: Table,
    columns: OutcomeColumns,
    by: dict[str, Field],
) -> ScoredRows:
    reader = OutcomeReader(columns, table.options.sampled_at)
    probabilities = []
    frames = []
    with progress("scoring") as shown:
        for batch, scores in batches:
            reader.add(batch)
            probabilities.append(scores)
            frames.append(_segment_values(by, batch))
            shown.reach(batch.done)
    return ScoredRows(reader.outcomes(table), np.concatenate(probabilities), pl.concat(frames))


def _segment_values(by: dict[str, Field], batch: Batch) -> pl.DataFrame:
    with batch.locating():
        return pl.DataFrame({name: _spelt(field, batch) for name, field in by.items()})


def _spelt(field: Field, batch: Batch) -> pl.Series:
    """By the value rule, so that 17 and 17.0 are one segment."""
    column = batch.frame.get_column(field.name)
    texts = pl.Series(features(field, column), dtype=pl.String)
    if not field.is_list:
        return texts.replace("", None)
    return gathered(texts, np.arange(len(column)).repeat(members(field, column).lengths), len(column))


def _warn_of_unused_weights(table: Table, columns: OutcomeColumns, known: Sequence[str]) -> None:
    if columns.weight or columns.impressions:
        return
    for name in table.columns:
        if WEIGHT_NAME.fullmatch(fold(name)) and fold(name) not in map(fold, known):
            log.warning("every row counts once; if %r holds the rows' weights, give --weight %s", name, name)
