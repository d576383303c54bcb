"""Numbers as spreadsheets write them: 12,5 and 1.234,5 and 1,234.5."""

import polars as pl

from fwfm.bundle.manifest import Field
from fwfm.errors import BadValue

_SPACES = " \u00a0\u202f'’"  # between thousands


def _number(decimal: str, thousands: str) -> str:
    whole = rf"([0-9]*|[1-9][0-9]{{0,2}}([{thousands}{_SPACES}][0-9]{{3}})+)"
    return rf"^[-+]?{whole}([{decimal}][0-9]+)?([eE][-+]?[0-9]+)?$"


WITH_COMMA = _number(",", ".")
WITH_POINT = _number(".", ",")


def without_unit(column: pl.Series, unit: str) -> pl.Series:
    return column.str.replace(rf"\s*{pl.escape_regex(unit)}\s*", "")


class NumberStyle:
    """Respells one column of one file. 1,234 is read by the mark that the column's other numbers use."""

    def __init__(self, field: Field, doubt_points: bool) -> None:
        self.name = field.name
        self.unit = field.unit
        self.doubt_points = doubt_points  # whether 1.234 beside whole numbers is as likely a thousand
        self.marks: set[str] = set()  # the decimal marks that numbers so far have proved
        self.assumed: str | None = None  # a number like 1.234, read by its point before any proof

    def mend(self, column: pl.Series) -> pl.Series:
        if column.dtype != pl.String:
            return column
        if self.unit:
            column = without_unit(column, self.unit)
        plain = column.cast(pl.Float64, strict=False).null_count() == column.null_count()
        if (
            plain
            and "," not in self.marks
            and (self.marks or not column.str.contains(".", literal=True).any())
        ):
            return column
        text = column.str.strip_chars().str.replace("−", "-", literal=True)
        comma = text.str.contains(WITH_COMMA)
        point = text.str.contains(WITH_POINT)
        self.marks |= {mark for mark, sure in ((",", comma & ~point), (".", point & ~comma)) if sure.any()}
        either = comma & point & text.str.contains("[,.]")
        if self.marks == {","}:
            if self.assumed:
                self._refuse(comma & ~point, f"this has a decimal comma, but {self.assumed!r} came before")
            point &= ~comma
        elif self.marks != {"."} and either.any():
            suspect = self.marks or (self.doubt_points and not text.str.contains("[,.]").all())
            doubtful = either if suspect else either & text.str.contains(",")
            if doubtful.any():
                value = text.filter(doubtful)[0]
                whole, fraction = value.replace(",", ".").split(".")
                self._refuse(doubtful, f"{value!r} may be {whole}{fraction} or {whole}.{fraction}")
            self.assumed = text.filter(either)[0]
        as_point = text.str.replace_all(f"[,{_SPACES}]", "")
        as_comma = text.str.replace_all(f"[.{_SPACES}]", "").str.replace(",", ".", literal=True)
        return pl.select(
            pl.when(point).then(as_point).when(comma).then(as_comma).otherwise(column)
        ).to_series()

    def _refuse(self, rows: pl.Series, reason: str) -> None:
        cure = (
            "write numbers with a decimal point and no thousands mark; if these are codes, use --categorical"
        )
        raise BadValue(self.name, rows.arg_true()[0], f"{reason}; {cure}")
