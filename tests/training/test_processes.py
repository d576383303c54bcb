"""Training under torchrun, with real processes on loopback."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import polars as pl
import psutil
import pytest

import fwfm
import fwfm_export
from fwfm_export.simulation import impressions

ROWS = 40_000
# The command, with so much room for rare features. A large log outgrows the usual room.
PROGRAM = """
from fwfm.cli import run
from fwfm_export.training import sightings
sightings.MOST_WAITING = {room}
run()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A log with rare features, a list, and a word for missing that only one share can have."""
    folder = tmp_path_factory.mktemp("shared")
    random = np.random.default_rng(0)
    log = pl.concat(impressions(2 * ROWS, seed=2)).with_columns(
        page=random.integers(ROWS // 4, size=2 * ROWS),
        price=pl.Series(random.random(2 * ROWS).round(3)).cast(pl.String).scatter([5], "NA"),
        tags=pl.Series([f"t{a}|t{b}" if a else f"t{b}" for a, b in random.integers(9, size=(2 * ROWS, 2))]),
    )
    log[:ROWS].write_csv(folder / "log.csv")
    log[ROWS:].write_csv(folder / "test.csv")
    return folder


def torchrun(folder, processes, *arguments, program=("-m", "fwfm")):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [f"--nproc-per-node={processes}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *launch, *program, "train", "log.csv", *arguments],
        cwd=folder,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.parametrize(("count", "room", "allowed"), [(2, 1000, 1.005), (3, 10**6, 1.003)])
def test_several_processes_learn_what_one_does(folder, tmp_path, count, room, allowed):
    """On so few rows, the seed alone moves one process's loss by 0.5%."""
    options = ["--valid", "test.csv", "--l2", "15", "--min-count", "6", "--json"]
    program = tmp_path / "program.py"
    program.write_text(PROGRAM.format(room=room))
    with torchrun(folder, count, "--out", tmp_path / "several", *options, program=[program]) as job:
        printed, log = job.communicate()
    assert job.returncode == 0, log
    alone = fwfm_export.train(
        folder / "log.csv", tmp_path / "one", valid=folder / "test.csv", l2=15, min_count=6
    )
    valid = json.loads(printed)["valid"]
    assert valid["log_loss"] < allowed * alone.valid.log_loss
    assert valid["calibration"] == pytest.approx(alone.valid.calibration, abs=0.01)
    assert fwfm.load(tmp_path / "several").manifest.training.rows == ROWS

    one, several = (
        json.loads((tmp_path / name / "vocabulary.json").read_text()) for name in ("one", "several")
    )
    assert list(one) == list(several)
    for name in one.keys() - {"price"}:  # whose edges are those of the first share
        assert sorted(one[name]) == sorted(several[name])


def test_the_rows_that_each_process_holds_out_are_judged_together_and_the_model_can_be_updated(folder):
    with torchrun(folder, 2, "--out", "two", "--l2", "15", "--epochs", "4", "--json") as job:
        printed, log = job.communicate()
    assert job.returncode == 0, log
    assert json.loads(printed)["valid"]["rows"] == pytest.approx(ROWS / 10, abs=2)
    updated = fwfm_export.update(folder / "two", folder / "test.csv", folder / "updated")
    assert updated.before.auc > 0.7 and updated.before.calibration == pytest.approx(1, abs=0.1)


def test_a_process_that_dies_ends_the_job_with_no_bundle(folder):
    before = set(folder.iterdir())
    with torchrun(folder, 2, "--out", "never", "--batch-size", "8") as job:
        next(line for line in job.stderr if " features (--min-count" in line)
        launcher = psutil.Process(job.pid)
        first, second = sorted(launcher.children(), key=lambda child: child.environ()["RANK"])
        launcher.suspend()  # so that the first finds out by itself, as it must on another machine
        try:
            second.kill()
            message = next(line for line in job.stderr if line.startswith(("fwfm: ", "Traceback")))
        finally:
            launcher.resume()
        job.communicate()
    assert "another of its processes has ended" in message
    assert job.returncode != 0 and not first.is_running()
    assert set(folder.iterdir()) == before
