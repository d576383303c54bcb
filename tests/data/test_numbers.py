import pytest

from fwfm.bundle.manifest import Field
from fwfm.encoding.values import features
from fwfm.errors import FwfmError
from fwfm_export.data import files, open_table


def column(write, values):
    return write("site;price\n" + "".join(f"x;{value}\n" for value in values))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["12,5", "−0,125", "3", "1,5E+03"], [12.5, -0.125, 3, 1500]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "2.000"], [1.234, 2]),
        (["1.234,5", "1\u00a0234,5", "1.234.567"], [1234.5, 1234.5, 1234567]),
        (["1,234.5", "1'234.5", "1,234,567"], [1234.5, 1234.5, 1234567]),
    ],
)
def test_a_column_is_read_by_the_decimal_mark_it_uses(written, meant, write, read):
    assert [float(price) for (price,) in read(column(write, written), ["price"], numeric=["price"])] == meant


@pytest.mark.parametrize("written", [["7", "1,234"], ["7", "1.234"], ["2,5", "1.234", "2.5"]])
def test_an_ambiguous_number_is_refused(written, write, read):
    with pytest.raises(FwfmError, match=r"line 3, column 'price': '1.234' may be 1234 or 1\.234"):
        read(column(write, written), numeric=["price"])


def test_a_point_is_decimal_where_commas_separate_cells(write, read):
    assert read(write("a,b\nx,7\nx,1.234\n"), ["b"], numeric=["b"]) == [("7",), ("1.234",)]


def test_a_count_with_a_point_is_refused(write, read):
    rows = ["\t".join(["0", count, *"123456789012", *["68fd1e64"] * 26]) for count in ("7", "1.382")]
    with pytest.raises(FwfmError, match=r"line 2, column 'I1': '1\.382' may be"):
        read(write("\n".join(rows)), numeric=["I1"])


def test_the_mark_is_remembered_between_blocks(write, read, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 1)
    assert read(column(write, ["2,5", "1.234"]), ["price"], numeric=["price"]) == [("2.5",), ("1234",)]


def test_a_mark_that_shows_too_late_is_refused(write, read, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 1)
    with pytest.raises(FwfmError, match=r"line 3, column 'price': .*decimal comma.*'1\.234'"):
        read(column(write, ["1.234", "2,5"]), numeric=["price"])


def test_other_text_and_other_columns_stay_as_they_are(write, read):
    assert read(write("a;b\n1,5;1,2,3\n2,5;n/a\n"), numeric=["b"]) == [("1,5", "1,2,3"), ("2,5", "n/a")]


def test_text_that_is_no_number_is_quoted_with_its_line(write):
    (batch,) = open_table(column(write, ["1,5", "n/a"])).batches(
        fields=[Field(name="price", transform="number")]
    )
    with (
        pytest.raises(FwfmError, match=r"line 3, column 'price': 'n/a' is no number.*--null-token"),
        batch.locating(),
    ):
        features(Field(name="price", transform="buckets", edges=(1,)), batch.frame["price"])
