"""Finds and reads the column that says whether an ad was clicked."""

from collections.abc import Collection

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.errors import FwfmError
from fwfm.spelling import fold
from fwfm_export.data.batch import Batch
from fwfm_export.data.names import LABEL_NAMES, words
from fwfm_export.data.table import Table

SPELLINGS = "0/1, -1/1, true/false, t/f or yes/no"
CURE = f"labels are {SPELLINGS}, and --label names another column"
WORDS = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(("false", "f", "no", "n"), "0")
CODES = {-1.0: -1, 0.0: 0, 1.0: 1}
RARE = 0.02  # so many bad values do not hide a label
OUTCOME_WORDS = LABEL_NAMES | {"outcome", "response", "result", "converted", "conversion", "installed"}
FLAG_WORDS = {"is", "has", "was", "in", "on", "flag", "weekend", "holiday", "mobile", "new", "logged", "no"}


def usual_labels(table: Table, skip: Collection[str] = ()) -> list[str]:
    """The columns with a name that labels usually have."""
    return [column for column in _columns_but(table, skip) if fold(column) in LABEL_NAMES]


def find_label(table: Table, name: str | None = None, *, skip: Collection[str] = ()) -> str:
    """The column called `name`; else the one with a usual name; else the only one that could be a label."""
    if name is not None:
        return table.resolve(name)
    # A usual name decides, so that a bad value in the label is reported and no flag is taken in its place.
    found = usual_labels(table, skip)
    if len(found) > 1:
        found = _binary(table, found, 1) or found
    found = found or _labels_by_values(table, skip)
    if not found:
        raise FwfmError(
            f"{table.name} has no label column holding {SPELLINGS}; add one, or name it with --label"
        )
    if len(found) > 1:
        raise FwfmError(
            f"{table.name}: the label could be {' or '.join(map(repr, found))}; name it with --label"
        )
    return found[0]


def _labels_by_values(table: Table, skip: Collection[str]) -> list[str]:
    columns = [column for column in _columns_but(table, skip) if column not in table.compound]
    outcomes = [column for column in columns if OUTCOME_WORDS.intersection(words(column)[-1:])]
    binary = _binary(table, columns, 2)
    return [column for column in binary if column in outcomes] or [
        column for column in binary if FLAG_WORDS.isdisjoint(words(column))
    ]


def read_labels(batch: Batch, column: str) -> NDArray[np.uint8]:
    """1 for each click and 0 for each other row."""
    values = batch.frame.get_column(column)
    codes = _codes(values)
    if codes.has_nulls():
        row = codes.is_null().arg_true()[0]
        text = "" if values[row] is None else str(values[row])[:40]
        cure = CURE
        if text.strip().isdigit():
            cure += "; if these are counts of clicks, name the impressions' column with --impressions"
        found = repr(text) if text else "empty"
        raise FwfmError(f"{batch.where(row)}: the label {column!r} is {found}; {cure}")
    labels = codes.to_numpy()
    if (labels == 0).any() and (labels == -1).any():  # -1 may mean "unknown" here
        row = max(int(np.argmax(labels == 0)), int(np.argmax(labels == -1)))
        raise FwfmError(f"{batch.where(row)}: the label {column!r} holds both 0 and -1; {CURE}")
    return np.asarray(labels == 1, np.uint8)


def _columns_but(table: Table, skip: Collection[str]) -> list[str]:
    skipped = set(map(fold, skip))
    return [
        column for column in table.columns if fold(column) not in skipped and not table.only_locates(column)
    ]


def _codes(values: pl.Series) -> pl.Series:
    """-1, 0 or 1, and null for anything that is no label."""
    if not (values.dtype.is_numeric() or values.dtype in (pl.String, pl.Boolean, pl.Categorical, pl.Enum)):
        return pl.repeat(None, len(values), dtype=pl.Int8, eager=True)
    text = values.alias("").cast(pl.String)
    spellings = text.drop_nulls().unique()
    plain = spellings.str.strip_chars().str.to_lowercase().replace(WORDS)
    numbers = plain.str.replace(",", ".").cast(pl.Float64, strict=False)
    codes = numbers.replace_strict(CODES, default=None, return_dtype=pl.Int8)
    return text.replace_strict(spellings, codes, default=None, return_dtype=pl.Int8)


def _binary(table: Table, columns: list[str], classes: int) -> list[str]:
    """Those of `columns` that hold labels of at least so many classes, but for a rare bad value."""
    if not columns:
        return []
    seen: dict[str, set[int]] = {column: set() for column in columns}
    for batch in table.batches(columns):
        for column in list(seen):
            codes = _codes(batch.frame.get_column(column))
            seen[column] |= set(codes.drop_nulls().unique())
            if len(seen[column]) > 2 or codes.null_count() > round(len(codes) * RARE):
                del seen[column]
        # Clicks may be rare or sorted last, so a column that is constant so far may yet be the label.
        if all(len(codes) >= classes for codes in seen.values()):
            break
    return [column for column, codes in seen.items() if len(codes) >= classes]
