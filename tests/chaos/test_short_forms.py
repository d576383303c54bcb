"""The chaos scenarios on a small model, for a few seconds each, without their timed findings."""

import shutil
import time

import pytest

from benchmarks.workloads import Shape
from chaos import changes, faults, overload
from chaos.load import WRONG, Case
from chaos.stage import Stage


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    return Stage(tmp_path_factory.mktemp("chaos"), Shape(features=5000))


def assert_passes(findings):
    untimed = [finding for finding in findings if not finding.timed]
    assert untimed
    assert [finding.text for finding in untimed if not finding.passed] == []


def test_version_changes_lose_nothing(stage):
    assert_passes(changes.versions(stage, changes=8, rate=200, quiet_seconds=0.2, workers=2))


def test_catalogue_changes_lose_nothing(stage):
    assert_passes(changes.catalogues(stage, changes=5, rate=200, ads=300))


@pytest.mark.skipif(not shutil.which("haproxy"), reason="install Debian's haproxy")
def test_a_rolling_restart_loses_nothing(stage):
    assert_passes(changes.restart(stage, rounds=1, rate=500, grace_seconds=1.5))


def test_overload_gives_right_scores_or_refusals(stage):
    assert_passes(overload.overload(stage, seconds=1, requests=100, factors=[2]))
    assert_passes(overload.flood(stage, seconds=0.5, requests=100))


def test_bad_and_abandoned_requests_harm_no_other(stage):
    assert_passes(changes.soak(stage, seconds=4, rate=200, changes=5, read_timeout=1))


def test_bad_neighbours_cost_no_auction(stage):
    assert_passes(faults.neighbours(stage, seconds=0.3, rate=100, idle=500))


def test_scores_of_another_version_are_caught(stage):
    cases = [Case(case.wire, scores=case.scores[::-1]) for case in stage.good(10)]
    with stage.serve(stage.folder()) as server, stage.load(server.port, cases, 200) as load:
        time.sleep(0.1)
    assert set(load.records["outcome"]) == {WRONG}
