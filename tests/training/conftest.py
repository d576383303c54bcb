import itertools

import polars as pl
import pytest

import fwfm
import fwfm_export
from fwfm_export.simulation import impressions

QUICK = {"epochs": 2, "l2": 15}


@pytest.fixture(scope="session")
def clicks():
    """A short simulated log with a click rate near 4%."""
    return pl.concat(impressions(4000, seed=1))


@pytest.fixture
def train(tmp_path):
    """Trains briefly on frames, through CSV files. Gives the result and the loaded model."""
    counter = itertools.count()

    def as_file(data):
        if not isinstance(data, pl.DataFrame):
            return data
        path = tmp_path / f"log{next(counter)}.csv"
        data.write_csv(path)
        return path

    def run(data, **options):
        options |= {name: as_file(options[name]) for name in ("valid", "test") if name in options}
        data, out = as_file(data), tmp_path / f"bundle{next(counter)}"
        trained = fwfm_export.train(data, out, **QUICK | options)
        model = fwfm.load(out)
        model.path = out
        return trained, model

    return run
