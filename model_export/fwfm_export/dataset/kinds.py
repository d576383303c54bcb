"""What a column is, by its values and its name. `decide` has the rules in their order."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from fwfm.bundle.manifest import Field
from fwfm.errors import FwfmError
from fwfm.spelling import fold
from fwfm_export.data import lists, numbers
from fwfm_export.data.names import WEIGHT_NAME
from fwfm_export.dataset import times
from fwfm_export.dataset.buckets import OWN_BUCKETS, SMALLEST_BUCKET
from fwfm_export.dataset.leaks import gives_label_away
from fwfm_export.dataset.profile import NUMBER, Profile
from fwfm_export.options import BAR

FEW = 64  # up to so many distinct decimals may well be codes
FEW_TIMES = 12  # so many numbers may look like times by chance
STRAY_WORDS = 3  # more words among numbers make a column of codes

# As R, Spark and pandas write it, unlike the id 28e557.
EXPONENT = re.compile(r"-?\d(\.\d+[eE]\+?|[eE]\+)\d\d?")
WHOLE = re.compile(rf"[-+]?\d+|{EXPONENT.pattern}", re.ASCII)
RESPELT = re.compile(r"\+|-?0\d|.*[eE]")
SPREADSHEET_ROUNDED = re.compile(r"\d\.\d{3,5}E\+(1[1-9]|[2-9]\d)")
GROUPED = re.compile(r"\d{1,3}([\s'’]\d{3})*")
GROUPED_ID = re.compile(r"\d{1,3}([,.]\d{3})*")  # only a name tells these from quantities
UNIT = re.compile(r"^[-+−]?([A-Z]{0,2}[$¢-¥₠-₿])|([$¢-¥₠-₿%])$")
WITH_COMMA = re.compile(numbers.WITH_COMMA)
WITH_POINT = re.compile(numbers.WITH_POINT)
VERSION = re.compile(r"\d+(\.\d{1,3})*")
TENTHS = re.compile(r"[1-9]\d*(\.\d)?")
SIZE = re.compile(r"[1-9]\d{1,3},[1-9]\d{1,3}")
ID = re.compile(r"(?=.*\d)[\w.-]+")

# Words of a column's name.
TIME_WORDS = {"time", "timestamp", "date", "datetime", "epoch", "stamp", "created", "when", "logged"}
TIME_WORDS |= {"t", "ts", "dt", "ds", "at", "ms", "hour", "day", "month", "unix"}
TRAIT_WORDS = {"birth", "birthday", "birthdate", "dob", "signup", "registered", "registration", "joined"}
TRAIT_WORDS |= {"launch", "launched", "release", "released", "install", "published", "expiry", "cohort"}
VERSION_WORDS = {"version", "ver", "v", "os", "osv", "ios", "android", "sdk", "build", "browser", "firmware"}
AMOUNT_WORDS = {"price", "floor", "bid", "cost", "cpm", "cpc", "amount", "rating", "score", "rate", "ratio"}
ROW_WORDS = {"row", "index", "column", "unnamed", "request", "event", "impression", "uuid"}


def decide(column: Profile) -> Field | str:
    """The column as a field, or the reason to leave it out. A numeric field's edges are yet to be found."""
    if len(column.tally) == 1:
        return "it has the same value in every row"
    _refuse_weights(column)
    if _holds_times(column):
        return "it holds times, which never recur; --time-column can use them"
    if gives_label_away(column):
        return "it gives the label away; if it is known before the click, name it in --categorical"
    if column.field.is_list:
        return "it holds lists of real numbers" if _are_fractional(column.values) else as_category(column)
    if are_printed_arrays(column.values) or are_joined_by_bars(column.values):
        return column.field.model_copy(update={"is_list": True, "separator": BAR})
    quantity = None if _holds_codes(column) else _as_quantity(column)
    if quantity:
        return quantity
    if _hardly_repeats(column):
        hint = "; if they are quantities, name it in --numeric" if column.all_match(WHOLE) else ""
        return f"its values hardly ever repeat{hint}"
    _refuse_mangled_ids(column)
    return as_category(column)


def as_category(column: Profile) -> Field:
    """The column as one category a row, or as a list of them where the files give lists."""
    field = column.field
    if field.is_list and not any(BAR in member for member in column.every_value()):
        field = field.model_copy(update={"separator": BAR})
    if _holds_respelt_integers(column):
        field = field.model_copy(update={"transform": "integer"})
    return field


def as_numeric(field: Field, values: Sequence[str]) -> Field:
    """With the unit and the decimal mark of `values`, so that a request may spell numbers as they do."""
    spelt = [value for value in values if not NUMBER.fullmatch(value)]
    units = {found[1] or found[2] for found in map(UNIT.search, spelt) if found}
    unit = units.pop() if len(units) == 1 else None
    marked = [value for value in _bare(spelt, unit) if not NUMBER.fullmatch(value)]
    with_point = _count(WITH_POINT, marked)
    with_comma = _count(WITH_COMMA, marked)
    mark = None
    if with_point or with_comma:
        mark = "," if with_comma > with_point else "."
    return field.model_copy(update={"transform": "buckets", "unit": unit, "decimal_mark": mark})


def _bare(values: Sequence[str], unit: str | None) -> list[str]:
    return [value.replace("−", "-").replace(unit or "", "").strip() for value in values]


def _count(pattern: re.Pattern[str], values: Sequence[str]) -> int:
    return sum(1 for value in values if pattern.fullmatch(value))


def _refuse_weights(column: Profile) -> None:
    """Taken for a field, a row's weight makes every score wrong. It may be a field all the same."""
    if not WEIGHT_NAME.fullmatch(fold(column.name)) or column.field.is_list or not column.values:
        return
    digits = [re.sub(r"[,\s'’]", "", value) for value in column.values]
    if _count(NUMBER, digits) < len(digits):
        return
    amounts = np.array(digits, float)
    rows = column.sample["rows"]
    if (amounts < 0).any() or rows[amounts == 0].sum() > rows.sum() / 10:
        return
    name = column.name
    raise FwfmError(
        f"{column.log.table.name}: the column {name!r} may say how many impressions a row stands for. "
        f"If so, give --weight {name}, or --impressions {name} if the label counts the clicks among them; "
        "if not, name it in --numeric, --categorical or --ignore"
    )


def _holds_times(column: Profile) -> bool:
    """The time of the impression, that is. A day of birth or of launch recurs, and is a category."""
    if not column.values or (column.name_words & TRAIT_WORDS and not _hardly_repeats(column)):
        return False
    commonest = column.values[:100]
    if _count(times.DATE, commonest) >= 0.9 * len(commonest):
        return True
    known = ~np.isin(column.numbers, (0, -1))  # which stand for no time
    moments = column.numbers[known][np.argsort(column.sample.first_rows[known])]
    if not len(moments) or not np.isfinite(moments).all():
        return False
    name = fold(column.name)
    named_as_time = bool(column.name_words & TIME_WORDS) or name.endswith(("time", "stamp"))
    stamps = times.from_stamps(moments) is not None
    if not stamps and times.from_unix(moments) is None:
        first, last = times.SPREADSHEET_DAYS
        return named_as_time and not name.endswith("id") and first < moments.min() <= moments.max() < last

    # Ids can look like stamps or Unix time, so the name, the number of them or their order must agree.
    if name.endswith("id"):
        return stamps and named_as_time
    if named_as_time:
        return True
    rising = len(moments) > 2 and (np.diff(moments) > 0).mean() > 0.9
    if stamps:
        return bool(moments.min() >= 1e7 and (rising or len(moments) > FEW_TIMES))
    return bool(len(moments) > FEW_TIMES and (rising or (moments % 1).any()))


def are_printed_arrays(values: list[str]) -> bool:
    """Their lengths must differ: [18, 25] is more likely a range than a list, and [300, 250] a size."""
    if not all(value[0] in "[{" for value in values):
        return False
    cells = pl.Series(values, dtype=pl.String)
    if not lists.are_printed_arrays(cells):
        return False
    arrays = lists.parse_printed_arrays(cells).to_list()
    members = [member for array in arrays for member in array]
    quoted = any(quote in values[0] for quote in "\"'")
    return (quoted or len(set(map(len, arrays))) > 1) and not _are_fractional(members)


def are_joined_by_bars(values: list[str]) -> bool:
    """A list's members turn up alone, or in other places of other cells. A title's parts stay put."""
    cells = [[part.strip() for part in value.split(BAR)] for value in values if BAR in value]
    if not cells:
        return False
    from_start = defaultdict(set)
    from_end = defaultdict(set)
    for cell in cells:
        for place, part in enumerate(cell):
            from_start[part].add(place)
            from_end[part].add(len(cell) - place)
    mobile = {part for part in from_start if len(from_start[part]) > 1 and len(from_end[part]) > 1}
    mobile.update(values)
    parts = [part for cell in cells for part in cell if part]
    if sum(part in mobile for part in parts) > len(parts) / 2:
        return True
    # In a short log, the members of a history of ids have had no time to recur.
    return len(set(map(len, cells))) > 2 and all(map(ID.fullmatch, parts))


def _holds_codes(column: Profile) -> bool:
    """Versions such as 14.2 and sizes such as 300,250 only look like numbers: 14.2.1 may come next."""
    values = column.values
    if "id" in column.name_words and column.all_match(GROUPED_ID):
        return True
    if column.name_words & AMOUNT_WORDS:
        return False
    if column.name_words & VERSION_WORDS or fold(column.name).endswith("version"):
        return _count(VERSION, values) > len(values) / 2
    if column.all_match(VERSION) and _minors_count_past_nine(values):
        return True
    if len(values) > FEW:
        return False
    if column.all_match(SIZE) or (column.all_match(VERSION) and len(set(column.numbers)) < len(values)):
        return True  # the second: 1.1 beside 1.10
    # Each of so few values would have a bucket of its own, so as categories they lose nothing.
    return len(values) <= OWN_BUCKETS and column.all_match(TENTHS) and bool((column.numbers % 0.5).any())


def _minors_count_past_nine(values: list[str]) -> bool:
    """16.9, 16.10, 16.11. A writer of numbers pads both or neither, and cents would include 05 or 99."""
    minors = {minor for value in values for minor in value.split(".")[1:2]} - {"0"}
    if "10" not in minors or any(minor.startswith("0") for minor in minors):
        return False
    return min(map(int, minors)) < 10 and max(map(int, minors)) < 50


def _as_quantity(column: Profile) -> Field | None:
    """Numbers with fractions or a unit. Whole numbers alone are taken for ids."""
    lettered = sum(1 for value in column.values[:100] if re.search("[a-df-z]", value))
    if lettered > STRAY_WORDS or not any(re.search(r"[^-\d]|\d-", value) for value in column.values):
        return None  # the usual columns, of words or of whole numbers
    field = as_numeric(column.field, column.values)
    styles = [NUMBER, WITH_COMMA, WITH_POINT] if field.decimal_mark else [NUMBER]
    found = []
    strays = []
    for value, bare in zip(column.values, _bare(column.values, field.unit), strict=True):
        if bare and any(style.fullmatch(bare) for style in styles):
            found.append(bare)
        else:
            strays.append(value)

    if field.decimal_mark and not field.unit:
        # A few values such as 1,2 may be pairs, unless the file or the name leads one to expect numbers.
        expected = column.log.table.continental or column.name_words & AMOUNT_WORDS
        if not (expected or len(found) > OWN_BUCKETS) or not any(re.search("[,.]", each) for each in found):
            return None
    elif not field.unit and not _are_fractional(found):
        return None
    if len(strays) > STRAY_WORDS or (strays and len(found) <= OWN_BUCKETS):
        return None
    if strays:
        cure = "if that means missing, give it as --null-token; else use --categorical"
        column.refuse(strays[0], f"is among real numbers; {cure}")
    return field.model_copy(update={"null_tokens": (*field.null_tokens, *column.missing_words)})


def _are_fractional(values: list[str]) -> bool:
    """Neither 17.0 nor 1.2E7 is a fraction."""
    fractions = sum(1 for value in values if NUMBER.fullmatch(value) and float(value) % 1 > 0)
    return fractions > len(values) / 10


def _hardly_repeats(column: Profile) -> bool:
    # A row of counts repeats its ad many times. It does not repeat its row number.
    names_rows = fold(column.name) == "id" or column.name_words & ROW_WORDS
    counts = column.tally["rows" if names_rows else "logged"]
    return bool(counts[counts > 1].sum() < counts.sum() / 100 and counts.max() < SMALLEST_BUCKET)


def _refuse_mangled_ids(column: Profile) -> None:
    if column.all_match(GROUPED) or ("id" in column.name_words and column.all_match(GROUPED_ID)):
        for value in column.values:
            if not value.isdigit():
                cure = "save ids without them; if they belong there, use --categorical"
                column.refuse(value, f"has marks between its thousands, unlike a request's integer; {cure}")
    if not column.all_match(WHOLE):
        return
    for value in filter(EXPONENT.fullmatch, column.values):
        if abs(float(value)) >= 2**53 or SPREADSHEET_ROUNDED.fullmatch(value):
            cure = "export the ids as integers or as text; if these are quantities, use --numeric"
            column.refuse(value, f"was saved as a float, and has lost digits; {cure}")


def _holds_respelt_integers(column: Profile) -> bool:
    """07 and 1e+05 must match a request's 7 and 100000. 007 beside 7 is a code of its own."""
    if not column.all_match(WHOLE) or (column.numbers % 1).any():
        return False
    codes = {value.lstrip("0") for value in column.values if value.startswith("00")}
    return codes.isdisjoint(column.values) and any(map(RESPELT.match, column.every_value()))
