"""libffm's text format: `label field:index:value ...`, where the label may be left out.

Field 3 becomes the column `field_3`, holding the index, or a list of them where the field has several
features. Read as a number, it holds the value instead.
"""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from fwfm.bundle.manifest import MAX_FIELDS
from fwfm.errors import FwfmError
from fwfm.spelling import NUMBER
from fwfm_export.data.batch import Batch
from fwfm_export.data.files import File
from fwfm_export.data.lists import gathered
from fwfm_export.data.source import Source, Wanted
from fwfm_export.data.text import filled_lines

log = logging.getLogger(__name__)

LABEL = "label"
_FEATURE = rf"[0-9]{{1,9}}:[0-9]{{1,20}}:{NUMBER}"
LINE = rf"^(?:{NUMBER}|{_FEATURE})(?:[ \t]+{_FEATURE})*$"
FEATURE = pl.Schema({"field": pl.Int32, "index": pl.UInt64, "value": pl.Float64})
SPACES_TO_LINES = bytes.maketrans(b" \t", b"\n\n")


def recognises(first_lines: list[str]) -> bool:
    return any(":" in line and re.match(LINE, line.strip()) for line in first_lines)


class Libffm(Source):
    """The whole file is read once beforehand, to find its fields and which of them are numbers."""

    sparse = True

    def __init__(self, file: File, encoding: str | None) -> None:
        self.file = file
        self._encoding = encoding
        labelled = False
        # The least and the greatest of a field's indices and values tell whether they vary.
        extremes = []
        for batch, features in self._parse():
            labelled |= batch.frame[LABEL].null_count() < len(batch.frame)
            by_field = features.group_by("field")
            extremes += [
                by_field.agg(pl.col("index", "value").min()),
                by_field.agg(pl.col("index", "value").max()),
            ]
        fields = pl.concat(extremes).group_by("field").agg(pl.all().n_unique() > 1).sort("field")
        if len(fields) > MAX_FIELDS:
            raise FwfmError(f"{file.name} has {len(fields)} fields; a model takes at most {MAX_FIELDS}")
        self.columns = [LABEL] if labelled else []
        self.columns += map(_name, fields["field"])
        self.numeric = [_name(field) for field, index, value in fields.rows() if value and not index]
        self._weighted = {_name(field) for field, index, value in fields.rows() if value and index}

    def implies(self, name: str) -> bool:
        return bool(re.fullmatch(r"field_[0-9]+", name))

    def read(self, wanted: Wanted) -> Iterator[Batch]:
        names = [name for name in wanted.columns if name != LABEL]
        for batch, features in self._parse():
            parts = features.partition_by("field", as_dict=True)
            found = {_name(field): part for (field,), part in parts.items()}
            columns = {LABEL: batch.frame[LABEL]}
            for name in names:
                part = found.get(name, features.clear())
                columns[name] = _column(part, len(batch.frame), name in wanted.numeric)
            yield replace(batch, frame=pl.DataFrame(columns))
        weighted = [name for name in names if name in self._weighted and name not in wanted.numeric]
        if weighted:
            self._weighted -= set(weighted)  # said once
            log.warning("%s: %s read by index; the values are not used", self.file.name, ", ".join(weighted))

    def _parse(self) -> Iterator[tuple[Batch, pl.DataFrame]]:
        """Each block's labels, and its features as rows of (field, index, value, row)."""
        for numbers, lines, done in filled_lines(self.file, self._encoding):
            text = pl.Series(lines, dtype=pl.Binary).cast(pl.String).str.strip_chars()
            first = text.str.extract(r"^[^ \t]+", 0)
            labels = first.set(first.str.contains(":", literal=True), None)
            batch = Batch(labels.to_frame(LABEL), self.file.name, numbers, done=done)
            bad = ~text.str.contains(LINE)
            if bad.any():
                raise FwfmError(
                    f"{batch.where(bad.arg_true()[0])}: not of the form `label field:index:value ...`"
                )
            tokens = text.str.strip_prefix(labels.fill_null("")).str.join(" ").item().encode()
            try:
                features = pl.read_csv(
                    b"field:index:value\n" + tokens.translate(SPACES_TO_LINES), separator=":", schema=FEATURE
                ).drop_nulls()
            except pl.exceptions.ComputeError:
                raise FwfmError(f"{batch.where(0)} or after: an index does not fit in 64 bits") from None
            counts = text.str.count_matches(":", literal=True).to_numpy() // 2
            yield batch, features.with_columns(row=np.repeat(np.arange(len(text)), counts))


def _column(features: pl.DataFrame, rows: int, numeric: bool) -> pl.Series:
    if not numeric and not features["value"].to_numpy().all():
        features = features.filter(pl.col("value") != 0)  # a feature that weighs nothing is absent
    values = features["value" if numeric else "index"]
    owners = features["row"].to_numpy()
    if (np.diff(owners) == 0).any():
        return gathered(values.cast(pl.String), owners, rows)
    if len(values) < rows:
        values = pl.repeat(None, rows, dtype=values.dtype, eager=True).scatter(owners, values)
    return values.cast(pl.String)


def _name(field: int) -> str:
    return f"field_{field}"
