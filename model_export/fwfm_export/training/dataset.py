"""A click log made ready for training: split, given a vocabulary and encoded."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fwfm.errors import BadValue, FwfmError
from fwfm.model.manifest import Field, Manifest
from fwfm.model.vocabulary import Vocabulary
from fwfm_export.data import Paths, Table, open_table
from fwfm_export.training import split
from fwfm_export.training.columns import Column, Encoder
from fwfm_export.training.options import Options
from fwfm_export.training.plan import Plan, make_plan
from fwfm_export.training.reading import RawRows
from fwfm_export.training.rows import EncodedRows
from fwfm_export.training.scratch import Scratch, open_scratch

log = logging.getLogger(__name__)

RowNumbers = NDArray[np.int64]


@dataclass(frozen=True)
class Dataset:
    table: Table
    vocabulary: Vocabulary
    label: str
    ignored: list[str]
    min_count: int
    train: EncodedRows
    valid: EncodedRows
    test: EncodedRows | None
    null_ratio: dict[str, float]  # in the validation rows
    missing_ratio: dict[str, float]


@contextmanager
def open_dataset(
    data: Paths, valid: Paths | None, test: Paths | None, options: Options, like: Manifest | None
) -> Iterator[Dataset]:
    tables = {
        role: open_table(paths, null_token=options.null_token)
        for role, paths in {"train": data, "valid": valid, "test": test}.items()
        if paths is not None
    }
    plan = make_plan(tables["train"], options, like)
    log.info("label: %s", plan.label)
    for table in tables.values():
        table.batches([*plan.columns, plan.label])  # refuses an absent column before the long read
    with open_scratch() as encoded:
        with open_scratch() as unread:
            raw = RawRows(unread, plan.label)
            try:
                parts = _read_and_split(raw, tables, plan, options)
                dataset = _encode(raw, parts, tables, plan, options, encoded)
            except BadValue as error:
                raise FwfmError(
                    f"{raw.where(error.row or 0)}, column {error.field!r}: {error.reason}"
                ) from None
        del raw, parts
        yield dataset


def _read_and_split(
    raw: RawRows, tables: dict[str, Table], plan: Plan, options: Options
) -> dict[str, RowNumbers]:
    """The rows for training, in random order, then for validation and any for testing."""
    random = np.random.default_rng(options.seed)
    guessed = [name for name, kind in plan.columns.items() if kind == "guess"]
    timed = plan.time_column if "valid" not in tables else None

    def read(role: str, *others: str) -> RowNumbers:
        numeric = [*plan.numeric, *(tables[role].with_decimal_commas(guessed) if guessed else ())]
        rows = raw.add(tables[role], list(dict.fromkeys([*plan.columns, *others])), numeric)
        return np.arange(rows.start, rows.stop)

    train = read("train", timed) if timed else read("train")
    split.require_both_classes(
        raw.labels, f"the rows of {tables['train'].name}", 1 if "valid" in tables else 2
    )
    if "valid" in tables:
        valid, source = read("valid"), tables["valid"].name
    else:
        held = split.latest_rows(raw, timed) if timed else split.random_rows(raw.labels, random)
        train, valid, source = (
            train[~held],
            train[held],
            f"the latest by {timed}" if timed else "drawn at random",
        )
    if options.downsample < 1:
        train = train[(raw.labels[train] == 1) | (random.random(len(train)) < options.downsample)]
    split.require_both_classes(raw.labels[train], "the rows left for training")
    log.info(
        "%s training rows with %s clicks; %s validation rows (%s)",
        *(f"{count:,}" for count in (len(train), raw.labels[train].sum(), len(valid))),
        source,
    )
    if options.sampling_rate < 1:
        log.info(
            "training rows hold %g of the non-clicks; the model corrects for that", options.sampling_rate
        )
    return {"train": random.permutation(train), "valid": valid} | (
        {"test": read("test")} if "test" in tables else {}
    )


def _encode(
    raw: RawRows,
    parts: dict[str, RowNumbers],
    tables: dict[str, Table],
    plan: Plan,
    options: Options,
    scratch: Scratch,
) -> Dataset:
    rates = {
        "train": options.sampling_rate,
        "valid": 1.0 if "valid" in tables else options.sampled_at,
        "test": 1.0,
    }
    rows = {role: EncodedRows(scratch, raw.labels[part], rates[role]) for role, part in parts.items()}
    weights = rows["valid"].weights()
    # 2 for small logs, and near the paper's 20 for its 27 million rows.
    min_count = options.min_count or max(round(math.sqrt(len(parts["train"])) / 300), 2)
    training = np.zeros(len(raw.labels), bool)
    training[parts["train"]] = True
    encoder = Encoder(raw, training, len(raw.labels) - len(parts.get("test", ())), min_count)

    features: dict[Field, list[str]] = {}
    left_out, null_ratio, missing_ratio, offset = dict(plan.left_out), {}, {}, 0
    for name, kind in plan.columns.items():
        if isinstance(kind, Field):
            column: Column | str = encoder.given(kind)
        else:
            column = encoder.numeric(name) if kind == "numeric" else encoder.guess(name)
        if isinstance(column, str):
            left_out[name] = column
            continue
        log.info("  %s: %s", name, column.summary)
        for role, part in parts.items():
            rows[role].add_field(column.places[part] + np.int32(offset))
        features[column.field], offset = column.features, offset + len(column.features) + 1
        missing = column.missing[parts["valid"]]
        missing_ratio[name] = float(np.average(missing, weights=weights))
        null_ratio[name] = float(np.average((column.places[parts["valid"]] == 0) & ~missing, weights=weights))
        if null_ratio[name] > 0.5:
            cure = _cure(column, float(np.mean(column.places[training] == 0)))
            log.warning(
                "  %s: %.0f%% of validation values fall to NULL; %s", name, 100 * null_ratio[name], cure
            )
    for name, reason in left_out.items():
        log.info("  %s: left out, because %s", name, reason)
    if not features:
        raise FwfmError(
            "no column is left to learn from; give more rows, or keep one with --categorical or --numeric"
        )
    vocabulary = Vocabulary.build(list(features), list(features.values()))
    log.info("%d fields, %s features (--min-count %d)", len(features), f"{vocabulary.size:,}", min_count)
    return Dataset(
        tables["train"],
        vocabulary,
        plan.label,
        list(left_out),
        min_count,
        rows["train"],
        rows["valid"],
        rows.get("test"),
        null_ratio,
        missing_ratio,
    )


def _cure(column: Column, null_in_training: float) -> str:
    if null_in_training < 0.25:
        return (
            "they are new since the training rows: check their spelling, retrain more often, or --ignore it"
        )
    if all(feature.lstrip("-").isdigit() for feature in column.features[:100] if feature):
        return (
            "most are rare: name it in --numeric if it is a quantity, else lower --min-count or --ignore it"
        )
    return "most are rare: lower --min-count, log a coarser value, or --ignore it"
