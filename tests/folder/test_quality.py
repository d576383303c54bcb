import csv

import numpy as np
import polars as pl
import pytest

from fwfm.errors import FwfmError
from fwfm.folder.commands import publish
from fwfm.folder.quality import refuse_worse
from fwfm.folder.state import list_versions
from fwfm.outcomes import Outcomes
from fwfm_export import QualityCheck
from support.bundles import random_bundle
from support.commands import fwfm


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def clicks(seed, rows, bias=-3.0, spread=1.0):
    """Labels, their true logits, and two independent standard errors that a model might make."""
    random = np.random.default_rng(seed)
    logits = random.normal(bias, spread, rows)
    return (random.random(rows) < sigmoid(logits)).astype(np.uint8), logits, *random.normal(size=(2, rows))


def refusal(labels, new, live, sampled_at=1.0):
    try:
        refuse_worse(Outcomes.of(labels, sampled_at=sampled_at), sigmoid(new), sigmoid(live))
    except FwfmError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("rows", "bias", "spread", "noise"), [(300, -2, 1, 0.5), (3000, -1, 5, 1.5), (10_000, -5.5, 1, 0.5)]
)
def test_an_equally_good_model_is_hardly_ever_refused(rows, bias, spread, noise):
    refused = 0
    for seed in range(300):
        labels, logits, first, second = clicks(seed, rows, bias, spread)
        refused += bool(refusal(labels, logits + noise * first, logits + noise * second))
    assert refused <= 2


def test_a_worse_ranking_is_refused_and_a_better_one_is_not():
    labels, logits, *_ = clicks(0, 5000)
    shuffled = np.random.default_rng(0).permutation(logits)
    assert "log loss" in refusal(labels, shuffled, logits)
    assert not refusal(labels, logits, shuffled)


def test_a_loss_too_small_to_matter_passes_however_sure():
    labels, logits, error, _ = clicks(0, 1_000_000)
    assert not refusal(labels, logits + 0.15 * error, logits)


@pytest.mark.parametrize("shift", [-0.25, 0.25])
def test_bids_a_quarter_off_are_refused_though_log_loss_hardly_moves(shift):
    labels, logits, *_ = clicks(0, 300_000, bias=-5)
    assert "calibration" in refusal(labels, logits + shift, logits)


def test_sampled_data_is_weighted():
    labels, logits, *_ = clicks(0, 50_000)
    kept = (labels == 1) | (np.arange(len(labels)) % 10 == 0)
    right, inflated = logits[kept], logits[kept] + np.log(10)
    assert refusal(labels[kept], inflated, right, sampled_at=0.1)
    assert not refusal(labels[kept], right, inflated, sampled_at=0.1)


def test_data_without_clicks_cannot_approve_a_model():
    assert "both clicks and non-clicks" in refusal(np.zeros(9, np.uint8), np.zeros(9), np.zeros(9))


def test_publish_checks_on_a_file(folder, bundle, models, tmp_path):
    truth, random = models["usual"], np.random.default_rng(0)
    rows = [{**row, "click": int(random.random() < truth.probability(row))} for row in truth.rows(500)]
    with (data := tmp_path / "recent.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    publish(bundle("v1"), folder)
    refused = fwfm("publish", bundle("v2", "unrelated"), folder, "--check", data, "--force", check=False)
    assert refused.returncode == 1
    assert "not published: log loss" in refused.stderr
    assert list_versions(folder) == ["v1"]
    assert fwfm("publish", bundle("v3"), folder, "--check", data).stdout == "live: v3\n"


@pytest.mark.parametrize(
    ("shape", "options", "remembered"),
    [
        ("weights", {"weight": "stands_for"}, {}),
        ("weights", {}, {"weight_column": "stands_for"}),
        ("counts", {"label": "taps", "impressions": "shown"}, {}),
    ],
)
def test_the_check_counts_rows_as_what_they_stand_for(folder, tmp_path, shape, options, remembered):
    right = random_bundle(tmp_path / "right", bias=-4, label="click", **remembered)
    inflated = random_bundle(tmp_path / "inflated", bias=-4 + np.log(10), label="click")
    rows = pl.DataFrame(right.rows(3000))
    taps = np.random.default_rng(0).binomial(10, list(map(right.probability, rows.iter_rows(named=True))))
    if shape == "counts":
        rows = rows.with_columns(taps=taps, shown=10)
    else:  # counted once each, these rows would favour the inflated model
        clicked = rows.with_columns(click=1, stands_for=taps).filter(taps > 0)
        rows = pl.concat([clicked, rows.with_columns(click=0, stands_for=10 - taps)])
    rows.write_csv(tmp_path / "recent.csv")
    check = QualityCheck(tmp_path / "recent.csv", **options)
    publish(right.path, folder, check=check)
    with pytest.raises(FwfmError, match="not published: log loss"):
        publish(inflated.path, folder, check=check)
    publish(inflated.path, folder)
    assert publish(right.path, folder, check=check).live == right.version


def test_the_check_reads_a_pipe_and_a_renamed_label(folder, tmp_path):
    old = random_bundle(tmp_path / "old", label="click")
    new = random_bundle(tmp_path / "new", label="tapped")
    publish(old.path, folder)
    rows = pl.DataFrame(old.rows(50)).with_columns(tapped=np.arange(50) % 2, other_flag=np.arange(50) // 25)
    done = fwfm("publish", new.path, folder, "--check", "-", input=rows.write_csv())
    assert "checked on 50 rows with 25 clicks" in done.stderr
