"""Reads DATA as a catalogue of ads, checks it, and publishes it in a model folder."""

import logging
import os
import tempfile
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field, Manifest
from fwfm.catalogue.catalogue import match_fields
from fwfm.catalogue.stored import MAX_ADS, MAX_COLUMNS
from fwfm.catalogue.writing import RawColumn, write_catalogue
from fwfm.encoding import values
from fwfm.encoding.numbers import EXACT_BELOW
from fwfm.errors import BadValue, FwfmError
from fwfm.folder.catalogue import catalogue_status, replacing_catalogue, versions_in_use
from fwfm_export.data import Batch, DataOptions, Table, lists, open_table
from fwfm_export.data.batch import explained
from fwfm_export.dataset.kinds import are_joined_by_bars, are_printed_arrays, as_numeric
from fwfm_export.options import BAR
from fwfm_export.scoring import with_remembered_token

log = logging.getLogger(__name__)

SAMPLED_CELLS = 2000  # distinct ones, which tell whether a column holds lists
FRAME = "the data frame"


def publish_catalogue(
    folder: str | os.PathLike[str], data: Any, *, key: str, bid: str | None = None, **options: Any
) -> dict[str, Any]:
    """Replace the folder's catalogue, and give its part of `fwfm.status`.

    `data` is files, or a pandas or Polars frame. `options` are those of `DataOptions`.
    """
    folder = Path(folder)
    manifests = list(versions_in_use(folder).values())
    chosen = DataOptions.checked(options)
    if manifests:
        chosen = with_remembered_token(chosen, manifests[0])
    with _opened(data, chosen) as table:
        key = table.resolve(key)
        bid = None if bid is None else table.resolve(bid)
        names = _usable_columns(table, [key] if bid is None else [key, bid])
        readers = _fields_by_column(names, manifests)
        rows = _Rows(table, [_field_to_read(table, name, readers[name], bid) for name in names])
    if manifests and not any(readers.values()):
        log.warning("no column of %s is a field of the model, so all ads will score alike", table.name)

    columns = {}
    bids = None
    for name in names:
        column = _Column(rows, name)
        for field in readers[name]:
            column.require_fit(field)
        if name == key:
            columns[name] = column.as_keys()
        else:
            columns[name] = column.as_filter(readers[name], is_bid=name == bid)
        if name == bid:
            bids = column.as_bids()
    with replacing_catalogue(folder) as staged:
        write_catalogue(staged, list(columns.values()), key, bid, bids)
    return catalogue_status(folder)


@contextmanager
def _opened(data: Any, options: DataOptions) -> Iterator[Table]:
    if not (hasattr(data, "shape") and hasattr(data, "columns")):
        yield open_table(data, options)
        return
    if not isinstance(data, pl.DataFrame):
        data = pl.DataFrame({str(name): _from_pandas(column) for name, column in data.items()})
    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary, "ads.parquet")
        data.write_parquet(path, compression="uncompressed")
        (source,) = open_table(path, options).sources
        source.file = replace(source.file, name=FRAME)
        yield Table([source], options)


def _from_pandas(column: Any) -> pl.Series:
    """`pl.from_pandas` would need pyarrow."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM":
        return pl.Series(column.to_numpy())
    cells = column.astype(object).where(column.notna(), None)
    return pl.Series(
        [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells], strict=False
    )


def _usable_columns(table: Table, needed: Sequence[str]) -> list[str]:
    nested = [name for name in table.columns if name in table.compound and name not in needed]
    if nested:
        log.info("left out, as no filter can match nested values: %s", ", ".join(nested))
    names = [name for name in table.columns if name not in nested]
    if len(names) > MAX_COLUMNS:
        raise FwfmError(f"{table.name} has {len(names):,} columns; a catalogue may have {MAX_COLUMNS:,}")
    return names


def _fields_by_column(names: Sequence[str], manifests: Sequence[Manifest]) -> dict[str, list[Field]]:
    """The fields that will read each column, the live version's first."""
    readers: dict[str, list[Field]] = {name: [] for name in names}
    for manifest in manifests:
        matched = match_fields(manifest.names, names)
        for field in manifest.fields:
            if field.name in matched:
                readers[matched[field.name]].append(field.model_copy(update={"name": matched[field.name]}))
    return readers


def _field_to_read(table: Table, name: str, readers: Sequence[Field], bid: str | None) -> Field:
    """It tells the reader to undo what belongs to the file, such as decimal commas."""
    is_listed = name in map(table.resolve, table.options.lists)
    if is_listed and not all(field.is_list for field in readers):
        raise FwfmError(f"the model's field {name!r} is no list; train with --list, or leave it out here")
    if is_listed:
        return Field(name=name, is_list=True)
    return readers[0] if readers else Field(name=name, transform="number" if name == bid else "text")


class _Rows:
    """All of DATA, in memory."""

    def __init__(self, table: Table, fields: Sequence[Field]) -> None:
        self.batches: list[Batch] = []
        self._starts = [0]
        for batch in table.batches(fields=fields):
            self.batches.append(batch)
            self._starts.append(self._starts[-1] + len(batch.frame))
            if self._starts[-1] > MAX_ADS:
                raise FwfmError(f"{table.name} has more ads than the {MAX_ADS:,} that a catalogue may have")
        if not self.batches:
            raise FwfmError(f"{table.name} has no ads, so the catalogue was left as it is")

    def where(self, row: int) -> str:
        place = bisect_right(self._starts, row) - 1
        return self.batches[place].where(row - self._starts[place])


class _Column:
    """One column's distinct cells. Files may give it different types, so they come in runs of one type."""

    def __init__(self, rows: _Rows, name: str) -> None:
        self._rows = rows
        self._name = name
        self._runs: list[pl.Series] = []
        first_holders = []
        start = 0
        pieces = (batch.frame.get_column(name).alias("cell") for batch in rows.batches)
        for _, same_type in groupby(pieces, lambda piece: piece.dtype):
            run = pl.concat(same_type)
            firsts = run.to_frame().with_row_index().select(pl.col("index").first().over("cell")).to_series()
            self._runs.append(run.filter(firsts == pl.int_range(len(run), eager=True)))
            first_holders.append(start + firsts.to_numpy().astype(np.int64))
            start += len(run)
        firsts_of_rows = np.concatenate(first_holders)
        is_first = firsts_of_rows == np.arange(start)
        self._holders = np.flatnonzero(is_first)  # the first row with each distinct cell
        self._codes = (is_first.cumsum() - 1)[firsts_of_rows].astype(np.int32)
        self._cells = [cell for run in self._runs for cell in _plain_cells(run)]

    def _refusal(self, row: int, reason: str) -> FwfmError:
        return FwfmError(f"{self._rows.where(row)}, column {self._name!r}: {reason}")

    def require_fit(self, field: Field) -> None:
        for first, run in zip(accumulate(map(len, self._runs), initial=0), self._runs, strict=False):
            try:
                values.are_missing(field, run)
            except BadValue as error:
                cell, reason = explained(error, run)
                raise self._refusal(self._holders[first + cell], reason) from None

    def as_keys(self) -> RawColumn:
        rule = Field(name=self._name)
        self.require_fit(rule)
        keys = values.fingerprints(rule, self._cells)[self._codes]
        missing = keys == values.MISSING
        if missing.any():
            raise self._refusal(int(missing.argmax()), "the key is missing; give every ad one")
        repeats = ~pl.Series(keys).is_first_distinct()
        if repeats.any():
            row = repeats.arg_true()[0]
            earlier = self._rows.where(int((keys == keys[row]).argmax()))
            shown = str(self._cells[self._codes[row]])[:40]
            raise self._refusal(row, f"{shown!r} is also the key at {earlier}; give every ad its own")
        return RawColumn(rule, self._cells, self._codes)

    def as_filter(self, readers: Sequence[Field], *, is_bid: bool) -> RawColumn:
        """Filters read a column as the live version does, except that numbers are not put in buckets."""
        cells = self._cells
        rule = Field(name=self._name)
        if readers:
            transform = "number" if readers[0].kind == "numeric" else readers[0].transform
            rule = readers[0].model_copy(update={"transform": transform, "edges": (), "fill": None})
        elif is_bid:
            rule = self._bid_rule()
        elif any(run.dtype == pl.List for run in self._runs):
            rule = Field(name=self._name, is_list=True)
        elif self._are_printed_arrays():
            rule = Field(name=self._name, is_list=True)
            cells = [cell for run in self._runs for cell in lists.parse_printed_arrays(run).to_list()]
        elif self._are_joined_by_bars():
            log.info("filters will read %r as lists joined by %s", self._name, BAR)
            rule = Field(name=self._name, is_list=True, separator=BAR)
        with self._locating():
            values.are_missing(rule, cells)
        return RawColumn(rule, cells, self._codes)

    def _are_printed_arrays(self) -> bool:
        if not all(map(lists.are_printed_arrays, self._runs)):
            return False
        return are_printed_arrays([cell.strip() for cell in self._cells[:SAMPLED_CELLS] if cell])

    def _are_joined_by_bars(self) -> bool:
        """A catalogue may be too short for training's test, so one member that stands alone is enough."""
        texts = [cell for cell in self._cells if isinstance(cell, str) and cell]
        joined = [text for text in texts if BAR in text][:SAMPLED_CELLS]
        if not joined:
            return False
        members = {member.strip() for text in joined for member in text.split(BAR)}
        return not members.isdisjoint(texts) or are_joined_by_bars(joined)

    def _bid_rule(self) -> Field:
        """With the unit and the decimal mark of bids such as "1,20 €"."""
        spelt = [cell.strip() for cell in self._cells[:SAMPLED_CELLS] if isinstance(cell, str)]
        return as_numeric(Field(name=self._name), spelt).model_copy(update={"transform": "number"})

    def as_bids(self) -> NDArray[np.float64]:
        with self._locating():
            bids = np.array([float(text or "nan") for text in values.features(self._bid_rule(), self._cells)])
        if not (bids >= 0).all():
            row = self._holders[np.argmin(bids >= 0)]
            raise self._refusal(row, "every ad needs a bid, which is a finite number of at least 0")
        ads_bids: NDArray[np.float64] = bids[self._codes]
        return ads_bids

    @contextmanager
    def _locating(self) -> Iterator[None]:
        try:
            yield
        except BadValue as error:
            cell = error.row or 0
            reason = error.reason
            if error.kind == "float_parsing":
                reason = f"{str(self._cells[cell])[:40]!r} is no number"
            raise self._refusal(self._holders[cell], reason) from None


def _plain_cells(run: pl.Series) -> list[Any]:
    """As values that MessagePack holds, and that the value rule reads as it reads `run`."""
    is_list = isinstance(run.dtype, pl.List)
    dtype = run.dtype.inner if isinstance(run.dtype, pl.List) else run.dtype

    def cast(series: pl.Series, to: type[pl.DataType]) -> pl.Series:
        return series.cast(pl.List(to) if is_list else to)

    if dtype.is_nested():
        return run.to_list()  # the value rule will refuse them by their line
    if dtype.is_float():
        if dtype != pl.Float64:
            run = cast(cast(run, pl.String), pl.Float64)  # plain widening would invent digits
        return [_spelt_if_large(cell) for cell in run.to_list()]
    if dtype == pl.Duration:
        return run.to_physical().to_list()
    if dtype in (pl.Int128, pl.UInt128) or not (dtype.is_integer() or dtype == pl.Boolean):
        run = cast(run, pl.String)
    return run.to_list()


def _spelt_if_large(cell: Any) -> Any:
    """The value rule refuses such a float, which must not keep a column such as a budget out."""
    if isinstance(cell, list):
        return [_spelt_if_large(member) for member in cell]
    return repr(cell) if cell is not None and abs(cell) >= EXACT_BELOW else cell
