import polars as pl
import pytest

from fwfm_export.data import open_table


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read():
    def read(paths, names=None, null_token=None, **options):
        table = open_table(paths, null_token=null_token)
        frames = [batch.frame for batch in table.batches(names or table.columns, **options)]
        return pl.concat(frames, how="vertical_relaxed").rows() if frames else []

    return read
