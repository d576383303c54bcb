"""A table shared among processes."""

import numpy as np
import polars as pl
import pytest

from fwfm.errors import FwfmError
from fwfm_export.data import files, open_table
from fwfm_export.data.labels import read_labels

WRITERS = {
    "plain.csv": pl.DataFrame.write_csv,
    "quoted.csv": lambda frame, path: frame.write_csv(path, quote_style="always"),
    "rows.jsonl": pl.DataFrame.write_ndjson,
    "rows.parquet": pl.DataFrame.write_parquet,
}


def numbers(table):
    return [int(number) for batch in table.batches(["n"]) for number in batch.frame["n"]]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("count", [1, 2, 3])
def test_shares_divide_the_rows_evenly_and_follow_no_period(tmp_path, monkeypatch, name, count):
    monkeypatch.setattr(files, "BLOCK", 2000)
    WRITERS[name](pl.DataFrame({"n": range(1200), "ad": "a"}), tmp_path / name)
    table = open_table(tmp_path / name)
    shares = [numbers(table.share(rank, count)) for rank in range(count)]
    assert sorted(number for share in shares for number in share) == numbers(table) == list(range(1200))
    for share in map(np.array, shares):
        assert np.abs(np.bincount(share // 120) - 120 / count).max() <= 1
        assert np.bincount(share % 6).min() > 0.7 * 200 / count


def test_files_of_one_row_are_shared_too(tmp_path):
    for number in range(40):
        (tmp_path / f"{number}.csv").write_text(f"n,ad\n{number},a\n")
    table = open_table(tmp_path)
    first, second = (numbers(table.share(rank, 2)) for rank in range(2))
    assert sorted(first + second) == list(range(40))
    assert 10 < len(first) < 30


def test_a_fault_in_a_share_has_its_line_in_the_file(tmp_path):
    (tmp_path / "log.csv").write_text("click,ad\n" + "0,a\n" * 50 + "maybe,a\n" + "1,a\n" * 50)
    table = open_table(tmp_path / "log.csv")
    with pytest.raises(FwfmError, match="line 52"):
        for rank in range(3):
            for batch in table.share(rank, 3).batches(["click"]):
                read_labels(batch, "click")
