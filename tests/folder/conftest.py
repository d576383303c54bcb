import shutil

import pytest

from fwfm.bundle.files import MANIFEST, read_manifest
from support.bundles import FEATURES, random_bundle


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return {
        "usual": random_bundle(root / "usual"),
        "wider": random_bundle(root / "wider", features={**FEATURES, "hour": ["1"]}, ignored=["row_id"]),
        "unrelated": random_bundle(root / "unrelated", seed=1),
    }


@pytest.fixture
def bundle(models, tmp_path):
    """Makes a bundle whose manifest gives this version, and any other `records`."""

    def make(version, model="usual", at=None, **records):
        path = at or tmp_path / "bundles" / f"{version}-{model}".replace("/", "-")
        shutil.copytree(models[model].path, path, dirs_exist_ok=True)
        manifest = read_manifest(path).model_copy(update={"version": version, **records})
        (path / MANIFEST).write_text(manifest.model_dump_json())
        return path

    return make


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "models"
