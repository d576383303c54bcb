"""Scores files with a bundle, in constant memory."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, overload

import numpy as np
import polars as pl
from numpy.typing import NDArray

import fwfm
from fwfm.bundle.manifest import Field, Manifest
from fwfm.errors import FwfmError
from fwfm.model.model import Model
from fwfm.spelling import fold
from fwfm_export.data import Batch, DataOptions, Paths, Table, open_table
from fwfm_export.data.labels import usual_labels
from fwfm_export.data.lists import joined
from fwfm_export.data.output import is_standard_output, write_frames
from fwfm_export.progress import Progress, progress
from fwfm_export.workers import Workers, in_parallel

log = logging.getLogger(__name__)

Bundle = str | os.PathLike[str] | Model

PROBABILITY = "probability"
ROWS_TO_JUDGE = 20
MAX_THREADS = 8  # more would only wait for the reader


@overload
def score(
    bundle: Bundle, data: Paths, *, out: None = None, keep: Sequence[str] = (), **options: Any
) -> pl.DataFrame: ...
@overload
def score(
    bundle: Bundle, data: Paths, *, out: str | os.PathLike[str], keep: Sequence[str] = (), **options: Any
) -> None: ...
def score(
    bundle: Bundle,
    data: Paths,
    *,
    out: str | os.PathLike[str] | None = None,
    keep: Sequence[str] = (),
    **options: Any,
) -> pl.DataFrame | None:
    """One row for each row of `data`, in order: the `keep` columns, then `probability`.

    The rows stream into `out` (CSV or Parquet; "-" is standard output). Without it they are returned.
    `options` are those of `DataOptions`, such as `encoding="cp1252"`.
    """
    model, table = open_scoring(bundle, data, options)
    onto_terminal = out is not None and is_standard_output(out) and sys.stdout.isatty()
    with progress("scoring", bar=not onto_terminal) as shown:
        frames = _scored_frames(model, table, [keep] if isinstance(keep, str) else keep, shown)
        if out is None:
            return pl.concat(frames)
        refuse_to_replace(Path(out), bundle, table)
        write_frames(frames, out)
    return None


def open_scoring(bundle: Bundle, data: Paths, options: Mapping[str, Any]) -> tuple[Model, Table]:
    """`options` are the keywords of `DataOptions`."""
    chosen = DataOptions.checked(options)
    model = bundle if isinstance(bundle, Model) else fwfm.load(Path(bundle))
    manifest = model.manifest
    table = open_table(data, with_remembered_token(chosen, manifest))
    single = {fold(field.name) for field in manifest.fields if not field.is_list}
    for name in chosen.lists:
        if fold(table.resolve(name)) in single:
            raise FwfmError(f"the model's field {name!r} is no list; train with --list, or leave it out here")
    return model, table


def with_remembered_token(options: DataOptions, manifest: Manifest) -> DataOptions:
    """The fields of format 1 have no null tokens, so the reader applies the one that training was given."""
    if options.null_token is None and manifest.format == 1 and manifest.training:
        return options.model_copy(update={"null_token": manifest.training.options.get("null_token")})
    return options


def refuse_to_replace(out: Path, bundle: Bundle, table: Table) -> None:
    if out.is_file() and any(out.samefile(source.file.path) for source in table.sources):
        raise FwfmError(f"{out} is being read; give --out another name")
    if out.is_file() and not isinstance(bundle, Model) and out.resolve().parent.samefile(bundle):
        raise FwfmError(f"{out} is part of the bundle; give --out another name")


def _scored_frames(
    model: Model, table: Table, keep: Sequence[str], shown: Progress
) -> Iterator[pl.DataFrame]:
    if PROBABILITY in keep:
        raise FwfmError(f"--keep cannot carry {PROBABILITY!r}, the name of the scores; rename that column")
    fields = {table.resolve(name): name for name in model.manifest.names if name in table}
    kept = {name: fields.get(table.resolve(name), table.resolve(name)) for name in keep}
    types = {name: table.dtype(column) for name, column in kept.items()}
    # Bare separators are an impression with no values, unless the file has labels: an impression has one.
    label = model.manifest.label
    labelled = (label is not None and label in table) or usual_labels(table, skip=model.manifest.names)
    frame = pl.DataFrame(schema={**types, PROBABILITY: pl.Float32})
    for batch, scores in scored(model, table, list(kept.values()), keep_empty=not labelled):
        columns = {
            name: _as_kept(batch.frame.get_column(column), types[name]) for name, column in kept.items()
        }
        frame = pl.DataFrame({**columns, PROBABILITY: scores})
        yield frame
        shown.reach(batch.done)
    if frame.is_empty():
        yield frame  # no rows still give a header


def _as_kept(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """A column has one type throughout the output, though only some batches of the input hold lists."""
    if column.dtype == pl.List and dtype == pl.String:
        return joined(column)
    if column.dtype == pl.String and dtype == pl.List:
        return pl.select(pl.concat_list(column).list.drop_nulls()).to_series()
    return column.cast(dtype)


def scored(
    model: Model,
    table: Table,
    names: Sequence[str] = (),
    *,
    fields: Sequence[Field] = (),
    keep_empty: bool = False,
) -> Iterator[tuple[Batch, NDArray[np.float32]]]:
    """The table's batches, each with its click probabilities.

    They have the model's fields, and any other `names` and `fields`, as `Table.batches` takes those.
    """
    own = model.manifest.names

    def predict(batch: Batch) -> tuple[Batch, NDArray[np.float32], NDArray[np.int64]]:
        counts = np.zeros((2, len(own)), np.int64)
        with batch.locating():
            encoded = model.vocabulary.encode({name: batch.frame.get_column(name) for name in own}, counts)
        return batch, model.scorer.probabilities(encoded), counts

    rows = 0
    totals = np.zeros((2, len(own)), np.int64)
    batches = table.batches(names, fields=[*fields, *model.manifest.fields], keep_empty=keep_empty)
    # Even one thread is worth having: it scores while this one reads and writes.
    threads = min(pl.thread_pool_size(), MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        for batch, probabilities, counts in in_parallel(predict, batches, Workers(threads, pool)):
            rows += len(probabilities)
            totals += counts
            yield batch, probabilities
    log.debug("scored %s rows of %s with version %s", f"{rows:,}", table.name, model.manifest.version)
    if rows >= ROWS_TO_JUDGE:
        _warn_of_unusual_values(model.manifest, *(totals / rows))


def _warn_of_unusual_values(
    manifest: Manifest, unseen: NDArray[np.float64], missing: NDArray[np.float64]
) -> None:
    """The only sign of a column that an export has left blank, or a spreadsheet has respelt."""

    def unusual(shares: NDArray[np.float64], usual: Mapping[str, float]) -> str:
        return ", ".join(
            f"{name} ({share:.0%})"
            for name, share in zip(manifest.names, shares, strict=True)
            if share > (usual[name] + 0.5 if name in usual else 0.95)
        )

    reference = manifest.training.reference if manifest.training else None
    listed = unusual(unseen, reference.null_ratio if reference else {})
    if listed:
        log.warning("most values of %s are new to the model; are they spelt as in training?", listed)
    listed = unusual(missing, reference.missing_ratio if reference else {})
    if listed:
        log.warning("most values of %s are missing; was the column left blank?", listed)
