"""Turns one column into a field, its vocabulary and each row's place in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field
from fwfm.encoding.values import MISSING, features, fingerprints
from fwfm.errors import BadValue
from fwfm_export.dataset import kinds
from fwfm_export.dataset.reading import RawRows
from fwfm_export.dataset.split import Mask

VALUES_CONSULTED = 5000
NUMBERS_CONSULTED = 1_000_000
MOST_BUCKETS = 64


@dataclass(frozen=True)
class Column:
    field: Field
    features: list[str]
    places: NDArray[np.int32]  # per row; 0 is NULL
    missing: Mask
    summary: str


@contextmanager
def _advising(cure: str) -> Iterator[None]:
    try:
        yield
    except BadValue as error:
        raise BadValue(error.field, error.row, f"{error.reason}; {cure}") from None


class Encoder:
    def __init__(self, raw: RawRows, train: NDArray[np.int64], known: int, min_count: int) -> None:
        """Rows from `known` on are test rows, which decide nothing."""
        self._raw, self._known, self._min_count = raw, known, min_count
        self._training = np.zeros(len(raw.labels), bool)
        self._training[train] = True
        clicks = int(raw.labels[train].sum())
        # Each bucket's click rate must be estimated, so it is the rarer class that limits their number.
        self._buckets = int(np.clip(0.6 * min(clicks, len(train) - clicks) ** (1 / 3), 8, MOST_BUCKETS))

    def guess(self, name: str) -> Column | str:
        """The column as what it seems to be, or the reason to leave it out."""
        field = Field(name=name)
        with _advising("mend the file, or name the column in --ignore"):
            keys = self._raw.keys(field)
        seen = self._tally(keys)
        present = seen.filter(pl.col("key") != pl.lit(MISSING)).head(VALUES_CONSULTED)
        commonest = pl.Series(self._raw.features(field, present["row"].to_numpy()), dtype=pl.String)
        if reason := kinds.why_useless(name, seen, commonest):
            return reason
        with _advising("if that means missing, give it as --null-token; else use --categorical"):
            if kinds.is_real_valued(name, present, commonest):
                return self.numeric(name)
        return self._column(field, keys, seen)

    def numeric(self, name: str) -> Column:
        share, parts = NUMBERS_CONSULTED / self._training.sum(), []
        chosen = self._training & (np.random.default_rng(0).random(len(self._training), np.float32) < share)
        for start, chunk in self._raw.chunks(name):
            if not chunk.dtype.is_nested():  # the value rule will refuse it, as it will all text
                text = chunk.filter(chosen[start : start + len(chunk)]).cast(pl.String).str.strip_chars()
                parts.append(text.cast(pl.Float64, strict=False).to_numpy())
        numbers = np.concatenate([[], *parts])
        edges = kinds.bucket_edges(numbers[np.isfinite(numbers)], self._buckets, self._min_count)
        return self.given(Field(name=name, transform="buckets", edges=edges))

    def given(self, field: Field) -> Column:
        return self._column(field, self._raw.keys(field), None)

    def _tally(self, keys: NDArray[np.uint64]) -> pl.DataFrame:
        """Each `key`, its `count` in the training rows and its first `row`, commonest first."""
        rows = pl.DataFrame({"key": keys, "count": self._training}).head(self._known).with_row_index("row")
        seen = rows.group_by("key").agg(pl.col("count").sum(), pl.col("row").min())
        return seen.sort("count", "row", descending=[True, False])

    def _column(self, field: Field, keys: NDArray[np.uint64], seen: pl.DataFrame | None) -> Column:
        missing, filler = keys == MISSING, ""
        if field.fill is not None:
            keys[missing], (filler,) = fingerprints(field, [field.fill]), features(field, [field.fill])
        seen = self._tally(keys) if seen is None else seen
        kept = seen.filter(pl.col("count") >= (1 if field.transform == "buckets" else self._min_count))
        kept = kept.filter((pl.col("key") != pl.lit(MISSING)) | (pl.col("count") >= self._min_count))
        listed = [feature or filler for feature in self._raw.features(field, kept["row"].to_numpy())]
        numbers = pl.int_range(1, len(kept) + 1, dtype=pl.Int32, eager=True)
        places = pl.Series(keys).replace_strict(kept["key"], numbers, default=0, return_dtype=pl.Int32)

        if field.transform == "buckets":
            summary = f"numeric, {len(field.edges) + 1} buckets"
        else:
            summary = f"{field.kind}, {len(kept):,} features"
            if rare := int((seen["count"] > 0).sum()) - len(kept):
                summary += f", and {rare:,} rare at NULL"
        return Column(field, listed, places.to_numpy(), missing, summary)
