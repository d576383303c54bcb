import gzip
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import threading
import tracemalloc
import uuid
import zipfile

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
        ('{"a": 9007199254740993.0}', ", column 'a'"),
        ('{"a": Infinity}', ": JSON is malformed"),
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
    assert (table.columns, table.numeric) == (["label", "field_0", "field_2", "field_10"], {"field_2"})
    rows = [("1", "5", "0.5", None), ("-1", "6", "3.0", "18446744073709551615"), ("0", None, None, None)]
    assert read(path, numeric=table.numeric) == rows
    assert read(path, ["field_7"]) == [(None,)] * 3


def test_libffm_says_when_it_leaves_values_unused(write, read, caplog):
    assert read(write("1 0:5:0.5\n0 0:6:0.25\n")) == [("1", "5"), ("0", "6")]
    assert "field_0 read by index" in caplog.text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0:5", "not of the form"),
        ("0 0:x:1", "not of the form"),
    ],
)
def test_a_bad_libffm_line_is_named(line, message, write, read):
    with pytest.raises(FwfmError, match=f"line 2: {message}"):
        read(write(f"1 0:5:1\n{line}\n"))


def test_libffm_gives_a_list_for_several_features_and_needs_no_label(write, read):
    assert read(write("1 0:5:1 1:2:1 0:6:1\n0 1:3:1\n0 0:7:1\n"), ["field_0"]) == [
        (["5", "6"],),
        (None,),
        (["7"],),
    ]
    unlabelled = write("0:5:1 1:2:1\n1:3:1\n")
    assert open_table(unlabelled).columns == ["field_0", "field_1"]
    assert read(unlabelled) == [("5", "2"), (None, "3")]


NESTED = [
    {"geo": None, "tags": [1, "b", None], "note": "NaN", "price": float("nan")},
    {"geo": {"country": "fr", "at": {"zone": 2}}, "tags": "c", "price": 1.5},
    {"geo": {"country": "de"}, "tags": [], "seen": [{"ad": 1}]},
]


@pytest.mark.parametrize(
    "content", ["\n".join(map(json.dumps, NESTED)), json.dumps(NESTED), json.dumps(NESTED, indent=2)]
)
def test_json_may_be_an_array_and_hold_objects_lists_and_nan(content, write, read):
    table = open_table(write(content))
    assert table.columns == ["tags", "note", "price", "geo.country", "geo.at.zone", "seen"]
    assert table.compound == {"seen"}
    assert read(write(content), table.columns[:-1]) == [
        (["1", "b"], "NaN", None, None, None),
        (["c"], None, "1.5", "fr", "2"),
        (None, None, None, "de", None),
    ]


def test_json_with_many_keys_keeps_only_the_wanted_ones(write, read):
    path = write("".join(f'{{"a": 1, "key{row % 3000}": 1}}\n' for row in range(9000)))
    tracemalloc.start()
    try:
        assert read(path, ["a"]) == [("1",)] * 9000
        assert tracemalloc.get_traced_memory()[1] < 30 << 20  # a slot for every key of every row takes 216 MB
    finally:
        tracemalloc.stop()


def test_parquet_gives_bytes_as_text_and_structs_as_columns(write, read):
    request = uuid.UUID("166161d6-1dad-ecf8-9f00-000000000001")
    content = parquet(
        id=[request.bytes, b"caf\xc3\xa9", b"\xff\x01", None],
        geo=[{"country": "fr"}, None, {"country": "de"}, {"country": None}],
        tags=[[b"a"], [], None, [b"\xff"]],
    )
    assert read(write(content), ["id", "geo.country", "tags"]) == [
        (str(request), "fr", ["a"]),
        ("café", None, []),
        ("ff01", "de", None),
        (None, None, ["ff"]),
    ]


def test_empty_parts_are_passed_over(write, read, tmp_path):
    write("", "log/part-0.json")
    write(gzip.compress(b""), "log/part-1.json.gz")
    write('{"a": 1}', "log/part-2.json")
    assert read(tmp_path / "log") == [("1",)]


def test_a_pattern_or_a_files_name_keeps_the_folders_columns(write, read, tmp_path):
    paths = [write("a\nx\n", f"log/hour={hour}/part-0.csv") for hour in ("07", "10")]
    assert read(tmp_path / "log/*/*.csv") == read(paths) == [("x", "07"), ("x", "10")]


@pytest.mark.parametrize(
    ("mark", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("given", ["log", "log/data", "log/*/*.parquet"])
def test_a_table_with_replaced_files_is_refused(mark, name, given, write, tmp_path):
    write("{}", f"log/{mark}")
    write(parquet(a=[1]), "log/data/part-0.parquet")
    with pytest.raises(FwfmError, match=f"{name}.* table.*export"):
        open_table(tmp_path / given)


def archive(kind):
    out = io.BytesIO()
    if kind == "tar":
        with tarfile.open(fileobj=out, mode="w:gz") as tar:
            tar.addfile(tarfile.TarInfo("log.csv"))
    else:
        with zipfile.ZipFile(out, "w") as workbook:
            workbook.writestr("[Content_Types].xml", "<Types/>")
    return out.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 4:1 104:1\n0 2:0.5\n", "LIBSVM.*libffm"),
        ("1 |site cars |ad 104\n-1 2 'tag|site food |ad 105\n", "Vowpal Wabbit.*CSV"),
        (b"ORC\n\x06\x00\x00\xff", "ORC.*Parquet"),
        (b"Obj\x01\x04\x00", "Avro.*Parquet"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\x00", "Excel.*CSV"),
        (archive("xlsx"), "Excel.*CSV"),
        (archive("tar"), "tar archive.*unpack"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_another_format_is_named_with_a_cure(content, message, write):
    with pytest.raises(FwfmError, match=message):
        open_table(write(content))


def test_text_may_begin_as_another_format_does(write, read):
    assert read(write("ORCID,b\nx,y\n")) == [("x", "y")]
    assert read(write("1 | red shoes\n0 | boots\n"), columns="click,title") == [
        ("1 ", "red shoes"),
        ("0 ", "boots"),
    ]


def test_standard_input_leaves_nothing_behind_when_the_process_is_ended(tmp_path):
    script = "import time, fwfm_export.data as d; t = d.open_table('-'); print(t.columns, flush=True);"
    script += "time.sleep(60)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes
    ) as child:
        child.stdin.write(b"a,b\nx,y\n")
        child.stdin.close()
        assert child.stdout.readline() == b"['a', 'b']\n"
        child.send_signal(signal.SIGTERM)
    assert not list(tmp_path.iterdir())
