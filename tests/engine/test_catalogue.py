"""The catalogue in the loader and the queue."""

import json
import shutil
import tempfile

import pytest

import fwfm
from fwfm.catalogue import ads
from fwfm.engine.health import check_health
from fwfm.protocols.predict import Rank
from support.bundles import random_bundle
from support.catalogues import random_catalogue
from support.disks import fill, small_disk

REQUEST = {"context": {"site": "cnn.com"}, "top_k": 3}


@pytest.fixture
def catalogue(bundle, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    made = random_catalogue(bundle, 400)
    fwfm.publish(bundle.path, tmp_path / "models")
    made.publish(tmp_path / "models")
    return made


def ranked(bench):
    return json.loads(bench.ask(REQUEST, codec=Rank).content)


def test_small_requests_pass_the_ranking_of_a_large_catalogue(
    bench_for, bundle, catalogue, tmp_path, monkeypatch
):
    monkeypatch.setattr(ads, "EXACT_NUMBERS_PER_STEP", 64 * 4)
    bench = bench_for(tmp_path / "models")
    ranking, small = bench.send(REQUEST, Rank), bench.send({"ids": ["a1"]})
    bench.turn()
    assert (bool(ranking), bool(small)) == (False, True)
    assert bench.finish() > 5
    catalogue.check_rank(REQUEST, json.loads(ranking[0].content), bundle)


def test_a_ranking_keeps_the_catalogue_that_it_began_with(
    bench_for, bundle, catalogue, tmp_path, monkeypatch
):
    monkeypatch.setattr(ads, "EXACT_NUMBERS_PER_STEP", 64 * 4)
    bench = bench_for(tmp_path / "models")
    ranking = bench.send(REQUEST, Rank)
    bench.turn()
    newer = random_catalogue(bundle, 300, seed=1)
    newer.publish(tmp_path / "models")
    bench.settle()
    bench.finish()
    catalogue.check_rank(REQUEST, json.loads(ranking[0].content), bundle)
    newer.check_rank(REQUEST, ranked(bench), bundle)


def test_copies_that_were_deleted_are_made_again(bench_for, bundle, catalogue, tmp_path):
    bench = bench_for(tmp_path / "models")
    before = len(list((tmp_path / "temporary").rglob("*")))
    shutil.rmtree(tmp_path / "temporary")
    bench.settle()
    assert len(list((tmp_path / "temporary").rglob("*"))) == before
    assert check_health(bench.shared).problems == []
    catalogue.check_rank(REQUEST, ranked(bench), bundle)


def test_with_no_room_a_new_catalogue_waits_and_the_last_serves(bench_for, bundle, catalogue, tmp_path):
    newer = random_bundle(tmp_path / "newer", seed=1)
    with small_disk(tmp_path / "temporary", 4) as disk:
        bench = bench_for(tmp_path / "models")
        fwfm.publish(newer.path, tmp_path / "models")
        random_catalogue(bundle, 9, seed=1).publish(tmp_path / "models")
        fill(disk)
        assert bench.settle() == bundle.version
        catalogue.check_rank(REQUEST, ranked(bench), bundle)
        health = check_health(bench.shared)
        assert (health.status, len(health.problems)) == ("ready", 2)


def test_a_new_version_scores_the_last_catalogue_if_the_folders_is_damaged(bench_for, catalogue, tmp_path):
    bench, newer = bench_for(tmp_path / "models"), random_bundle(tmp_path / "newer", seed=1)
    fwfm.publish(newer.path, tmp_path / "models")
    (tmp_path / "models/catalogue.bin").write_bytes(b"")
    assert bench.settle() == newer.version
    catalogue.check_rank(REQUEST, ranked(bench), newer)
