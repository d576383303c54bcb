"""`evaluate` by segment and on logged scores, and the data options of the commands that score."""

import json

import numpy as np
import polars as pl
import pytest

import fwfm
from fwfm.cli import main
from fwfm.errors import FwfmError
from fwfm.metrics import measure
from fwfm.outcomes import Outcomes
from fwfm_export import evaluate, score
from fwfm_export.data import files
from support.bundles import list_bundle

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.random(300)
LOGGED = pl.DataFrame(
    {
        "click": RANDOM.random(300) < SCORES,
        "p": SCORES,
        "version": RANDOM.choice(["live", "canary", ""], 300, p=[0.6, 0.3, 0.1]),
        "slot": RANDOM.choice(["1", "1.0", "2"], 300),
        "n": RANDOM.integers(1, 30, 300),
    }
)


def expected(frame, weights=None):
    return measure(Outcomes.of(frame["click"], weights=weights), frame["p"].to_numpy()).model_dump()


def test_logged_scores_are_judged_by_segment_with_no_bundle(write, capsys, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 500)
    main(
        [
            "evaluate",
            "--scores",
            "p",
            str(write(LOGGED.write_csv())),
            "--by",
            "version",
            "--weight",
            "n",
            "--json",
        ]
    )
    printed = json.loads(capsys.readouterr().out)
    segments = printed.pop("segments")
    assert printed == pytest.approx(expected(LOGGED, LOGGED["n"]))
    assert [segment.pop("by") for segment in segments] == [{"version": v} for v in ("live", "canary", None)]
    canary = LOGGED.filter(version="canary")
    assert segments[1] == pytest.approx(expected(canary, canary["n"]))


def test_segments_follow_the_value_rule_and_are_printed_as_a_table(write, capsys):
    path = write(LOGGED.write_csv())
    segments = evaluate(None, path, scores="p", by="slot,version").segments
    assert len(segments) == 6 and segments[0].by == {"slot": "1", "version": "live"}
    assert "segments" not in evaluate(None, path, scores="p").model_dump()
    main(["evaluate", str(path), "--by", "slot", "--scores", "p"])
    header, first, _ = (line.split() for line in capsys.readouterr().out.splitlines()[-3:])
    assert header == ["slot", "auc", "log_loss", "calibration", "normalized_entropy", "rows"]
    assert (first[0], first[-1]) == ("1", str((LOGGED["slot"] != "2").sum()))


def test_scores_no_better_than_the_base_rate_are_called_so(write, caplog):
    assert evaluate(None, write(LOGGED.write_csv()), scores="p").normalized_entropy < 0.9
    assert not caplog.text
    constant = LOGGED.with_columns(p=pl.col("click").mean())
    assert evaluate(None, write(constant.write_csv()), scores="p").normalized_entropy == pytest.approx(1)
    assert "no better than the base rate" in caplog.text


@pytest.mark.parametrize("bad", ["1.5", "", "high"])
def test_a_logged_score_that_is_no_probability_is_named(bad, write):
    with pytest.raises(FwfmError, match="line 3: 'p' must be a probability"):
        evaluate(None, write(f"click,p\n1,0.5\n0,{bad}\n"), scores="p")


def test_a_bundle_and_logged_scores_exclude_each_other(bundle, write):
    with pytest.raises(SystemExit, match="leave out the bundle"):
        main(["evaluate", str(bundle.path), str(write(LOGGED.write_csv())), "--scores", "p"])


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    """A model with list fields, rows for it, and their scores as requests."""
    bundle = list_bundle(tmp_path_factory.mktemp("lists") / "bundle")
    rows = bundle.rows(300)
    model = fwfm.load(bundle.path)
    return model, pl.DataFrame(rows, infer_schema_length=None), model.predict(rows)


@pytest.mark.parametrize(
    ("writer", "separator", "options"),
    [
        ("write_parquet", None, {}),
        ("write_ndjson", None, {}),
        ("write_csv", "|", {}),
        ("write_csv", ",", {"lists": ["tags,segments=,"]}),
    ],
)
def test_lists_score_as_in_a_request(writer, separator, options, listed, tmp_path):
    model, frame, scores = listed
    if separator:
        frame = frame.with_columns(pl.col("tags", "segments").list.join(separator))
    getattr(frame.with_columns(click=0), writer)(tmp_path / "log")
    np.testing.assert_allclose(score(model, tmp_path / "log", **options)["probability"], scores, atol=1e-6)


def test_a_list_is_in_each_members_segment_and_is_kept_as_joined_text(listed, tmp_path):
    model, frame, _ = listed
    tags = [["x", "y", "x"], ["y"], [], ["y"]]
    frame.head(4).with_columns(tags=pl.Series(tags), click=0).write_ndjson(path := tmp_path / "log")
    found = [(segment.by["tags"], segment.rows) for segment in evaluate(model, path, by=["tags"]).segments]
    assert found == [("y", 3), ("x", 1), (None, 1)]
    score(model, path, keep=["tags"], out=tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["tags"].to_list() == ["x|y|x", "y", None, "y"]


def test_a_list_for_a_field_that_is_none_is_refused(bundle, write):
    row = dict.fromkeys(bundle.features, "a")
    path = write("\n".join(map(json.dumps, [row, row | {"site": ["a", "b"]}])))
    with pytest.raises(FwfmError, match="line 2, column 'site': a list"):
        score(bundle.path, path)
    with pytest.raises(FwfmError, match="'site' is no list"):
        score(bundle.path, path, lists="site")
