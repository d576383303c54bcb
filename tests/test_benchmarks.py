"""The benchmark harness gives a figure only for a server that answers rightly."""

import shutil
from dataclasses import replace

import pytest

from benchmarks import cache, load, report, wire
from benchmarks.load import Workload
from benchmarks.servers import Void, running
from benchmarks.workloads import Shape, Traffic

SHAPE = Shape(fields=12, features=2000, dim=4, numeric=2)
WORK = Workload(Traffic(candidates=20, context=5, omitted=0.2, shifting=True), shape=SHAPE)
needs_wrk = pytest.mark.skipif(not shutil.which("wrk"), reason="wrk is not installed")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "CACHE", tmp_path_factory.mktemp("bench"))
        patch.setattr(load, "VALUES_PER_FILE", 5000)
        with running("fwfm", SHAPE) as server:
            server.wait_for(wire.READY)
            yield server


@needs_wrk
def test_right_answers_give_a_figure(server):
    assert WORK.check(server) < 1e-6
    run = WORK.run(server, seconds=1)
    assert run.rate > 0
    assert 0 < run.p50 <= run.p99


def test_another_models_scores_void_the_run(server):
    with pytest.raises(Void, match="off by"):
        replace(WORK, shape=replace(SHAPE, dim=5)).check(server)


@needs_wrk
def test_refused_requests_void_the_run(server):
    with pytest.raises(Void, match="failures"):
        replace(WORK, shape=replace(SHAPE, fields=13)).run(server, seconds=1)


def test_publishing_rewrites_only_its_section(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text("top\n<!-- a -->\nold\n<!-- /a -->\n<!-- b -->\nkept\n<!-- /b -->\n")
    monkeypatch.setattr(report, "PAGE", page)
    report.publish("a", "new")
    assert page.read_text() == "top\n<!-- a -->\nnew\n<!-- /a -->\n<!-- b -->\nkept\n<!-- /b -->\n"
