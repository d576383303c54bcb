"""The loader and the registry, each called by hand."""

import re
import shutil
import tempfile
import time
from pathlib import Path

import polars as pl
import pytest

import fwfm
from fwfm.engine import staging
from fwfm.engine.health import check_health
from fwfm.folder.commands import publish, rollback
from fwfm_export import publish_catalogue
from support.bundles import random_bundle
from support.disks import fill, small_disk


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    root = tmp_path_factory.mktemp("versions")
    return [random_bundle(root / f"v{seed}", seed) for seed in range(2)]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    return tmp_path / "temporary"


@pytest.fixture
def folder(tmp_path, versions):
    for version in versions:
        publish(version.path, tmp_path / "models")
    return tmp_path / "models"


def test_old_copies_are_deleted_once_the_workers_have_let_go(bench_for, folder, temporary, versions):
    bench = bench_for(folder)
    rollback(folder)
    for _ in range(3):
        bench.loader.poll()
    assert len(list(temporary.rglob("weights.bin"))) == 2
    assert bench.settle() == versions[0].version
    assert len(list(temporary.rglob("weights.bin"))) == 1


def test_deleted_copies_are_made_again_and_a_rollback_takes_effect(bench_for, folder, temporary, versions):
    bench = bench_for(folder)
    shutil.rmtree(temporary)
    assert bench.settle() == versions[1].version
    assert len(list(temporary.rglob("weights.bin"))) == 1
    shutil.rmtree(temporary)
    rollback(folder)
    assert bench.settle() == versions[0].version
    assert check_health(bench.shared).problems == []


def test_a_rollback_with_no_room_ends_readiness_until_it_takes_effect(
    bench_for, folder, temporary, versions, monkeypatch
):
    monkeypatch.setattr(staging, "RETRY_SECONDS", 0)
    with small_disk(temporary, 4):
        bench = bench_for(folder)
        filler = fill(temporary)
        rollback(folder)
        assert bench.settle() == versions[1].version
        health = check_health(bench.shared)
        assert (health.status, "rollback" in health.problems[0]) == ("unready", True)
        filler.unlink()
        assert bench.settle() == versions[0].version
        assert check_health(bench.shared).status == "ready"


def test_with_no_room_a_canary_still_ends_and_a_good_version_stays_ready(
    bench_for, tmp_path, temporary, versions
):
    folder = tmp_path / "models"
    publish(versions[0].path, folder)
    publish(versions[1].path, folder, canary=50)
    with small_disk(temporary, 4):
        bench = bench_for(folder)
        fill(temporary)
        rollback(folder)
        bench.settle()
        assert bench.registry.default.canary is None
        fill(temporary)
        publish(versions[1].path, folder, force=True)
        assert bench.settle() == versions[0].version
        health = check_health(bench.shared)
        assert (health.status, len(health.problems)) == ("ready", 1)


def test_loading_beside_requests_rests_between_its_steps(bench_for, folder, monkeypatch):
    bench, rests = bench_for(folder), []
    monkeypatch.setattr(time, "sleep", rests.append)
    rollback(folder)
    for _ in range(2):
        bench.loader.poll()
    assert len(rests) >= 10  # one for each piece of a file, and for each graph
    rests.clear()
    bench.registry.follow()
    assert len(rests) >= 5


def test_a_version_is_mapped_in_before_it_serves(bench_for, tmp_path):
    made = random_bundle(tmp_path / "large", features={"ad": list(map(str, range(100_000))), "site": ["a"]})
    weights = Path(bench_for(made.path).registry.default.live.staged.folder, "weights.bin")
    assert is_mapped_in(weights)


def test_a_catalogue_is_mapped_in_before_it_serves(bench_for, bundle, tmp_path):
    fwfm.publish(bundle.path, tmp_path / "models")
    publish_catalogue(tmp_path / "models", pl.DataFrame({"id": range(100_000), "ad": 1}), key="id")
    staged = bench_for(tmp_path / "models").registry.shared.lineup.read().catalogue
    assert all(is_mapped_in(Path(file)) for file in staged.files)


def is_mapped_in(file):
    mappings = re.findall(rf"{file}\n.*?^Rss: +(\d+)", Path("/proc/self/smaps").read_text(), re.S | re.M)
    return sum(map(int, mappings)) * 1024 >= 0.95 * file.stat().st_size
