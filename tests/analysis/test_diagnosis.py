"""The report's account of what a model depends on, and of where it is wrong."""

import json

import numpy as np
import polars as pl
import pytest
import torch

from fwfm import load
from fwfm.bundle.manifest import Field
from fwfm.cli import main
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import FwfmError
from fwfm.metrics import entropy
from fwfm_export import evaluate, report, score
from fwfm_export.analysis.importance import _mixed
from fwfm_export.export import write_bundle
from fwfm_export.networks.fwfm import FwFM
from support.bundles import LISTS, list_bundle, random_bundle

ROWS = 40_000


def two_by_two(out, first, second):
    """The logit is −2 plus the product of two fields' embeddings, at features x and y. `idle` has none."""
    vocabulary = Vocabulary.build([Field(name=name) for name in ("a", "b", "idle")], [["x", "y"]] * 3)
    embeddings = torch.tensor([0, *first, 0, *second, 0, 0, 0], dtype=torch.float32)[:, None]
    write_bundle(
        out, FwFM(3, embeddings, torch.ones(3), "lw", torch.zeros(9), -2.0), vocabulary, model="fwfm-lw"
    )
    return out


def write_log(path, bundle, rates=lambda rows, scores: scores):
    random = np.random.default_rng(0)
    rows = pl.DataFrame({name: random.choice(["x", "y"], ROWS) for name in ("a", "b", "idle")})
    rows.write_csv(path)
    scores = score(bundle, path)["probability"].to_numpy()
    rows = rows.with_columns(click=(random.random(ROWS) < rates(rows, scores)).astype(int))
    rows.write_csv(path)
    return rows


@pytest.mark.parametrize(
    ("second", "effect"), [((1, -1), 1), ((1.5, 0.5), 0.5), ((1.05, 0.95), 0.05), ((1, 1), 0)]
)
def test_pair_terms_that_only_carry_one_fields_effect_are_negligible(tmp_path, second, effect):
    bundle = two_by_two(tmp_path / "bundle", (1, -1), second)
    write_log(tmp_path / "log.csv", bundle)
    numbers = report(bundle, tmp_path / "log.csv", tmp_path / "page.html")
    assert numbers["pairs"][0]["strength"] == pytest.approx(1, abs=0.01)
    assert numbers["pair_effect"] == pytest.approx(effect, rel=0.03, abs=1e-5)
    page = (tmp_path / "page.html").read_text()
    assert numbers["pair_effects_negligible"] == ("Pair effects are negligible" in page) == (effect < 0.1)
    assert not numbers["no_better_than_base_rate"]
    assert "no better than" not in page


@pytest.mark.parametrize("summed", [False, True])
def test_importance_is_the_loss_from_shuffling_a_field(tmp_path, summed):
    bundle = two_by_two(tmp_path / "bundle", (1, -1), (1, 1))
    rows = write_log(tmp_path / "log.csv", bundle)
    if summed:  # rows that have "x" stand for 10 impressions each, and the others for 1
        groups = rows.with_columns(
            group=pl.int_range(pl.len()).over("a") // pl.when(a="x").then(10).otherwise(1)
        )
        counts = groups.group_by("a", "group", maintain_order=True).agg(
            pl.first("b", "idle"), clicks=pl.sum("click"), impressions=pl.len()
        )
        counts.drop("group").write_csv(tmp_path / "log.csv")
    high, low = 1 / (1 + np.exp([1, 3]))
    divergence = (high - low) * 2  # between the two rates, both ways: their difference times their logits'
    a, b, idle = report(bundle, tmp_path / "log.csv")["fields"]
    assert a["importance"] == pytest.approx(divergence / 4 / entropy((high + low) / 2), rel=0.08)
    assert 0 < a["importance_error"] < a["importance"] / 10
    assert (b["importance"], idle["importance"]) == (0, 0)


def test_mixed_rows_take_whole_lists(tmp_path):
    bundle = list_bundle(tmp_path / "bundle")
    model = load(bundle.path)
    own, donors = bundle.rows(40, 1), bundle.rows(40, 2)
    borrowed = np.random.default_rng(0).random((40, len(bundle.features))) < 0.5
    types = {name: pl.List(pl.String) if name in LISTS else pl.String for name in bundle.features}
    mixed = _mixed(*(model.vocabulary.encode(pl.DataFrame(rows, types)) for rows in (own, donors)), borrowed)
    expected = [
        bundle.probability(
            {name: (donor if taken else row)[name] for name, taken in zip(row, mask, strict=True)}
        )
        for row, donor, mask in zip(own, donors, borrowed, strict=True)
    ]
    assert model.scorer.probabilities(mixed) == pytest.approx(expected, rel=1e-4)


def test_a_model_that_does_not_fit_is_said_to_be_no_better_than_the_base_rate(tmp_path, caplog):
    bundle = two_by_two(tmp_path / "bundle", (1, -1), (1, 1))
    write_log(tmp_path / "log.csv", bundle, lambda rows, scores: 0.15)
    numbers = report(bundle, tmp_path / "log.csv", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert numbers["no_better_than_base_rate"]
    assert "no better than the base rate" in page
    assert "no better than the base rate" in caplog.text
    assert f"Normalised entropy</dt><dd>{numbers['metrics']['normalized_entropy']:.4f}" in page


def test_segments_are_those_of_evaluate_and_only_the_wrong_ones_are_marked(tmp_path, capsys):
    bundle, log = two_by_two(tmp_path / "bundle", (1, -1), (1, 1)), tmp_path / "log.csv"
    rows = write_log(log, bundle, lambda rows, scores: np.where(np.arange(ROWS) < 1000, 2, 1) * scores)
    places = np.where(np.arange(ROWS) < 1000, "<b>small</b>", (np.arange(ROWS) % 20).astype(str))
    rows.with_columns(place=places).write_csv(log)
    main(["report", str(bundle), str(log), "--by", "place", "--json", "--out", str(tmp_path / "page.html")])
    segments = json.loads(capsys.readouterr().out)["segments"]
    for found, expected in zip(segments, evaluate(bundle, log, by="place").segments, strict=True):
        assert expected.model_dump().items() <= found.items()
    assert [each["by"] for each in segments if each["miscalibrated"]] == [{"place": "<b>small</b>"}]
    assert segments[-1]["calibration"] == pytest.approx(0.5, abs=0.07)
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;small&lt;/b&gt;" in page  # listed, though it is the smallest
    assert "and 8 smaller" in page
    assert list(report(bundle, log, by="a,b")["segments"][0]["by"]) == ["a", "b"]
    with pytest.raises(FwfmError, match="nowhere"):
        report(bundle, log, by="nowhere")


def test_default_segments_are_of_the_most_important_fields_and_show_no_ids(tmp_path):
    features = {f"f{place}": ["a", "b", "c"] for place in range(6)} | {
        "user": [f"id-{n}" for n in range(101)]
    }
    bundle = random_bundle(tmp_path / "bundle", features=features)
    rows = bundle.rows(1000)
    clicks = np.random.default_rng(0).random(1000) < list(map(bundle.probability, rows))
    pl.DataFrame(rows).with_columns(click=clicks).write_csv(tmp_path / "log.csv")
    numbers = report(bundle.path, tmp_path / "log.csv", tmp_path / "page.html")
    ranked = [field["name"] for field in sorted(numbers["fields"], key=lambda field: -field["importance"])]
    assert "user" in ranked[:4]
    shown = list(dict.fromkeys(name for segment in numbers["segments"] for name in segment["by"]))
    assert shown == [name for name in ranked if name != "user"][:4]
    assert "id-" not in (tmp_path / "page.html").read_text().replace("grid-", "")
    assert sum(segment["rows"] for segment in numbers["segments"]) == 4 * 1000
