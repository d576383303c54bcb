"""A click log made ready for training: split, given a vocabulary and encoded."""

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from fwfm.bundle.manifest import Field, Manifest
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import FwfmError
from fwfm.heap import trim_heap
from fwfm_export import processes
from fwfm_export.data import Paths, Table, open_table
from fwfm_export.data.outcomes import find_outcome_columns
from fwfm_export.dataset import shares, split
from fwfm_export.dataset.columns import SettledColumn, settle_columns
from fwfm_export.dataset.coverage import Coverage, measure_coverage, warn_of_nulls
from fwfm_export.dataset.log import ClickLog, FeatureCounts, Part
from fwfm_export.dataset.merging import merged
from fwfm_export.dataset.plan import Plan, make_plan
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.dataset.scratch import Scratch, open_scratch
from fwfm_export.progress import progress
from fwfm_export.training.options import Options
from fwfm_export.training.sightings import most_waiting

logger = logging.getLogger(__name__)

RECENCY = 4.0


@dataclass(frozen=True)
class Dataset:
    """The examples that train, stop and test a model, and the log that more can be made from.

    Under torchrun the rows are this process's share, but the first has everyone's in `valid`.
    """

    log: ClickLog  # DATA
    train_part: Part
    held_out: Part | None  # None if validation has files of its own
    vocabulary: Vocabulary  # of `train_part`
    counts: list[FeatureCounts]  # likewise, field by field, with the rare features
    ignored: list[str]
    min_count: int
    train: StoredExamples  # in random order
    valid: StoredExamples
    test: ClickLog | None
    coverage: Coverage  # of the validation rows


@contextmanager
def open_dataset(
    data: Paths, valid: Paths | None, test: Paths | None, options: Options, like: Manifest | None
) -> Iterator[Dataset]:
    table = open_table(data, options)
    # These are opened first, so that a mistyped name shows before the long read.
    valid_table = _open_other(valid, options)
    test_table = _open_other(test if processes.is_first() else None, options)
    plan = make_plan(table, options, like)
    random = np.random.default_rng(options.seed)
    if processes.count() > 1:
        table = table.share(processes.rank(), processes.count())
        logger.info("each of %d processes holds a share of the rows; here is the first's", processes.count())

    with open_scratch() as scratch:
        log = ClickLog(scratch, table, list(plan.fields.values()), plan.outcome_columns, plan.time_column)
        train_part, held_out = _parts(log, valid_table, options.downsample, random)
        impressions = processes.total(train_part.outcomes.logged.sum())
        # 2 for small logs, and near the paper's 20 for its 27 million rows.
        min_count = options.min_count or max(round(math.sqrt(impressions) / 300), 2)
        trim_heap()
        columns, ignored = _columns(log, plan, train_part, min_count)
        if processes.count() > 1:
            columns = shares.agreed_columns(log, train_part, columns, min_count)
        fields = _marked_linear_only([each.field for each in columns], options.linear_only, table)
        vocabulary = Vocabulary.build(fields, [each.features for each in columns])
        logger.info(
            "%d fields, %s features (--min-count %d)", len(columns), f"{vocabulary.size:,}", min_count
        )

        def stored(
            source: ClickLog, part: Part, shuffle: np.random.Generator | None = None
        ) -> StoredExamples:
            trim_heap()
            with progress("encoding") as shown:
                examples = shown.through(source.examples(vocabulary, part), len(part), len)
                return StoredExamples(scratch, examples, len(part), shuffle)

        valid_log = log if valid_table is None else _read_other(scratch, valid_table, log, vocabulary)
        valid_part = valid_log.all if held_out is None else held_out
        test_log = None if test_table is None else _read_other(scratch, test_table, log, vocabulary)
        train = stored(log, merged(log, vocabulary, by_recency(log, train_part)), random)
        coverage = measure_coverage(valid_log, valid_part, vocabulary)
        warn_of_nulls(coverage, vocabulary, train)
        if held_out is None or processes.count() == 1:
            validation = stored(valid_log, valid_part)
        else:
            validation = shares.all_held_out(scratch, log.examples(vocabulary, held_out), len(held_out))
        trim_heap()
        yield Dataset(
            log=log,
            train_part=train_part,
            held_out=held_out,
            vocabulary=vocabulary,
            counts=[column.counts for column in columns],
            ignored=ignored,
            min_count=min_count,
            train=train,
            valid=validation,
            test=test_log,
            coverage=coverage,
        )


def by_recency(log: ClickLog, part: Part) -> Part:
    """If the log has times, the latest impressions count `RECENCY` times as much as the earliest."""
    if log.times is None:
        return part
    _, moments = np.unique(log.times[part.rows], return_inverse=True)
    logged = np.bincount(moments, part.outcomes.logged)
    factors = RECENCY ** ((logged.cumsum() - logged / 2) / logged.sum())
    factors *= (logged @ factors) / (logged @ factors**2)  # uneven weights hold less evidence
    return Part(part.rows, part.outcomes.scaled(factors.astype(np.float32)[moments]))


def _marked_linear_only(fields: list[Field], names: tuple[str, ...], table: Table) -> list[Field]:
    """With no `names`, fields stay as --like had them."""
    if not names:
        return fields
    columns = {table.resolve(name) for name in names}
    return [
        field.model_copy(update={"linear_only": field.name in table and table.resolve(field.name) in columns})
        for field in fields
    ]


def _open_other(paths: Paths | None, options: Options) -> Table | None:
    """--valid and --test files are taken as unsampled, and may be raw where DATA is weighted or counted."""
    if paths is None:
        return None
    unweighted = {"label": None, "weight": None, "impressions": None, "sampled_at": 1.0}
    return open_table(paths, options.model_copy(update=unweighted))


def _read_other(scratch: Scratch, table: Table, data: ClickLog, vocabulary: Vocabulary) -> ClickLog:
    names = [field.name for field in vocabulary.fields]
    outcome_columns = find_outcome_columns(table, data.outcome_columns, skip=names)
    return ClickLog(scratch, table, vocabulary.fields, outcome_columns)


def _parts(
    log: ClickLog, valid: Table | None, downsample: float, random: np.random.Generator
) -> tuple[Part, Part | None]:
    split.require_both_classes(log.all.outcomes, f"the rows of {log.table.name}", 1 if valid else 2)
    held_out = None
    if valid:
        train = log.all
        validation = f"validation on {valid.name}"
    else:
        train, held_out = split.hold_out(log, random)
        drawn = f"the latest by {log.time_column}" if log.time_column else "drawn at random"
        validation = f"{len(held_out):,} validation rows ({drawn})"
    if downsample < 1:
        train = train.having(train.outcomes.thinned(downsample, random))
    split.require_both_classes(train.outcomes, "the rows left for training")

    training = f"{len(train):,} training rows with {train.outcomes.clicks.sum():,.0f} clicks"
    impressions = train.outcomes.weights.sum()
    if impressions != len(train):
        training += f" among {impressions:,.0f} impressions"
    logger.info("%s; %s; %s", log.outcome_columns, training, validation)
    return train, held_out


def _columns(log: ClickLog, plan: Plan, train: Part, min_count: int) -> tuple[list[SettledColumn], list[str]]:
    """The model's columns, and the names of those left out."""
    columns = []
    left_out = dict(plan.left_out)
    # Under torchrun, a feature that is rare in this share may yet be frequent in all.
    most_rare = most_waiting(len(plan.fields)) if processes.count() == 1 else sys.maxsize
    for name, column in settle_columns(log, plan, train, min_count, most_rare).items():
        if isinstance(column, str):
            left_out[name] = column
        else:
            # The usual columns share one line, so that the others stand out.
            logger.log(logging.DEBUG if column.is_usual else logging.INFO, "  %s: %s", name, column.summary())
            columns.append(column)
    usual = [column.field.name for column in columns if column.is_usual]
    if usual:
        logger.info("  categorical: %s", ", ".join(usual))
    for name, reason in left_out.items():
        logger.info("  %s: left out, because %s", name, reason)
    if not columns:
        raise FwfmError("no column is left to learn from; give more rows, or name one in --categorical")
    return columns, list(left_out)
