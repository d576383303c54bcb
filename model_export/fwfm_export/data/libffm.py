"""libffm's text format: `label field:index:value ...`, with at most one feature for each field.

Field 3 becomes the column `field_3`, holding the index. Read as a number, it holds the value instead.
"""

import logging
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from fwfm.bundle.manifest import MAX_FIELDS
from fwfm.errors import FwfmError
from fwfm_export.data.batch import Batch
from fwfm_export.data.files import File
from fwfm_export.data.source import Source, Wanted

log = logging.getLogger(__name__)

LABEL = "label"
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
LINE = rf"^{_NUMBER}(?:[ \t]+[0-9]{{1,9}}:[0-9]{{1,20}}:{_NUMBER})*$"
FEATURE = pl.Schema({"field": pl.Int32, "index": pl.UInt64, "value": pl.Float64})
SPACES_TO_LINES = bytes.maketrans(b" \t", b"\n\n")


def recognises(first_lines: list[str]) -> bool:
    return any(":" in line and re.match(LINE, line.strip()) for line in first_lines)


class Libffm(Source):
    sparse = True

    def __init__(self, file: File) -> None:
        self.file = file
        # The least and the greatest of a field's indices and values tell whether they vary.
        extremes = (
            features.group_by("field").agg(extreme(pl.col("index", "value")))
            for _, features in self._parse()
            for extreme in (pl.Expr.min, pl.Expr.max)
        )
        fields = pl.concat(extremes).group_by("field").agg(pl.all().n_unique() > 1).sort("field")
        if len(fields) > MAX_FIELDS:
            raise FwfmError(f"{file.name} has {len(fields)} fields; a model takes at most {MAX_FIELDS}")
        self.columns = [LABEL, *map(_name, fields["field"])]
        self.numeric = [_name(field) for field, index, value in fields.rows() if value and not index]
        self._weighted = {_name(field) for field, index, value in fields.rows() if value and index}

    def implies(self, name: str) -> bool:
        return bool(re.fullmatch(r"field_[0-9]+", name))

    def read(self, wanted: Wanted) -> Iterator[Batch]:
        names = [name for name in wanted.columns if name != LABEL]
        for batch, features in self._parse():
            parts = features.partition_by("field", as_dict=True)
            found = {_name(field): part for (field,), part in parts.items()}
            rows, columns, repeats = len(batch.frame), {LABEL: batch.frame[LABEL]}, {}
            for name in names:
                part = found.get(name, features.clear())
                if name not in wanted.numeric:
                    part = part.filter(part["value"] != 0)  # a feature that weighs nothing is absent
                values = part["value" if name in wanted.numeric else "index"]
                column = pl.repeat(None, rows, dtype=values.dtype, eager=True)
                columns[name] = column.scatter(part["row"], values).cast(pl.String)
                if len(again := part["row"].filter(part["row"].diff() == 0)):
                    repeats[name] = again[0]
            if repeats:
                name = min(repeats, key=repeats.__getitem__)
                raise FwfmError(
                    f"{batch.where(repeats[name])}: {name} has several features, and a model takes one per "
                    f"field; keep one, or train with --ignore {','.join(repeats)}"
                )
            yield Batch(pl.DataFrame(columns), batch.file, batch.lines)
        if weighted := [name for name in names if name in self._weighted and name not in wanted.numeric]:
            self._weighted -= set(weighted)  # said once
            log.warning("%s: %s read by index; the values are not used", self.file.name, ", ".join(weighted))

    def _parse(self) -> Iterator[tuple[Batch, pl.DataFrame]]:
        """Each block's labels, and its features as rows of (field, index, value, row)."""
        for numbers, lines in self.file.lines():
            text = pl.Series(lines, dtype=pl.Binary).cast(pl.String).str.strip_chars()
            batch = Batch(text.str.extract(r"^(\S+)").to_frame(LABEL), self.file.name, numbers)
            if (bad := ~text.str.contains(LINE)).any():
                raise FwfmError(
                    f"{batch.where(bad.arg_true()[0])}: not of the form `label field:index:value ...`"
                )
            tokens = text.str.replace(r"^\S+", "").str.join("").item().encode().translate(SPACES_TO_LINES)
            try:
                features = pl.read_csv(
                    b"field:index:value" + tokens, separator=":", schema=FEATURE
                ).drop_nulls()
            except pl.exceptions.ComputeError:
                raise FwfmError(f"{batch.where(0)} or after: an index does not fit in 64 bits") from None
            counts = text.str.count_matches(":", literal=True).to_numpy() // 2
            yield batch, features.with_columns(row=np.repeat(np.arange(len(text)), counts))


def _name(field: int) -> str:
    return f"field_{field}"
