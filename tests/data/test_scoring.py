import csv
import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fwfm
from fwfm.bundle.manifest import Training
from fwfm.cli import main
from fwfm.errors import FwfmError
from fwfm.metrics import measure
from fwfm.outcomes import Outcomes
from fwfm_export import evaluate, score, train
from fwfm_export.data import files
from fwfm_export.simulation import impressions
from support.bundles import random_bundle
from support.commands import fwfm as command

HEADER = "site,gender,ad,advertiser,mobile"
ROW = "nba.com,m,7,nike,true"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    training = Training(rows=1, parameters=1, epochs=1, options={"null_token": "\\N"})
    return random_bundle(tmp_path_factory.mktemp("scoring") / "bundle", label="won", training=training)


@pytest.fixture(scope="module")
def model(bundle):
    return fwfm.load(bundle.path)


def probabilities(model, path, **options):
    return score(model, path, **options)["probability"].to_list()


@pytest.mark.parametrize("writer", ["write_csv", "write_ndjson", "write_parquet"])
def test_columns_go_by_name_and_rows_keep_their_order(writer, bundle, model, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 500)
    rows = bundle.rows(300)
    frame = pl.DataFrame(rows, infer_schema_length=None).with_row_index("id")
    getattr(frame.select(frame.columns[::-1]).rename(str.upper), writer)(tmp_path / "log")
    scored = score(model, tmp_path / "log", keep=["id", "Site"])
    assert scored.columns == ["id", "Site", "probability"]
    assert scored["id"].cast(int).to_list() == list(range(300))
    assert scored["Site"].fill_null("").to_list() == [row["site"] or "" for row in rows]
    np.testing.assert_allclose(scored["probability"], [bundle.probability(row) for row in rows], atol=1e-6)


def test_the_command_prints_scores_that_read_back_exactly(bundle, model):
    rows = bundle.rows(200)
    printed = command("score", bundle.path, "-", input=pl.DataFrame(rows).write_csv()).stdout.splitlines()
    assert printed[0] == "probability"
    assert np.array_equal(np.float32(printed[1:]), model.predict(rows))


def test_scoring_needs_no_torch():
    check = "import sys, fwfm_export.scoring, fwfm_export.simulation; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_row_without_values_is_scored_unless_it_lacks_its_label_too(bundle, model, write, caplog):
    (expected,) = probabilities(model, write(f"{HEADER}\n{ROW}\n"))
    nothing = pytest.approx(bundle.probability({}), abs=1e-6)
    expected = pytest.approx(expected, abs=1e-6)
    assert probabilities(model, write(f"{HEADER}\n,,,,\n\n{ROW}\n,,,,\n")) == [nothing, expected, nothing]
    assert "2 empty row(s) read with every field missing, from line 2" in caplog.text
    assert probabilities(model, write(f"won,{HEADER}\n0,,,,,\n,,,,,\n,{ROW}\n")) == [nothing, expected]
    assert "1 empty row(s) skipped, from line 3" in caplog.text


def test_format_1_takes_its_null_token_from_its_training(bundle, write):
    model = fwfm.load(bundle.path)
    model.manifest = model.manifest.model_copy(update={"format": 1})
    path = write(f"{HEADER}\n\\N,,,,\n")
    assert probabilities(model, path) == pytest.approx([bundle.probability({})], abs=1e-6)
    assert probabilities(model, path, null_token="?") == pytest.approx(
        [bundle.probability({"site": "x"})], abs=1e-6
    )


def test_an_absent_field_is_an_error(model, write):
    with pytest.raises(FwfmError, match="no column 'mobile'"):
        score(model, write("site,gender,ad,advertiser\na,b,c,d\n"))


def test_a_refused_value_is_named_with_its_row(model, tmp_path):
    frame = pl.DataFrame({name: ["x", "x"] for name in HEADER.split(",")}).with_columns(
        ad=pl.Series([1.0, 2.0**60])
    )
    frame.write_parquet(tmp_path / "log.parquet")
    with pytest.raises(FwfmError, match=r"log\.parquet, row 2, column 'ad': .*lost digits"):
        score(model, tmp_path / "log.parquet")


def test_a_respelt_column_is_pointed_out(model, write, caplog):
    score(model, write(HEADER + "\nnba.com,m,7E+00,nike,true" * 30))
    assert "most values of ad (100%) are new to the model" in caplog.text


def test_a_blank_column_is_pointed_out(model, write, caplog):
    score(model, write(HEADER + "\n,m,7,nike,true" * 30))
    assert "most values of site (100%) are missing" in caplog.text


def test_a_no_break_space_is_trimmed_as_a_space_is(model, write):
    assert len(set(probabilities(model, write(f"{HEADER}\n{ROW}\n\u00a0{ROW}\u00a0\n")))) == 1


def test_a_file_with_no_header_in_another_encoding_is_read_by_the_commands(bundle, model, write, capsys):
    path = write(f"1,{ROW},é\n0,{ROW},è\n".encode("cp1252"))
    options = ["--columns", f"won,{HEADER},note", "--encoding", "cp1252"]
    main(["evaluate", str(bundle.path), *options, str(path), "--by", "note", "--json"])
    assert [each["by"]["note"] for each in json.loads(capsys.readouterr().out)["segments"]] == ["è", "é"]
    main(
        [
            "score",
            str(bundle.path),
            str(path),
            "--keep",
            "note",
            "--out",
            str(out := path.with_name("out")),
            *options,
        ]
    )
    assert pl.read_csv(out)["note"].to_list() == ["é", "è"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_full_disk_is_a_message(name, bundle, write, tmp_path):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(SystemExit, match="No space left"):
        main(
            [
                "score",
                str(bundle.path),
                str(write(HEADER + f"\n{ROW}" * 9000)),
                "--keep",
                "site",
                "--out",
                str(tmp_path / name),
            ]
        )


def test_no_rows_give_a_header(model, write, tmp_path):
    score(model, write(HEADER), out=tmp_path / "out.csv", keep=["ad"])
    assert (tmp_path / "out.csv").read_text() == "ad,probability\n"
    with pytest.raises(FwfmError, match="no rows"):
        evaluate(model, write(f"won,{HEADER}"))


def test_kept_text_is_never_a_formula_in_csv_and_exact_in_parquet(model, write, tmp_path):
    notes = ["=1+1", "+49", "-A1+B1", "@x", " =1", "\tx", "-5", "-Zq_3-x", "007", 'a,"b"\nc']
    text = io.StringIO()
    csv.writer(text).writerows([["=note", *HEADER.split(",")], *([note, *ROW.split(",")] for note in notes)])
    for name in ("out.csv.gz", "out.parquet"):
        score(model, write(text.getvalue()), out=tmp_path / name, keep=["=note"])
    with gzip.open(tmp_path / "out.csv.gz", "rt", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == [
            "'=note",
            *("'" + note for note in notes[:6]),
            *notes[6:],
        ]
    assert pl.read_parquet(tmp_path / "out.parquet")["=note"].to_list() == notes


def test_a_kept_column_becomes_text_where_files_differ(model, write, tmp_path):
    pl.read_csv(write(f"id,{HEADER}\n1,{ROW}\n")).write_parquet(typed := tmp_path / "typed.parquet")
    assert score(model, typed, keep=["id"])["id"].to_list() == [1]
    assert score(model, [typed, write(f"id,{HEADER}\nx,{ROW}\n")], keep=["id"])["id"].to_list() == ["1", "x"]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_late_fault_leaves_the_old_output_and_nothing_else(name, model, write, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 100)
    out, data = write("yesterday", name), write(f"{HEADER}\n" + f"{ROW}\n" * 100 + "short\n")
    with pytest.raises(FwfmError, match="line 102"):
        score(model, data, out=out)
    assert out.read_text() == "yesterday"
    assert set(tmp_path.iterdir()) == {out, data}


def test_the_output_never_replaces_an_input(bundle, write, tmp_path):
    data = write(f"{HEADER}\n{ROW}\n")
    (tmp_path / "link.csv").symlink_to(data)
    for out in (data, tmp_path / "link.csv", bundle.path / "manifest.json", bundle.path / "model.onnx"):
        with pytest.raises(FwfmError, match="give --out another name"):
            score(bundle.path, data, out=out)
    assert data.read_text() == f"{HEADER}\n{ROW}\n"


def test_evaluate_measures_the_models_own_label(bundle, model, tmp_path, capsys):
    rows = bundle.rows(500)
    scores = model.predict(rows)
    won = np.random.default_rng(0).random(500) < scores
    pl.DataFrame(rows).with_columns(won=won, click=~won).write_csv(path := tmp_path / "log.csv")
    main(["evaluate", str(bundle.path), str(path), "--sampled-at", "0.5", "--json"])
    assert json.loads(capsys.readouterr().out) == pytest.approx(
        measure(Outcomes.of(won, sampled_at=0.5), scores).model_dump()
    )
    assert evaluate(model, path, label="click").auc == pytest.approx(
        1 - measure(Outcomes.of(won), scores).auc
    )


@pytest.mark.parametrize("rate", [0, 1.5, float("nan")])
def test_evaluate_refuses_a_rate_that_is_no_share(rate, model, write):
    with pytest.raises(FwfmError, match="--sampled-at"):
        evaluate(model, write(f"won,{HEADER}\n1,{ROW}\n"), sampled_at=rate)


def test_evaluate_takes_no_field_for_the_label(model, write):
    with pytest.raises(FwfmError, match="no label column"):
        evaluate(model, write(f"{HEADER}\n{ROW}\nnba.com,m,7,nike,false\n"))


def test_training_on_a_spreadsheets_file_gives_the_clean_files_model(tmp_path, write):
    log = next(impressions(1500)).select("click", "site", "hour", pl.col("floor_price") * 1000.5)
    saved = log.with_columns(pl.col("hour").cast(float).cast(str)).rename(lambda name: f"{name.upper()} ")
    text = saved.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    paths = write(log.write_csv(), "clean.csv"), write(f"\ufeffClicks;;;\r\n\r\n{text};;;\r\n", "saved.csv")
    scores = []
    for path in paths:
        train(path, out=path.with_suffix(""), epochs=1, seed=0)
        scores += [probabilities(path.with_suffix(""), data) for data in paths]
    assert len(set(scores[0])) > 100
    assert all(each == scores[0] for each in scores)
