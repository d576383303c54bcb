import bz2
import csv
import gzip
import io
import lzma
import zipfile
from unittest import mock

import pytest
import xopen
from hypothesis import given, settings
from hypothesis import strategies as st

from fwfm.errors import FwfmError
from fwfm_export.data import DataOptions, files, open_table, text
from fwfm_export.workers import working

CLEAN = 'click,site,user_id,price\n1,nba.com,007,1.5\n0,"café, ""bar""",NA,\n0,,9,1234.25\n'
NAMES = ["click", "site", "user_id", "price"]
ROWS = [("1", "nba.com", "007", "1.5"), ("0", 'café, "bar"', "NA", None), ("0", None, "9", "1234.25")]
BODY = CLEAN.partition("\n")[2]


def saved(rows=(NAMES, *ROWS), **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def zipped(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


SAVED_OTHERWISE = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CRLF translated twice": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n") + "\n\n",
    "bare separators": CLEAN.replace("1.5\n", "1.5\n,,,\n") + '"","","",""\n',
    "title": "Clicks, by site\n\n" + CLEAN,
    "padded title": "Clicks,,,\n,,,\n" + CLEAN,
    "export details": "Exported,2026-01-02\nBy,ads,team\n" + CLEAN,
    "group names": "Outcome,Who,,Money\n" + CLEAN,
    "separator line": "sep=;\n" + saved(delimiter=";"),
    "other letter case": " CLICK,Site ,User ID,Price\n" + BODY,
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "index column": saved([["", *NAMES], *([i, *row] for i, row in enumerate(ROWS))]),
    "columns reversed": saved([row[::-1] for row in (NAMES, *ROWS)]),
    "space after separators": 'click, site, user_id, price\n1, nba.com, 007, 1.5\n0, "café, ""bar""", NA, \n'
    "0, , 9, 1234.25\n",
    "decimal commas": saved(delimiter=";").replace("1.5", "1,5").replace("1234.25", "1.234,25"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "bzip2 at level 1": bz2.compress(CLEAN.encode(), 1),
    "zstd": xopen.zstd.compress(CLEAN.encode()),
    "zip": zipped({"log.dat": CLEAN}),
    "zip from a Mac": zipped({"log/a.csv": CLEAN, "log/README.md": "# Log", "__MACOSX/log/._a.csv": "\0"}),
    "UTF-16": saved(delimiter="\t").encode("utf-16"),
    "UTF-16, big-endian, in gzip": gzip.compress(("\ufeff" + CLEAN).encode("utf-16-be")),
    "quotes as Spark escapes them": CLEAN.replace('""', '\\"'),
    "xz": lzma.compress(CLEAN.encode()),
    **{f"separator {separator!r}": saved(delimiter=separator) for separator in ";\t| \x01"},
}


@pytest.mark.parametrize("content", SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_a_file_saved_otherwise_reads_like_the_clean_one(content, write, read):
    assert read(write(content), NAMES, numeric=["price"]) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,x,2\n", r"log\.csv, line 5: 3 cell.*not 4"),
        (CLEAN + "1,x,2,3,4\n", r"line 5: 5 cell.*not 4"),
        (CLEAN + "1,x,2\n1,x,2,3,4\n", r"line 5: 3 cell"),
        ('Title\n\nclick,site\n1,"two\nlines"\n0,a\n\n1\n', r"line 8: 1 cell"),
        ("click,site\n1,a,b\n0,a,b\n0,a,b\n", r"line 2: 3 cell.*not 2"),
        ("click,site,a,b\n1,a,b\n0,a,b\n0,a,b\n", r"line 2: 3 cell.*not 4"),
        (CLEAN + '1,"open,2,3\n0,x,2,3\n', r"line 5: .*quotes"),
        (CLEAN + '1,"a"b,2,3\n', r"line 5: .*quotes"),
        (CLEAN + CLEAN, r"line 5: the header again"),
        (CLEAN.encode("cp1252"), r"line 3: not UTF-8.*--encoding"),
        ("click,site\n1,a\n".encode("utf-16-le"), r"not text in UTF-8.*--encoding"),
        (xopen.zstd.compress(CLEAN.encode())[:-5], r"cut short"),
        (zipped({"log.csv": CLEAN})[:-30], r"cut short"),
        ('click\tsite\n0\ta\n1\t"red shoes\n0\tb\n1\tmonitor 27"\n', r"line 3: a quote opens here.* 2 row"),
        ('click,site,a,b\n1,"red,x,y\n0,27",x,y\n', r"line 2: a quote opens here"),
        ("t,a,phone\nf,a,phone\nt,b,tablet\n", r"line 1: .*--columns"),
        (gzip.compress(CLEAN.encode())[:-12], r"cut short"),
        ("1,a,17\n0,b,18\n", r"line 1: .*add a header"),
        ("click,site,site\n1,a,b\n", r"2 columns named 'site'"),
        ("click,Site,SITE\n1,a,b\n", r"2 columns named 'site'"),
        ("click,sites\n1,a\n", r"no column 'site'; the nearest is 'sites'"),
        (" \n\n", r"is empty"),
    ],
)
def test_a_fault_is_named_with_its_line(content, message, write, read):
    with pytest.raises(FwfmError, match=message):
        read(write(content), ["click", "site"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "gb18030"])
def test_a_named_encoding_is_read_wherever_blocks_end(encoding, write, read, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 7)
    marked = write("\ufeff" + CLEAN, "marked.csv")
    assert read([write((CLEAN + BODY * 99).encode(encoding)), marked], encoding=encoding) == ROWS * 101


def test_an_unknown_encoding_is_refused():
    with pytest.raises(FwfmError, match=r"--encoding takes .* not 'hex'"):
        DataOptions.checked({"encoding": "hex"})


@pytest.mark.parametrize("content", [BODY, saved(ROWS, delimiter="\t"), BODY.replace("\n", ",\n"), CLEAN])
def test_columns_names_a_file_with_no_header(content, write, read):
    assert read(write(content), NAMES, columns=",".join(NAMES)) == ROWS


def test_columns_must_name_every_cell(write, read):
    with pytest.raises(FwfmError, match=r"has 4 cell.*--columns gives 3"):
        read(write(BODY), columns=NAMES[:3])


@pytest.mark.parametrize("header", ["click,11,25,40", "9,11,25,40"])
def test_names_may_be_numbers(header, write):
    rows = "1,cars,104,1.5\n0,food,105,2.5\n0,cars,104,3\n"
    assert open_table(write(f"{header}\n{rows}")).columns == header.split(",")


def test_a_value_may_end_in_a_backslash_or_span_lines(write, read):
    content = 'a,b,c\n"C:\\",1,"12 Main St\nSpringfield, IL, USA"\n5" x,2,"D:\\"\n'
    assert read(write(content)) == [("C:\\", "1", "12 Main St\nSpringfield, IL, USA"), ('5" x', "2", "D:\\")]


def test_a_name_does_not_make_a_file_compressed(write, read):
    assert read(write(CLEAN, "log.csv.gz")) == ROWS


def test_an_endless_line_is_refused(write, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE", 1 << 20)
    with pytest.raises(FwfmError, match="line 2: longer than 1 MiB"):
        open_table(write("a,b\n" + "x" * (2 << 20)))


def test_a_quote_inside_a_value_is_text(write, read):
    assert read(write('a,b\n5" phone,x\n10" tablet,y\n')) == [('5" phone', "x"), ('10" tablet', "y")]


def test_empty_rows_can_be_kept(write, read):
    assert read(write("a,b\nx,y\n,\n\n,\n"), keep_empty=True) == [("x", "y"), (None, None), (None, None)]
    assert read(write("a\nx\n\ny\n"), keep_empty=True) == [("x",), (None,), ("y",)]


def test_one_column_may_hold_spaces_and_other_separators(write, read):
    assert read(write("city\nNew York\nSan Jose\n")) == [("New York",), ("San Jose",)]
    assert read(write("tags\na|b\nc\n")) == [("a|b",), ("c",)]


def test_names_are_never_patterns(write, read):
    assert read(write("*,^a$,a\n1,2,3\n"), ["^a$", "*"], numeric=["*"]) == [("2", "1")]


def test_the_null_token_is_missing(write, read):
    assert read(write("a,b\n\\N,x\\N\n"), null_token="\\N") == [(None, "x\\N")]


@pytest.mark.parametrize("label", [["1"], []])
@pytest.mark.parametrize("dialect", [{"delimiter": "\t"}, {"delimiter": ";", "quoting": csv.QUOTE_ALL}])
@pytest.mark.parametrize("title", ["", "Day 0\n\n"])
def test_criteo_files_need_no_header(label, dialect, title, write, read):
    row = [*label, "", "-1", *"12345678901", *["68fd1e64"] * 25, ""]
    path = write(title + saved([row, row], **dialect), "day_0")
    table = open_table(path)
    assert table.numeric == {f"I{i}" for i in range(1, 14)}
    assert ("label" in table) == bool(label)
    assert read(path, ["I1", "I2", "C1", "C26"]) == [(None, "-1", "68fd1e64", None)] * 2


@pytest.mark.parametrize("names", [["label", *map(str, range(39))], ["y", *(f"f{i}" for i in range(39))]])
def test_a_header_above_criteo_shaped_rows_is_kept(names, write):
    row = ["1", *"1234567890123", *["68fd1e64"] * 26]
    table = open_table(write(saved([names, row, row], delimiter="\t")))
    assert (table.columns, table.numeric) == (names, set())


cells = st.text(st.sampled_from(list('ab1é,;\t" \n\r\x00\ufeff')), max_size=4)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(st.tuples(cells, cells), max_size=8),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block=st.sampled_from([1, 7, 30, 1000]),
)
def test_any_cells_survive_with_their_lines_wherever_blocks_end(
    tmp_path_factory, rows, separator, quoting, block
):
    rows = [(first, str(number), last) for number, (first, last) in enumerate(rows)]
    records = [saved([row], delimiter=separator, quoting=quoting) for row in [("a", "n", "b"), *rows]]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(records).encode())
    with mock.patch.object(files, "BLOCK", block), working(1 + block % 2):
        batches = list(open_table(path).batches(["a", "n", "b"]))
    assert [tuple(cell or "" for cell in row) for batch in batches for row in batch.frame.rows()] == rows
    lines = [1 + len("".join(records[:row]).encode().splitlines()) for row in range(1, len(records))]
    assert [line for batch in batches for line in batch.lines] == lines
