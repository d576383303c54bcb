"""Scores files with a bundle, in constant memory."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar, overload

import numpy as np
import polars as pl
from numpy.typing import NDArray

import fwfm
from fwfm.bundle.manifest import Metrics
from fwfm.encoding.candidates import from_columns
from fwfm.errors import FwfmError
from fwfm.metrics import measure
from fwfm.model.model import Model
from fwfm.outcomes import Outcomes
from fwfm_export.data import Batch, Paths, Table, open_table
from fwfm_export.data.labels import find_label, read_labels, usual_labels
from fwfm_export.data.output import write_frames

log = logging.getLogger(__name__)

Bundle = str | os.PathLike[str] | Model
Item = TypeVar("Item")
Result = TypeVar("Result")

PROBABILITY = "probability"
ROWS_TO_JUDGE = 20
MAX_THREADS = 8  # more would only wait for the reader


@overload
def score(
    bundle: Bundle, data: Paths, *, out: None = None, keep: Sequence[str] = (), null_token: str | None = None
) -> pl.DataFrame: ...
@overload
def score(
    bundle: Bundle,
    data: Paths,
    *,
    out: str | os.PathLike[str],
    keep: Sequence[str] = (),
    null_token: str | None = None,
) -> None: ...
def score(
    bundle: Bundle,
    data: Paths,
    *,
    out: str | os.PathLike[str] | None = None,
    keep: Sequence[str] = (),
    null_token: str | None = None,
) -> pl.DataFrame | None:
    """One row for each row of `data`, in order: the `keep` columns, then `probability`.

    The rows stream into `out` (CSV or Parquet; "-" is standard output). Without it they are returned.
    """
    model, table = open_scoring(bundle, data, null_token)
    frames = _scored_frames(model, table, [keep] if isinstance(keep, str) else keep)
    if out is None:
        return pl.concat(frames)
    refuse_to_replace(Path(out), bundle, table)
    write_frames(frames, out)
    return None


def evaluate(
    bundle: Bundle,
    data: Paths,
    *,
    label: str | None = None,
    sampled_at: float = 1.0,
    null_token: str | None = None,
) -> Metrics:
    """Quality on labelled rows, which hold the share `sampled_at` of their non-clicks."""
    check_sampled_at(sampled_at)
    labels, probabilities = labelled_scores(bundle, data, label=label, null_token=null_token)
    return measure(Outcomes.of(labels, sampled_at=sampled_at), probabilities)


def check_sampled_at(sampled_at: float) -> None:
    if not 0 < sampled_at <= 1:
        raise FwfmError(
            f"--sampled-at is the share of non-clicks kept: above 0 and at most 1, not {sampled_at}"
        )


def labelled_scores(
    bundle: Bundle, data: Paths, *, label: str | None = None, null_token: str | None = None
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Each row's label and click probability."""
    model, table = open_scoring(bundle, data, null_token)
    column = label_column(model, table, label)
    parts = [(read_labels(batch, column), scores) for batch, scores in scored(model, table, [column])]
    if not parts:
        raise FwfmError(f"{table.name} has no rows to evaluate")
    labels, probabilities = zip(*parts, strict=True)
    return np.concatenate(labels), np.concatenate(probabilities)


def open_scoring(bundle: Bundle, data: Paths, null_token: str | None) -> tuple[Model, Table]:
    model = bundle if isinstance(bundle, Model) else fwfm.load(Path(bundle))
    if null_token is None and model.manifest.training:
        null_token = model.manifest.training.options.get("null_token")
    return model, open_table(data, null_token=null_token)


def label_column(model: Model, table: Table, label: str | None = None) -> str:
    return find_label(table, label or _trained_label(model, table), skip=model.manifest.names)


def _trained_label(model: Model, table: Table) -> str | None:
    label = model.manifest.label
    return label if label is not None and label in table else None


def refuse_to_replace(out: Path, bundle: Bundle, table: Table) -> None:
    if out.is_file() and any(out.samefile(source.file.path) for source in table.sources):
        raise FwfmError(f"{out} is being read; give --out another name")
    if out.is_file() and not isinstance(bundle, Model) and out.resolve().parent.samefile(bundle):
        raise FwfmError(f"{out} is part of the bundle; give --out another name")


def _scored_frames(model: Model, table: Table, keep: Sequence[str]) -> Iterator[pl.DataFrame]:
    if PROBABILITY in keep:
        raise FwfmError(f"--keep cannot carry {PROBABILITY!r}, the name of the scores; rename that column")
    fields = {table.resolve(name): name for name in model.manifest.names if name in table}
    kept = {name: fields.get(table.resolve(name), table.resolve(name)) for name in keep}
    types = {name: table.dtype(column) for name, column in kept.items()}
    # Bare separators are an impression with no values, unless the file has labels: an impression has one.
    labelled = _trained_label(model, table) or usual_labels(table, skip=model.manifest.names)
    frame = pl.DataFrame(schema={**types, PROBABILITY: pl.Float32})
    for batch, scores in scored(model, table, list(kept.values()), keep_empty=not labelled):
        columns = {name: batch.frame.get_column(column).cast(types[name]) for name, column in kept.items()}
        frame = pl.DataFrame({**columns, PROBABILITY: scores})
        yield frame
    if frame.is_empty():
        yield frame  # no rows still give a header


def scored(
    model: Model, table: Table, others: Sequence[str] = (), *, keep_empty: bool = False
) -> Iterator[tuple[Batch, NDArray[np.float32]]]:
    """The table's batches, with the model's fields and `others`, each with its click probabilities."""
    names = model.manifest.names
    numeric = {field.name for field in model.manifest.fields if field.kind == "numeric"}

    def predict(batch: Batch) -> tuple[Batch, NDArray[np.float32], NDArray[np.int64]]:
        counts = np.zeros((2, len(names)), np.int64)
        with batch.locating():
            candidates = from_columns(
                {name: batch.frame.get_column(name) for name in names}, None, frozenset()
            )
            return batch, model.scorer.probabilities(model.encode(candidates, counts)), counts[0]

    rows, unseen = 0, np.zeros(len(names), np.int64)
    batches = table.batches([*names, *others], numeric=numeric, keep_empty=keep_empty)
    for batch, probabilities, batch_unseen in _overlapped(predict, batches):
        rows, unseen = rows + len(probabilities), unseen + batch_unseen
        yield batch, probabilities
    if rows >= ROWS_TO_JUDGE:
        _warn_of_unseen(model, unseen / rows)


def _warn_of_unseen(model: Model, shares: NDArray[np.float64]) -> None:
    """This is the only sign of a column that a spreadsheet has respelt, such as dates or long ids."""
    training = model.manifest.training
    usual = training.reference.null_ratio if training and training.reference else {}
    unusual = [
        f"{name} ({share:.0%})"
        for name, share in zip(model.manifest.names, shares, strict=True)
        if share > (usual[name] + 0.5 if name in usual else 0.95)
    ]
    if unusual:
        log.warning(
            "most values of %s are new to the model; are they spelt as in training?", ", ".join(unusual)
        )


def _overlapped(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with `work` on other threads while this one reads the next items and uses the last results."""
    threads = min(pl.thread_pool_size(), MAX_THREADS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
