"""What a column is, by its values and its name. `decide` has the rules in their order."""

import numpy as np
import polars as pl

from fwfm.bundle.manifest import Field
from fwfm.errors import FwfmError
from fwfm_export.data import lists
from fwfm_export.data.names import WEIGHT_NAME, fold
from fwfm_export.data.numbers import WITH_COMMA, WITH_POINT, without_unit
from fwfm_export.data.options import BAR
from fwfm_export.dataset import times
from fwfm_export.dataset.buckets import OWN_BUCKETS, SMALLEST_BUCKET
from fwfm_export.dataset.leaks import gives_label_away
from fwfm_export.dataset.profile import Profile

FEW = 64  # up to so many distinct decimals may well be codes
FEW_TIMES = 12  # so many numbers may look like times by chance
STRAY_WORDS = 3  # more words among numbers make a column of codes

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
EXPONENT = r"^-?\d(\.\d+[eE]\+?|[eE]\+)\d\d?$"  # as R, Spark and pandas write it; 28e55712 is a hex id
WHOLE = rf"^[-+]?\d+$|{EXPONENT}"
RESPELT = r"^\s*(\+|-?0\d)|[eE]"
SPREADSHEET_ROUNDED = r"^\d\.\d{3,5}E\+(1[1-9]|[2-9]\d)$"
UNIT = r"^[-+−]?([A-Z]{0,2}\p{Sc})|(\p{Sc}|%)$"
VERSION = r"^\d+(\.\d+)*$"
SIZE = r"^[1-9]\d{1,3},[1-9]\d{1,3}$"

TIME_WORDS = {"time", "timestamp", "date", "datetime", "epoch", "stamp", "created", "when", "logged"}
TIME_WORDS |= {"t", "ts", "dt", "ds", "at", "ms", "hour", "day", "month", "unix"}
TRAIT_WORDS = {
    "birth",
    "birthday",
    "birthdate",
    "dob",
    "signup",
    "registered",
    "registration",
    "joined",
    "join",
}
TRAIT_WORDS |= {"launch", "launched", "release", "released", "install", "start", "end", "expiry", "cohort"}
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
    if _holds_arrays(column) and _are_fractional(column.values.str.split(BAR).explode(empty_as_null=False)):
        return "it holds lists of real numbers"
    if _holds_arrays(column) or _are_printed_arrays(column.values) or _are_joined_by_bars(column.values):
        return as_list(column)
    quantity = None if _holds_codes(column) else _as_quantity(column)
    if quantity:
        return quantity
    if _hardly_repeats(column):
        hint = "; if they are quantities, name it in --numeric" if column.all_match(WHOLE) else ""
        return f"its values hardly ever repeat{hint}"
    _refuse_rounded_ids(column)
    return as_category(column)


def as_category(column: Profile) -> Field:
    """Whole numbers that the log has respelt, as 07 or 1e+05, must match a request's integers."""
    if _holds_arrays(column):
        return as_list(column)
    if not column.all_match(WHOLE) or (column.numbers % 1).any():
        return column.field
    plain = column.values.filter(~column.values.str.contains("[eE]"))
    told_apart_by_zeros = plain.str.strip_chars_start("+0").n_unique() < len(plain)
    if told_apart_by_zeros and plain.str.starts_with("00").any():
        return column.field
    if any(chunk.dtype == pl.String and chunk.str.contains(RESPELT).any() for chunk in column.chunks()):
        return column.field.model_copy(update={"transform": "integer"})
    return column.field


def as_list(column: Profile) -> Field:
    arrays = (chunk for chunk in column.chunks() if chunk.dtype == pl.List(pl.String))
    bar_in_member = any(
        chunk.explode(empty_as_null=False).str.contains(BAR, literal=True).any() for chunk in arrays
    )
    return column.field.model_copy(update={"is_list": True, "separator": None if bar_in_member else BAR})


def as_numeric(field: Field, values: pl.Series) -> Field:
    """With the unit and the decimal mark of `values`, so that a request may spell numbers as they do."""
    units = values.str.extract(UNIT, 1).fill_null(values.str.extract(UNIT, 2)).drop_nulls().unique()
    unit = units[0] if len(units) == 1 else None
    bare = _bare(values, unit)
    marked = bare.filter(~bare.str.contains(NUMBER))
    with_point = marked.str.contains(WITH_POINT).sum()
    with_comma = marked.str.contains(WITH_COMMA).sum()
    mark = None
    if with_point or with_comma:
        mark = "," if with_comma > with_point else "."
    return field.model_copy(update={"transform": "buckets", "unit": unit, "decimal_mark": mark})


def _bare(values: pl.Series, unit: str | None) -> pl.Series:
    values = values.str.replace("−", "-", literal=True)
    return values if unit is None else without_unit(values, unit)


def _refuse_weights(column: Profile) -> None:
    """Taken for a field, a row's weight makes every score wrong. It may be a field all the same."""
    if not WEIGHT_NAME.fullmatch(fold(column.name)) or not len(column.values):
        return
    numbers = column.values.str.replace_all(",", "").cast(pl.Float64, strict=False)
    positive = column.sample["rows"].filter(numbers > 0).sum()
    if numbers.has_nulls() or (numbers < 0).any() or positive < 0.9 * float(column.sample["rows"].sum()):
        return
    name = column.name
    raise FwfmError(
        f"{column.log.table.name}: the column {name!r} may say how many impressions a row stands for. "
        f"If so, give --weight {name}, or --impressions {name} if the label counts the clicks among them; "
        "if not, name it in --numeric, --categorical or --ignore"
    )


def _holds_times(column: Profile) -> bool:
    """The time of the impression, that is. A day of birth or of launch recurs, and is a category."""
    named = column.name_words
    if len(column.values) < 1 or (TRAIT_WORDS.intersection(named) and not _hardly_repeats(column)):
        return False
    if column.values.str.contains(times.DATE).mean() >= 0.9:  # type: ignore[operator]
        return True
    known = ~np.isin(column.numbers, (0, -1))  # which stand for no time
    numbers = column.numbers[known]
    if not len(numbers) or not np.isfinite(numbers).all():
        return False
    # Ids can look like stamps or Unix time, so the name or the order of the rows must agree.
    stamps = times.from_stamps(numbers) is not None
    if not stamps and times.from_unix(numbers) is None:
        return False
    if named[-1:] == ["id"] or fold(column.name).endswith("id"):
        return stamps and not TIME_WORDS.isdisjoint(named)
    if TIME_WORDS.intersection(named) or fold(column.name).endswith(("time", "stamp")):
        return True
    rising = (
        (np.diff(numbers[np.argsort(column.sample["row"].to_numpy()[known])]) > 0).mean() > 0.9
        if len(numbers) > 2
        else False
    )
    if stamps:
        return numbers.min() >= 1e7 and (rising or len(numbers) > FEW_TIMES)
    return len(numbers) > FEW_TIMES and (rising or bool((numbers % 1).any()))


def _holds_arrays(column: Profile) -> bool:
    return any(chunk.dtype == pl.List for chunk in column.chunks())


def _are_printed_arrays(values: pl.Series) -> bool:
    """[18, 25] alone is more likely a range than a list, and [300, 250] a size."""
    if not lists.are_printed_arrays(values):
        return False
    parsed = lists.parse_printed_arrays(values)
    return parsed.list.len().n_unique() > 1 and not _are_fractional(parsed.explode(empty_as_null=False))


def _are_joined_by_bars(values: pl.Series) -> bool:
    """A list's members turn up in other places of other cells. A title's parts stay where they are."""
    if values.str.contains(BAR, literal=True).sum() < 1:
        return False
    cells = values.str.split(BAR).to_frame("member").with_columns(length=pl.col("member").list.len())
    parts = cells.with_columns(place=pl.int_ranges("length")).explode("member", "place", empty_as_null=False)
    parts = parts.with_columns(
        pl.col("member").str.strip_chars(), from_end=pl.col("length") - pl.col("place")
    )
    places = pl.col("place", "from_end").n_unique().over("member") > 1
    alone = (pl.col("length") == 1).any().over("member")
    joined = parts.with_columns(moves=pl.all_horizontal(places) | alone).filter(pl.col("length") > 1)
    if joined["moves"].mean() > 0.5:  # type: ignore[operator]
        return True
    # In a short log, the members of a history of ids have had no time to recur.
    return joined["length"].n_unique() > 2 and joined["member"].str.contains(r"^[\w.-]*\d[\w.-]*$").all()


def _holds_codes(column: Profile) -> bool:
    """Versions such as 14.2 and sizes such as 300,250 only look like numbers: 14.2.1 may come next."""
    values = column.values
    named = set(column.name_words)
    if named & AMOUNT_WORDS:
        return False
    if named & VERSION_WORDS or fold(column.name).endswith("version"):
        return (
            values.str.contains(VERSION).sum() > len(values) / 2 and not values.str.contains(r"\.\d{4}").any()
        )
    if len(values) <= FEW and column.all_match(SIZE):
        return True
    if len(values) <= FEW and column.all_match(VERSION) and len(set(column.numbers)) < len(values):
        return True  # 1.1 beside 1.10
    # Each of so few values has a bucket of its own, so as categories they lose nothing.
    in_tenths = column.all_match(r"^[1-9]\d*(\.\d)?$") and values.str.contains(r"\.[1-46-9]").any()
    return len(values) <= OWN_BUCKETS and in_tenths


def _as_quantity(column: Profile) -> Field | None:
    """Numbers with fractions or a unit. Whole numbers alone are taken for ids."""
    field = as_numeric(column.field, column.values)
    bare = _bare(column.values, field.unit)
    is_number = bare.str.contains(NUMBER)
    if field.decimal_mark:
        is_number |= bare.str.contains(WITH_COMMA) | bare.str.contains(WITH_POINT)
    numbers = bare.filter(is_number)
    if field.decimal_mark and not field.unit:
        # A few values such as 1,2 may be pairs, unless the file is saved with decimal commas.
        expected = any(source.continental for source in column.log.table.sources)
        expected = expected or bool(AMOUNT_WORDS.intersection(column.name_words))
        if not numbers.str.contains(",").any() or not (expected or len(numbers) > OWN_BUCKETS):
            return None
    elif not field.unit and not _are_fractional(numbers):
        return None
    strays = len(bare) - len(numbers)
    if strays > STRAY_WORDS or (strays and len(numbers) <= OWN_BUCKETS):
        return None
    if strays:
        cure = "if that means missing, give it as --null-token; else use --categorical"
        raise column.refusal(~is_number, f"is among real numbers; {cure}")
    return field.model_copy(update={"null_tokens": (*field.null_tokens, *column.missing_words)})


def _are_fractional(values: pl.Series) -> bool:
    numbers = values.filter(values.str.contains(NUMBER)).cast(pl.Float64)
    fractions = (numbers.is_finite() & (numbers != numbers.floor())).sum()
    return fractions > len(values) / 10


def _hardly_repeats(column: Profile) -> bool:
    # A row of counts repeats its ad many times. It does not repeat its row number.
    names_rows = fold(column.name) == "id" or ROW_WORDS.intersection(column.name_words)
    counts = column.tally["rows" if names_rows else "logged"]
    repeated = counts.filter(counts > 1).sum()
    return repeated < counts.sum() / 100 and not (counts >= SMALLEST_BUCKET).any()


def _refuse_rounded_ids(column: Profile) -> None:
    if not column.all_match(WHOLE):
        return
    too_long = column.values.str.contains(EXPONENT) & pl.Series(np.abs(column.numbers) >= 2.0**53)
    rounded = too_long | column.values.str.contains(SPREADSHEET_ROUNDED)
    if rounded.any():
        cure = "export the ids as integers or as text; if these are quantities, use --numeric"
        raise column.refusal(rounded, f"was saved as a float, and has lost digits; {cure}")
