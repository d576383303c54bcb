"""A click log made ready for training: split, given a vocabulary and encoded."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field, Manifest
from fwfm.encoding.encoded import Encoded
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import BadValue, FwfmError
from fwfm.outcomes import Outcomes
from fwfm_export.data import Paths, Table, open_table
from fwfm_export.dataset import split
from fwfm_export.dataset.columns import Column, Encoder
from fwfm_export.dataset.plan import Plan, make_plan
from fwfm_export.dataset.reading import RawRows
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.dataset.scratch import Scratch, open_scratch
from fwfm_export.examples import Examples
from fwfm_export.training.options import Options

log = logging.getLogger(__name__)

Tables = dict[str, Table]  # by role: "train", and any "valid" and "test"
Parts = dict[str, NDArray[np.int64]]  # each role's rows


@dataclass(frozen=True)
class Dataset:
    table: Table
    vocabulary: Vocabulary
    label: str
    ignored: list[str]
    min_count: int
    train: StoredExamples
    valid: StoredExamples
    test: StoredExamples | None
    null_in_training: list[float]  # each field's share of rows at NULL
    null_ratio: dict[str, float]  # of validation values outside the vocabulary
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
    for table in tables.values():
        table.batches([*plan.columns, plan.label])  # refuses an absent column before the long read
    with open_scratch() as encoded:
        with open_scratch() as as_read:
            raw = RawRows(as_read, plan.label)
            try:
                parts = _read_and_split(raw, tables, plan, options)
                dataset = _encode(raw, parts, tables, plan, options, encoded)
            except BadValue as error:
                place = raw.where(error.row or 0)
                raise FwfmError(f"{place}, column {error.field!r}: {error.reason}") from None
        del parts
        yield dataset


def _read_and_split(raw: RawRows, tables: Tables, plan: Plan, options: Options) -> Parts:
    """The rows for training, in random order, then for validation and any for testing."""
    random = np.random.default_rng(options.seed)
    timed = [plan.time_column] if plan.time_column and "valid" not in tables else []
    train = raw.add(tables["train"], list(dict.fromkeys([*plan.columns, *timed])), plan.numeric)
    labels, least = raw.labels, 1 if "valid" in tables else 2
    split.require_both_classes(labels, f"the rows of {tables['train'].name}", least)
    parts = {role: raw.add(tables[role], list(plan.columns), plan.numeric) for role in list(tables)[1:]}

    if "valid" in tables:
        source = tables["valid"].name
    else:
        held = split.latest_rows(raw, timed[0], len(train)) if timed else split.random_rows(labels, random)
        train, parts["valid"] = train[~held], train[held]
        source = f"the latest by {plan.time_column}" if timed else "drawn at random"
    if options.downsample < 1:
        train = train[(raw.labels[train] == 1) | (random.random(len(train)) < options.downsample)]
    split.require_both_classes(raw.labels[train], "the rows left for training")

    counts = (f"{count:,}" for count in (len(train), raw.labels[train].sum(), len(parts["valid"])))
    log.info(
        "label column %r; %s training rows with %s clicks; %s validation rows (%s)",
        plan.label,
        *counts,
        source,
    )
    if options.sampling_rate < 1:
        log.info("training has %g of the non-clicks; the model corrects for that", options.sampling_rate)
    return parts | {"train": random.permutation(train)}


def _encode(
    raw: RawRows, parts: Parts, tables: Tables, plan: Plan, options: Options, scratch: Scratch
) -> Dataset:
    rates = {"train": options.sampling_rate} | ({} if "valid" in tables else {"valid": options.sampled_at})
    outcomes = {
        role: Outcomes.of(raw.labels[part], sampled_at=rates.get(role, 1)) for role, part in parts.items()
    }
    ids: dict[str, list[NDArray[np.int32]]] = {role: [] for role in parts}
    # 2 for small logs, and near the paper's 20 for its 27 million rows.
    min_count = options.min_count or max(round(math.sqrt(len(parts["train"])) / 300), 2)
    encoder = Encoder(raw, parts["train"], len(raw.labels) - len(parts.get("test", ())), min_count)

    features: dict[Field, list[str]] = {}
    left_out, offset, weights = dict(plan.left_out), 0, outcomes["valid"].weights
    null_in_training, null_ratio, missing_ratio = [], {}, {}
    for name, kind in plan.columns.items():
        if isinstance(kind, Field):
            column: Column | str = encoder.given(kind)
        else:
            column = encoder.numeric(name) if kind == "numeric" else encoder.guess(name)
        if isinstance(column, str):
            left_out[name] = column
            continue
        log.info("  %s: %s", name, column.summary)
        places = {role: column.places[part] for role, part in parts.items()}
        for role in parts:
            ids[role].append(places[role] + np.int32(offset))
        features[column.field], offset = column.features, offset + len(column.features) + 1

        missing = column.missing[parts["valid"]]
        missing_ratio[name] = float(np.average(missing, weights=weights))
        null_ratio[name] = float(np.average((places["valid"] == 0) & ~missing, weights=weights))
        null_in_training.append(float(np.mean(places["train"] == 0)))
        if null_ratio[name] > 0.5:
            cure = _cure(column, null_in_training[-1])
            log.warning(
                "    %.0f%% of %s's validation values fall to NULL; %s", 100 * null_ratio[name], name, cure
            )

    for name, reason in left_out.items():
        log.info("  %s: left out, because %s", name, reason)
    if not features:
        raise FwfmError("no column is left to learn from; give more rows, or name one in --categorical")
    vocabulary = Vocabulary.build(list(features), list(features.values()))
    log.info("%d fields, %s features (--min-count %d)", len(features), f"{vocabulary.size:,}", min_count)
    fields = np.arange(len(features), dtype=np.int32)
    rows = {
        role: StoredExamples(
            scratch, [Examples(Encoded(fields, np.stack(ids[role], 1)), outcomes[role])], len(part)
        )
        for role, part in parts.items()
    }
    return Dataset(
        table=tables["train"],
        vocabulary=vocabulary,
        label=plan.label,
        ignored=list(left_out),
        min_count=min_count,
        train=rows["train"],
        valid=rows["valid"],
        test=rows.get("test"),
        null_in_training=null_in_training,
        null_ratio=null_ratio,
        missing_ratio=missing_ratio,
    )


def _cure(column: Column, null_in_training: float) -> str:
    if null_in_training < 0.25:
        return "they are new since training: check their spelling, retrain more often, or --ignore it"
    if all(feature.lstrip("-").isdigit() for feature in column.features[:100] if feature):
        return "most are rare: give a quantity in --numeric; else lower --min-count or --ignore it"
    return "most are rare: lower --min-count, log a coarser value, or --ignore it"
