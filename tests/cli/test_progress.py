"""What the long commands show on a terminal, and elsewhere."""

import io
import json
import logging
import os
import pty
import re
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, suppress

import polars as pl
import pytest
from xopen import xopen

import fwfm_export
from fwfm.cli import main
from fwfm_export import progress
from fwfm_export.data import files, open_table
from fwfm_export.simulation import impressions
from support.commands import FWFM


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("progress")
    for seed, name in enumerate(["log.csv", "later.csv"]):
        fwfm_export.simulate(2000, folder / name, seed=seed)
    fwfm_export.train(folder / "log.csv", folder / "model", epochs=1, l2=15)
    return folder


@contextmanager
def terminal(size=(24, 100)):
    """Gives a terminal's stream, and a list that gains all that was written when the block ends."""
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, size)

    def drain():
        received = b""
        with suppress(OSError), os.fdopen(master, "rb", buffering=0) as screen:
            while data := screen.read(4096):
                received += data
        return received.decode()

    written = []
    with ThreadPoolExecutor(1) as pool:
        drained = pool.submit(drain)
        with os.fdopen(slave, "w") as stream:
            yield stream, written
        written.append(drained.result())


def left_on_screen(written):
    lines = []
    for line in written.split("\r\n"):
        shown = ""
        for overwriting in line.split("\r"):
            shown = overwriting + shown[len(overwriting) :]
        lines.append(shown.rstrip())
    return [line for line in lines if line]


def bars(written):
    return set(re.findall(r"\r([a-z' ]+?) +\d+%\|.*?\| \S+ left", written))


@pytest.mark.parametrize("size", [(24, 100), (0, 0)])
def test_score_draws_a_bar_and_wipes_it_for_a_warning_and_an_error(folder, tmp_path, size):
    rows = pl.read_csv(folder / "log.csv", infer_schema=False)
    (tmp_path / "a.csv").write_text(rows.write_csv() + "," * (rows.width - 1) + "\n")
    rows.with_columns(floor_price=pl.lit("free")).write_csv(tmp_path / "b.csv")
    with terminal(size) as (stream, written):
        command = [FWFM, "score", folder / "model", "a.csv", "b.csv"]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=stream, cwd=tmp_path)
    assert bars(written[0]) == {"scoring"}
    warning, error = left_on_screen(written[0])
    assert warning.startswith("a.csv: 1 empty row") and error.startswith("fwfm: b.csv, line 2")
    assert pl.read_csv(io.BytesIO(result.stdout)).shape == (2000, 1)


@pytest.mark.parametrize(
    ("arguments", "jobs"),
    [
        ("train log.csv --out trained --epochs 1", {"reading", "finding features", "encoding", "training"}),
        ("compare log.csv --models lr --epochs 1", {"reading", "training"}),
        ("update model later.csv --out updated", {"reading", "learning"}),
        ("evaluate model log.csv", {"scoring"}),
        ("report model log.csv", {"scoring", "measuring fields", "measuring pairs"}),
    ],
)
def test_bars_leave_no_trace_on_the_screen_or_in_json(folder, monkeypatch, capsys, arguments, jobs):
    monkeypatch.chdir(folder)
    with terminal() as (stream, written), redirect_stderr(stream):
        main([*arguments.split(), "--json"])
    assert bars(written[0]) >= jobs
    assert not [line for line in left_on_screen(written[0]) if "%|" in line]
    assert json.loads(capsys.readouterr().out)


def test_no_bar_is_drawn_among_scores_or_for_python(folder, monkeypatch, caplog):
    with terminal() as (stream, written), redirect_stderr(stream):
        monkeypatch.setattr(sys, "stdout", stream)
        main(["score", str(folder / "model"), str(folder / "log.csv")])
        caplog.set_level(logging.WARNING, "fwfm_export")
        fwfm_export.score(folder / "model", folder / "log.csv")
    assert not bars(written[0]) and len(left_on_screen(written[0])) == 2001


def test_elsewhere_a_long_job_writes_plain_lines_and_a_quick_one_none(folder, monkeypatch, capsys, caplog):
    arguments = ["score", str(folder / "model"), str(folder / "log.csv")]
    main(arguments)
    assert not caplog.messages
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    main(arguments)
    assert caplog.messages == ["scoring: 100%, 00:00 left"]
    assert not capsys.readouterr().err


def test_verbose_adds_the_details(folder, tmp_path, caplog):
    arguments = ["train", str(folder / "log.csv"), "--epochs", "1", "--l2", "15", "--out"]
    main([*arguments, str(tmp_path / "plain")])
    assert "floor_price: numeric" in caplog.text and "site: categorical" not in caplog.text
    main([*arguments, str(tmp_path / "verbose"), "--verbose"])
    assert re.search(r"site: categorical, \d+ features", caplog.text)


def test_batches_say_how_much_of_the_table_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 20_000)
    rows = pl.concat(impressions(3000))
    rows.write_csv(tmp_path / "a.csv")
    rows.write_parquet(tmp_path / "b.parquet")
    rows.write_ndjson(tmp_path / "c.jsonl")
    with xopen(tmp_path / "d.csv.gz", "w", threads=0) as compressed:
        compressed.write(rows.write_csv())
    batches = list(open_table(tmp_path).batches(["site"]))
    done = [batch.done for batch in batches]
    assert done == sorted(done) and 0 < done[0] < 0.1 and done[-1] == 1
    sizes = [path.stat().st_size for path in sorted(tmp_path.iterdir())]
    at_ends = list({batch.file: batch.done for batch in batches}.values())
    assert at_ends == pytest.approx([sum(sizes[: count + 1]) / sum(sizes) for count in range(4)])
