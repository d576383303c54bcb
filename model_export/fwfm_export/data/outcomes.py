"""Finds and reads the columns that say what became of each row: its clicks, impressions and weight."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field, Manifest
from fwfm.errors import FwfmError
from fwfm.outcomes import Amounts, Outcomes
from fwfm.spelling import fold
from fwfm_export.data.batch import Batch
from fwfm_export.data.labels import find_label, read_labels
from fwfm_export.data.table import Table

LARGEST_AMOUNT = 1e15  # counts stay exact, and sums of weights finite
GROUPED_COUNT = r"^[1-9]\d{0,2}([,.\s'’]\d{3})+$"


@dataclass(frozen=True)
class OutcomeColumns:
    """The names of a table's label, and of any weight and count of impressions."""

    label: str
    weight: str | None = None
    impressions: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{role} column {name!r}" for role, name in self.roles.items())

    @property
    def roles(self) -> dict[str, str]:
        """The columns that there are, each under the option that names it."""
        return {role: name for role, name in asdict(self).items() if name is not None}

    @property
    def names(self) -> list[str]:
        return list(self.roles.values())

    @property
    def amounts(self) -> list[Field]:
        """Those that a table must read as numbers, by their decimal mark. Counts have no use for one."""
        return [] if self.weight is None else [Field(name=self.weight, transform="number")]


def remembered(manifest: Manifest | None) -> OutcomeColumns | None:
    if manifest is None or manifest.label is None:
        return None
    return OutcomeColumns(manifest.label, manifest.weight_column, manifest.impressions_column)


def find_outcome_columns(
    table: Table, usual: OutcomeColumns | None = None, *, skip: Collection[str] = ()
) -> OutcomeColumns:
    """Those that the table's options name; else the `usual` ones, where it has them. `skip` are fields."""
    options = table.options

    def find(role: str, usual_name: str | None = None) -> str | None:
        given = getattr(options, role)
        if given is not None:
            return table.resolve(given)
        usual_name = usual_name or getattr(usual, role, None)
        if usual_name is not None and usual_name in table and usual_name not in skip:
            return table.resolve(usual_name)
        return None

    weight = find("weight")
    impressions = find("impressions")
    label = find("label")
    label = label or find_label(table, skip=[*skip, weight or "", impressions or ""])
    taken = {fold(name) for name in (*skip, weight or "")}
    if impressions is None and fold(label) == "clicks" and "impressions" not in taken:
        impressions = find("impressions", "impressions")
    columns = OutcomeColumns(label, weight, impressions)
    if len(set(columns.names)) < len(columns.names):
        raise FwfmError("--label, --weight and --impressions must each name a column of its own")
    return columns


class OutcomeReader:
    """Gathers a table's outcomes batch by batch. They are made at the end, from whole columns."""

    def __init__(self, columns: OutcomeColumns, sampled_at: float = 1.0) -> None:
        self.columns = columns
        self.rows = 0
        self._sampled_at = sampled_at
        self._clicks: list[Amounts] = []
        self._impressions: list[Amounts] = []
        self._weights: list[Amounts] = []

    def add(self, batch: Batch) -> None:
        """It has the columns' `names`, and their `amounts` were among its fields."""
        columns = self.columns
        self.rows += len(batch.frame)
        if columns.weight:
            self._weights.append(_amounts(batch, columns.weight, "a weight", whole=False))
        if not columns.impressions:
            self._clicks.append(read_labels(batch, columns.label))
            return
        clicks = _amounts(batch, columns.label, "a count of clicks", whole=True)
        impressions = _amounts(batch, columns.impressions, "a count of impressions", whole=True)
        if (clicks > impressions).any():
            row = int(np.argmax(clicks > impressions))
            raise FwfmError(
                f"{batch.where(row)}: {clicks[row]:.0f} clicks among {impressions[row]:.0f} impressions; "
                "count at most one click for an impression"
            )
        self._clicks.append(clicks)
        self._impressions.append(impressions)

    def outcomes(self, table: Table) -> Outcomes:
        if not self.rows:
            raise FwfmError(f"{table.name} has no rows")
        clicks = np.concatenate(self._clicks)
        outcomes = Outcomes.of(clicks, _joined(self._impressions), _joined(self._weights), self._sampled_at)
        if not outcomes.weights.any():
            raise FwfmError(f"every row of {table.name} stands for 0 impressions")
        return outcomes


def _joined(parts: Sequence[Amounts]) -> Amounts | None:
    return np.concatenate(parts) if parts else None


def numbers_of(column: pl.Series) -> NDArray[np.float64]:
    """NaN for whatever is no number."""
    if column.dtype.is_nested():
        return np.full(len(column), np.nan)
    if not column.dtype.is_numeric() and column.dtype != pl.Boolean:
        column = column.cast(pl.String).str.strip_chars()
    return column.cast(pl.Float64, strict=False).to_numpy()


def _counts_of(column: pl.Series) -> NDArray[np.float64]:
    """A count is whole, so 1,500 and 1.500 are fifteen hundred, unless every count has those decimals."""
    if column.dtype != pl.String or not column.cast(pl.Int64, strict=False).has_nulls():
        return numbers_of(column)
    text = column.alias("").str.strip_chars()
    grouped = text.str.contains(GROUPED_COUNT) & (not text.str.contains(r"^\d+[.,]000$").all())
    digits = pl.when(grouped).then(text.str.replace_all(r"\D", "")).otherwise(text.str.replace(",", "."))
    return numbers_of(pl.select(digits).to_series())


def _amounts(batch: Batch, name: str, what: str, *, whole: bool) -> NDArray[np.float64]:
    column = batch.frame.get_column(name)
    numbers = _counts_of(column) if whole else numbers_of(column)
    good = (numbers >= 0) & (numbers <= LARGEST_AMOUNT)
    if whole:
        good &= numbers == np.floor(numbers)
    if not good.all():
        row = int(np.argmin(good))
        found = "empty" if column[row] is None else repr(str(column[row])[:40])
        kind = "a whole number" if whole else "a number"
        raise FwfmError(f"{batch.where(row)}: {name!r} is {found}; {what} is {kind} from 0 to 1e15")
    return numbers
