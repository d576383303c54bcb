import polars as pl
import pytest

from fwfm.bundle.manifest import Field
from fwfm_export.data import DataOptions, open_table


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
    def read(paths, names=None, numeric=(), keep_empty=False, **options):
        table = open_table(paths, DataOptions(**options))
        names = names or table.columns
        fields = [Field(name=name, transform="number" if name in numeric else "text") for name in names]
        frames = [batch.frame for batch in table.batches(fields=fields, keep_empty=keep_empty)]
        return pl.concat(frames, how="vertical_relaxed").rows() if frames else []

    return read
