import gzip
import io
import os
import threading

import polars as pl
import pytest

from fwfm.errors import FwfmError
from fwfm_export.data import files, open_table


def parquet(**columns):
    data = io.BytesIO()
    pl.DataFrame(columns).write_parquet(data)
    return data.getvalue()


def test_many_files_of_any_format_are_one_table(write, read):
    paths = [
        write("a,b\nx,1\n"),
        write("B\tA\n2\ty\n", "more.tsv"),
        write(gzip.compress(parquet(b=["3"], a=["z"])), "more[1].parquet.gz"),
        write('{"b": 4}\n', "more.jsonl"),
    ]
    assert read(paths) == [("x", "1"), ("y", "2"), ("z", "3"), (None, "4")]


def test_a_file_without_a_column_is_named_before_any_is_read(write):
    table = open_table([write("a,b\nx,1\n"), write("a,c\ny,2\n", "other.csv")])
    with pytest.raises(FwfmError, match=r"other\.csv has no column 'b'"):
        table.batches(["a", "b"])


def test_partition_folders_are_columns(write, read, tmp_path):
    write(parquet(a=[1]), "log/site=a%2Fb/hour=07/part-0.parquet")
    write(parquet(a=[2]), "log/site=b/hour=__HIVE_DEFAULT_PARTITION__/part-0.parquet")
    for other in ("_SUCCESS", ".part-0.parquet.crc", "README.md", "_temporary/part-1.parquet"):
        write("not data", f"log/{other}")
    assert read(tmp_path / "log") == [(1, "a/b", "07"), (2, "b", None)]
    assert read(tmp_path / "log", ["hour"]) == [("07",), (None,)]


def test_patterns_are_expanded_in_order(write, read, tmp_path):
    for day in "21":
        write(f"a,b\nx,{day}\n", f"day{day}.csv")
    assert read(tmp_path / "day*.csv") == [("x", "1"), ("x", "2")]


def test_a_pipe_loses_no_rows(tmp_path, read):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["a,b\n" + "x,y\n" * 50_000]).start()
    assert len(read(pipe)) == 50_000


def test_absent_or_damaged_data_is_named(write, tmp_path):
    with pytest.raises(FwfmError, match="holds no data files"):
        open_table(tmp_path)
    with pytest.raises(FwfmError, match=r"nope\.csv: no such file"):
        open_table(tmp_path / "nope.csv")
    with pytest.raises(FwfmError, match=r"cut\.parquet cannot be read as Parquet"):
        open_table(write(parquet(a=[1])[:-9], "cut.parquet"))


def test_json_values_follow_the_value_rule(write, read, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 40)
    lines = [
        '{"a": 18446744073709551615}',
        '{"a": 17.0}',
        "",
        '{"a": "007"}',
        "{}",
        '{"a": true, "late": 1.5}',
    ]
    expected = [("18446744073709551615", None), ("17", None), ("007", None), (None, None), ("true", "1.5")]
    assert read(write("\ufeff" + "\r\n".join(lines))) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"a": [1]}', ", column 'a': a list"),
        ('{"a": 9007199254740993.0}', ", column 'a'"),
        ('{"a": NaN}', ": JSON is malformed"),
        ('{"a": 1', ": .*one whole object on each line"),
        ("[1]", ": Expected `object`"),
    ],
)
def test_a_bad_json_line_is_named(line, message, write, read):
    with pytest.raises(FwfmError, match=r"log\.jsonl, line 3" + message):
        read(write('{"a": 1}\n\n' + line, "log.jsonl"))


def test_a_key_spelt_in_two_ways_is_refused(write):
    with pytest.raises(FwfmError, match="both the keys 'site' and 'Site'"):
        open_table(write('{"site": 1}\n{"Site": 2}\n'))


def test_libffm_gives_indices_or_values(write, read):
    path = write("1 0:5:1 2:9:0.5\r\n\n-1\t2:9:3  0:6:1 10:18446744073709551615:1\n0\n")
    table = open_table(path)
    assert (table.columns, table.numeric) == (["label", "field_0", "field_2", "field_10"], ["field_2"])
    rows = [("1", "5", "0.5", None), ("-1", "6", "3.0", "18446744073709551615"), ("0", None, None, None)]
    assert read(path, numeric=table.numeric) == rows
    assert read(path, ["field_7"]) == [(None,)] * 3


def test_libffm_says_when_it_leaves_values_unused(write, read, caplog):
    assert read(write("1 0:5:0.5\n0 0:6:0.25\n")) == [("1", "5"), ("0", "6")]
    assert "field_0 read by index" in caplog.text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0:5:1 1:2:1 0:6:1", "field_0 has several features.*--ignore field_0"),
        ("0 0:5", "not of the form"),
        ("0 0:x:1", "not of the form"),
    ],
)
def test_a_bad_libffm_line_is_named(line, message, write, read):
    with pytest.raises(FwfmError, match=f"line 2: {message}"):
        read(write(f"1 0:5:1\n{line}\n"))
