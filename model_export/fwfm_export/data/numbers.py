"""Numbers as spreadsheets write them: 12,5 and 1.234,5 and 1,234.5."""

import polars as pl

from fwfm.errors import BadValue

_SPACES = " \u00a0\u202f'’"  # between thousands


def _number(decimal: str, thousands: str) -> str:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+)"
    return rf"^[-+]?{whole}([{decimal}]\d+)?([eE][-+]?\d+)?$"


WITH_COMMA, WITH_POINT = _number(",", "."), _number(".", ",")


class NumberStyle:
    """Respells one column of one file. 1,234 is read by the mark that the column's other numbers use."""

    def __init__(self) -> None:
        self.marks: set[str] = set()

    def mend(self, column: pl.Series) -> pl.Series:
        if column.dtype != pl.String:
            return column
        if (
            "," not in self.marks
            and column.cast(pl.Float64, strict=False).null_count() == column.null_count()
        ):
            if not self.marks and column.str.contains(r"\.(\d{1,2}|\d{4,})$").any():
                self.marks.add(".")
            return column
        text = column.str.strip_chars()
        comma, point = text.str.contains(WITH_COMMA), text.str.contains(WITH_POINT)
        self.marks |= {mark for mark, sure in ((",", comma & ~point), (".", point & ~comma)) if sure.any()}
        if self.marks == {","}:
            point &= ~comma
        elif self.marks != {"."}:
            self._refuse_doubt(text, comma & point & text.str.contains("[,.]" if self.marks else ","))
        as_point = text.str.replace_all(f"[,{_SPACES}]", "")
        as_comma = text.str.replace_all(f"[.{_SPACES}]", "").str.replace(",", ".", literal=True)
        mended = pl.when(point).then(as_point).when(comma).then(as_comma).otherwise(column)
        return pl.select(mended.alias(column.name)).to_series()

    @staticmethod
    def _refuse_doubt(text: pl.Series, doubtful: pl.Series) -> None:
        if doubtful.any():
            row = doubtful.arg_true()[0]
            whole, fraction = text[row].replace(",", ".").split(".")
            reason = f"{text[row]!r} may be {whole}{fraction} or {whole}.{fraction}"
            raise BadValue(
                text.name, row, f"{reason}; write numbers with a decimal point and no thousands mark"
            )
