import bisect
import math
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fwfm.bundle.manifest import Field
from fwfm.encoding.values import MISSING, features, fingerprints, members
from fwfm.errors import BadValue

TEXT = Field(name="ad")
SPACES = "".join(filter(str.isspace, map(chr, [*range(0x1C), *range(0x20, 0x3001)])))  # Unicode's White_Space
NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
numberish = st.text("0123456789.-+eE \ttrueTRUEfalsé\0\xa0à\u2003\u200b", max_size=20)


def naive(value):
    if value is None:
        return ""
    if isinstance(value, float):
        value = int(value) if value.is_integer() else repr(value)
    text = str(value).strip(SPACES)
    if text.isascii() and text.lower() in ("true", "false"):
        return text.lower()
    text = re.sub(r"\A(-?[0-9]+)\.0+\Z", r"\1", text)
    return "0" if text == "-0" else text


@pytest.mark.parametrize(
    "spellings",
    [
        [17, 17.0, "17", "17.0", " 17 ", np.int8(17), np.float32(17), np.str_("17")],
        [True, "true", "True", "TRUE", np.True_],
        [False, "false", "False", "FALSE"],
        [1.5, "1.5"],
        [0.1, "0.1", np.float32(0.1)],
        [None, "", "  ", float("nan"), pd.NA],
        [2**64 - 1, "18446744073709551615"],
        [-(2**63), "-9223372036854775808"],
        [2**70, str(2**70)],
    ],
)
def test_one_feature(spellings):
    assert len(set(fingerprints(TEXT, spellings))) == 1


def test_different_features():
    values = ["007", "7", "1.10", "1.1", "Nike", "nike", "NA", None, 2**53, 2**53 + 1, -1, 2**64 - 1]
    values += ["1e3", 1000, "28e55712", "29e55712", "+5", 5, True, 1, "a", "a\0", "\0a"]
    assert len(set(fingerprints(TEXT, values))) == len(values)
    assert fingerprints(TEXT, [None])[0] == MISSING


@pytest.mark.parametrize("value", [[1], [], {}, math.inf, 2.0**53, -1e300, np.float32(2**24), object(), b"x"])
def test_refused_values_name_their_row(value):
    with pytest.raises(BadValue) as refusal:
        features(TEXT, ["fine", value])
    assert (refusal.value.field, refusal.value.row) == ("ad", 1)


@settings(max_examples=500)
@given(st.lists(numberish | st.text(max_size=300) | st.integers() | st.floats(-1e15, 1e15) | st.booleans()))
def test_the_rule_matches_its_naive_form(values):
    expected = [naive(value) for value in values]
    assert features(TEXT, values) == expected
    assert features(TEXT, expected) == expected
    assert len(set(fingerprints(TEXT, values))) == len(set(expected))


@settings(max_examples=500)
@given(
    numberish
    | st.floats(allow_nan=False, allow_infinity=False).map(repr)
    | st.decimals(-9, 9, places=3).map(str),
    st.lists(st.floats(-10, 10), unique=True, max_size=9).map(sorted),
)
def test_numeric_text_is_parsed_as_python_would(text, edges):
    bare = text.strip(SPACES)
    if bare and not (re.fullmatch(NUMBER, bare) and math.isfinite(float(bare))):
        with pytest.raises(BadValue):
            features(Field(name="x", transform="buckets"), [text])
    elif bare:
        edges = sorted({*edges, float(bare)})  # a value on an edge shows any rounding
        expected = str(bisect.bisect_right(edges, float(bare)))
        assert (
            features(Field(name="x", transform="buckets", edges=edges), [text, float(bare)]) == [expected] * 2
        )


def test_other_transforms():
    assert features(Field(name="x", transform="exact"), [" 17.0", "True", 17.0]) == [" 17.0", "True", "17"]
    ids = ["007", 7.0, "1.50", "09007199254740993"]
    assert features(Field(name="x", transform="number"), ids) == ["7", "7", "1.5", "9007199254740993"]
    assert features(Field(name="x", transform="log_squared"), [-1.5, 2, "100"]) == ["-1", "2", "21"]


def test_fingerprints_are_part_of_the_format():
    assert fingerprints(TEXT, ["nike", "a value of over eight bytes"]).tolist() == [
        0x9ADB0766C0BA86DF,
        0xA6AF773614A0C37A,
    ]


def test_similar_values_do_not_collide():
    values = [f"user-{number:012d}" for number in range(500_000)] + list(range(500_000))
    assert len(np.unique(fingerprints(TEXT, values))) == len(values)


def test_polars_text_is_read_in_bulk_as_it_is_one_by_one():
    values = [None, "", "short", "exactly 12 b", "thirteen byte", "é中" * 30, " 17.0"] * 200
    chunked = pl.concat([pl.Series(values[:500]), pl.Series(values[500:])], rechunk=False)
    for series in (pl.Series(values), chunked, chunked.slice(3, 900), pl.Series(values).cast(pl.Categorical)):
        assert features(TEXT, series) == features(TEXT, series.to_list())


@pytest.mark.parametrize(
    "column",
    [
        pl.Series([17, None, 0.1], dtype=pl.Float32),
        pl.Series([17, math.nan, 0.1], dtype=pl.Float64),
        pd.Series([17, None, 0.1], dtype="float32"),
        pd.Series([17, None, 0.1], dtype="Float32"),
        pd.Series([17, None, 0.1], dtype="Float64"),
        pd.Series([17, None, 0.1], dtype="float32").astype("category"),
        pd.Series(["17", None, "0.1"], dtype="category"),
        pd.Series(["17", None, "0.1"], dtype="string"),
        np.array([17, math.nan, 0.1], np.float32),
        np.array([17, math.nan, 0.1], np.float16),
    ],
)
def test_frames_dtypes(column):
    assert features(TEXT, column) == ["17", "", "0.1"]


def test_nullable_ids_keep_their_digits():
    for column in (pd.Series([2**53 + 1, None], dtype="Int64"), pl.Series([2**53 + 1, None])):
        assert features(TEXT, column) == ["9007199254740993", ""]


def test_every_unicode_space_is_trimmed_and_nothing_else():
    characters = [chr(code) for code in [*range(1, 0x3100), 0xFEFF, 0x1F600, 0x20080]]
    values = [f"{character}x{character}" for character in characters]
    assert features(TEXT, values) == [value.strip(SPACES) for value in values]
    assert features(Field(name="x", transform="buckets", edges=[1]), ["\xa02\u202f", "\xa0"]) == ["1", ""]


def test_null_tokens_are_missing_in_every_kind_of_field():
    tokens = ("NA", "-1")
    values = ["NA", " NA\xa0", "-1", -1, -1.0, "-1.0"]
    for transform in ("text", "integer", "number", "buckets", "log_squared"):
        assert features(Field(name="x", transform=transform, null_tokens=tokens), values) == [""] * 6
    assert features(Field(name="x", null_tokens=tokens), ["na", "NAN", 1]) == ["na", "NAN", "1"]
    tags = Field(name="x", is_list=True, separator="|", null_tokens=tokens)
    assert members(tags, ["NA", "a|NA", [-1, "b", "c"]]).lengths.tolist() == [0, 1, 2]


def test_an_integer_field_matches_whole_numbers_and_refuses_no_text():
    field = Field(name="ad", transform="integer")
    spelt = {"07": "7", "00": "0", "+7": "7", "-07": "-7", "1e+05": "100000", "1.2000014E7": "12000014"}
    spelt |= {"0" + "9" * 20: "9" * 20, "9" * 20: "9" * 20, "1.2E18": "1.2E18", "TRUE": "true"}
    spelt |= {text: text for text in ("abc", "14.10", "14.2.1", "300,250", "1e999", "7x")}
    assert features(field, list(spelt)) == list(spelt.values())
    assert features(field, [7, 7.0, None]) == ["7", "7", ""]
    assert field.kind == "categorical"


@pytest.mark.parametrize(
    ("style", "read", "refused"),
    [
        (
            {"decimal_mark": ",", "unit": "€"},
            {
                "1,5": 1.5,
                "1.234,5 €": 1234.5,
                "−1\u202f234\xa0€": -1234,
                "1.5": 1.5,
                "€2": 2,
                "1’000,25": 1000.25,
            },
            ["1,2,3", "€", "1€2", "1 2", "$1", "1.23,4"],
        ),
        ({"unit": "$"}, {"$1.07": 1.07, "-$1,200.50": -1200.5, "1,234,567": 1234567}, ["1,5", "$1,2345"]),
        ({"unit": "EUR"}, {"3.5 EUR": 3.5, "1e3": 1000}, ["3.5 EU"]),
        ({}, {}, ["1,234", "$1"]),
    ],
)
def test_a_numeric_field_reads_numbers_as_its_log_spelt_them(style, read, refused):
    field = Field(name="price", transform="number", **style)
    assert features(field, list(read)) == features(field, list(read.values()))
    for text in refused:
        with pytest.raises(BadValue, match="no number"):
            features(field, [text])


@settings(max_examples=200)
@given(
    st.lists(st.lists(numberish | st.integers() | st.none(), max_size=20)), st.sampled_from(["|", "→", "::"])
)
def test_each_member_of_a_list_follows_the_rule(cells, separator):
    field = Field(name="tags", is_list=True, separator=separator)
    expected = [[naive(member) for member in cell if naive(member)] for cell in cells]
    flat = [feature for cell in expected for feature in cell]
    joined = [separator.join("" if member is None else str(member) for member in cell) for cell in cells]
    for column in (cells, joined):
        assert features(field, column) == flat
        found = members(field, column)
        assert found.lengths.tolist() == list(map(len, expected))
        assert found.keys.tolist() == fingerprints(TEXT, flat).tolist()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Int64, pl.UInt8, pl.Float32, pl.Float64])
@pytest.mark.parametrize("repeats", [1, 200])
def test_polars_lists_are_read_in_bulk_as_they_are_one_by_one(dtype, repeats):
    field = Field(name="tags", is_list=True)
    cells = [[1, 22], None, [], [None], [3, None, 3]] * repeats
    series = pl.Series(cells).cast(pl.List(pl.String)).cast(pl.List(dtype))
    for part in (series, series.slice(2), pl.concat([series[:4], series[4:]], rechunk=False), series[:0]):
        assert features(field, part) == features(field, part.to_list())
        assert members(field, part).lengths.tolist() == members(field, part.to_list()).lengths.tolist()
    assert features(field, series.head(1).list.to_array(2)) == ["1", "22"]


def test_every_bucket_is_spelt_as_its_number():
    field = Field(name="x", transform="buckets", edges=range(1, 1200))
    assert features(field, list(range(1200))) == list(map(str, range(1200)))
