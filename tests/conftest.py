import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_data():
    return folder_from("FWFM_REAL_DATA")


@pytest.fixture(scope="session")
def shared():
    return folder_from("FWFM_SHARED")


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    from support.bundles import random_bundle

    return random_bundle(tmp_path_factory.mktemp("bundle") / "model", label="click", ignored=["row_id"])
