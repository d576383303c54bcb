"""Each guard on either side of its limits, with records written by hand. test_trained.py has real ones."""

import re
import shutil
from pathlib import Path

import pytest

from fwfm import FwfmError, publish, rollback, status
from fwfm.bundle.manifest import Metrics, Training, Trial, Update
from fwfm.cli import main
from fwfm.folder.state import list_versions

BASE_LOSS = 0.2


def metrics(entropy):
    return Metrics(
        auc=1.5 - entropy,
        log_loss=entropy * BASE_LOSS,
        calibration=1,
        normalized_entropy=entropy,
        rows=10_000,
    )


def trained(entropy=0.85, error=0.005, **records):
    """`error` is in units of normalised entropy."""
    usual = {"rows": 100_000, "parameters": 1, "epochs": 1, "click_rate": 0.04, "valid_clicks": 400}
    return Training(valid=metrics(entropy), valid_error=error * BASE_LOSS, **usual | records)


def updated(*ancestors, entropy=0.85, parent=0.85, error=0.005, wild=False, **records):
    trial = Trial(new=metrics(entropy), old=metrics(parent), error=error * BASE_LOSS, clicks=400)
    update = Update(
        parent=ancestors[0],
        number=len(ancestors),
        before=trial.old,
        trial=trial,
        added=0,
        dropped=0,
        wild=wild,
    )
    return trained(entropy, error, update=update, ancestors=ancestors, **records)


@pytest.fixture
def objections(folder, bundle):
    """Publishes a version, and gives the guards that refused it."""

    def attempt(version, training=None, *, model="usual", label="click", ignored=(), **options):
        path = bundle(version, model, training=training, label=label, ignored=ignored)
        before = status(folder) if folder.exists() else None
        try:
            publish(path, folder, **options)
        except FwfmError as error:
            assert before == (status(folder) if folder.exists() else None)
            guards = re.findall(r"^  (\S+) guard: ", str(error), re.MULTILINE)
            assert guards, error
            return guards
        assert version in (status(folder)["live"], status(folder)["canary"])
        return []

    return attempt


@pytest.mark.parametrize(
    ("live", "new", "rate", "refused"),
    [
        ("click", "conversion", 0.04, True),
        ("clicked", "post_click_purchase", 0.04, True),
        ("conversion", "click", 0.04, True),
        ("label", "label", 0.004, True),
        ("label", "label", 0.4, True),  # such as a sampled log with no --sampled-at
        ("click", "retained", 0.025, True),
        ("click", "click", 0.025, False),
        ("click", "CLICK", 0.06, False),
        ("click", "is_clicked", 0.037, False),
        ("label", "tapped", 0.044, False),
        ("conversion", "converted", 0.04, False),
    ],
)
def test_another_event_is_refused_and_another_name_is_not(objections, live, new, rate, refused):
    objections("v1", trained(), label=live)
    assert objections("v2", trained(click_rate=rate), label=new) == ["label"] * refused


def test_two_labels_of_one_log_are_different_events(objections):
    objections("v1", trained())
    assert objections("v2", trained(), label="engaged", ignored=("click",)) == ["label"]


def test_the_rates_of_small_logs_may_differ_by_luck(objections):
    objections("v1", trained(rows=300, valid_clicks=1))
    assert objections("v2", trained(rows=300, valid_clicks=1, click_rate=0.015)) == []


def test_models_with_no_records_pass_and_judge_nobody(objections):
    assert objections("v1", trained()) == []
    assert objections("imported", label=None) == []
    assert objections("v2", trained(click_rate=0.001), label="conversion") == []


def test_a_live_bundle_of_format_1_guards_its_click_rate(folder, objections):
    old = Path(__file__).parents[1] / "model/format-1/bundle"
    publish(old, folder)
    assert objections("rare", trained(click_rate=0.004)) == ["new-field", "label"]
    assert objections("alike", trained()) == ["new-field"]


@pytest.mark.parametrize(
    ("entropy", "error", "refused"),
    [(1.1, 0.01, True), (1.1, 0.05, False), (1.01, 0.001, False), (1.0, 0.0001, False)],
)
def test_only_a_model_clearly_worse_than_the_base_rate_is_refused(objections, entropy, error, refused):
    assert objections("v1", trained(entropy, error)) == ["base-rate"] * refused


@pytest.mark.parametrize(
    ("live", "new", "refused"),
    [
        (trained(), trained(1.0), True),
        (trained(), trained(0.97), False),
        (trained(), trained(1.0, valid_clicks=20), False),
        (trained(0.99), trained(1.0), False),
        (trained(0.9, error=0.04), trained(1.0), False),
    ],
)
def test_a_model_that_learnt_nothing_does_not_replace_a_good_one(objections, live, new, refused):
    objections("v1", live)
    assert objections("v2", new) == ["base-rate"] * refused


@pytest.mark.parametrize(
    ("update", "refused"),
    [
        ({"entropy": 0.9}, True),
        ({"entropy": 0.9, "error": 0.03}, False),
        ({"entropy": 0.855, "error": 0.0001}, False),
        ({"entropy": 1.5, "parent": 1.6}, False),
        ({"entropy": 3, "parent": 3, "wild": True}, False),
        ({"click_rate": 0.01}, False),
    ],
)
def test_an_update_answers_only_to_its_parent(objections, update, refused):
    objections("v1", trained())
    assert objections("v2", updated("v1", **update)) == ["parent"] * refused


def test_an_update_of_an_unpublished_model_answers_to_the_base_rate_too(objections):
    objections("v1", trained())
    assert objections("v3", updated("v2", "v1", entropy=1.5, parent=1.6)) == ["base-rate"]
    assert objections("v4", updated("v2", "v1", entropy=3, parent=3, wild=True)) == []


def test_what_was_forced_does_not_stop_its_updates(objections):
    assert objections("v1", trained(interrupted=True)) == ["interrupted"]
    assert objections("v2", updated("v1", interrupted=True)) == ["interrupted"]
    objections("v1", trained(interrupted=True), force=True)
    assert objections("v2", updated("v1", interrupted=True)) == []


def test_a_stale_update_does_not_undo_a_retraining(objections):
    objections("v1", trained())
    objections("retrained", trained())
    assert objections("v2", updated("v1")) == ["stale"]
    assert objections("v3", updated("v2", "v1")) == ["stale"]
    assert objections("other2", updated("other1")) == []  # a new line, updated before it was published


def test_of_two_updates_of_one_parent_the_second_must_know_what_the_first_does(objections):
    objections("v1", trained())
    objections("a", updated("v1", learnt_files=("1h",)))
    assert objections("b", updated("v1", learnt_files=("2h",))) == ["stale"]
    assert objections("c", updated("v1", learnt_files=("1h", "2h"))) == []


def test_updates_may_skip_publishing_or_go_on_from_the_canary(objections):
    objections("v1", trained())
    assert objections("v3", updated("v2", "v1")) == []
    objections("v4", updated("v3", "v2", "v1"), canary=5)
    assert objections("v5", updated("v4", "v3", "v2", "v1"), canary=5) == []


def test_releasing_the_hold_disarms_nothing_else(folder, objections):
    objections("v1", trained())
    objections("v2", trained())
    rollback(folder)
    assert objections("v3", trained()) == ["hold"]
    assert objections("v2", trained(), release_hold=True) == ["rolled-back"]
    assert objections("wide", trained(), model="wider", release_hold=True) == ["new-field"]
    assert objections("poor", trained(1.5), release_hold=True) == ["base-rate"]
    assert objections("v3", trained(), release_hold=True) == []
    assert not status(folder)["held"]


def test_publishing_the_live_version_releases_the_hold_and_changes_nothing_else(folder, objections):
    objections("v1", trained(1.5, interrupted=True), force=True)
    objections("v2", trained())
    rollback(folder)
    assert objections("v1", trained(1.5, interrupted=True), release_hold=True) == []
    assert objections("v2", trained()) == ["rolled-back"]


def test_only_force_restores_a_rolled_back_version_or_its_updates_even_once_it_is_deleted(folder, objections):
    objections("v1", trained())
    objections("bad", updated("v1"))
    rollback(folder)
    objections("v2", updated("v1"), release_hold=True, keep=1)
    assert list_versions(folder) == ["v1", "v2"]
    assert objections("bad", updated("v1")) == ["rolled-back"]
    assert objections("child", updated("bad", "v1"), canary=5) == ["rolled-back"]
    assert objections("grandchild", updated("child", "bad", "v1")) == ["rolled-back"]
    objections("child", updated("bad", "v1"), force=True)
    assert objections("grandchild", updated("child", "bad", "v1")) == []
    objections("bad", updated("v1"), force=True)
    assert objections("bad", updated("v1")) == []


def test_a_rolled_back_canary_stays_out_and_a_replaced_one_does_not(folder, objections):
    objections("v1")
    objections("replaced", canary=5)
    objections("bad", canary=5)
    rollback(folder)
    assert objections("bad", canary=1, release_hold=True) == ["rolled-back"]
    assert objections("replaced", release_hold=True) == []


def test_rollback_to_marks_all_that_it_leaves_behind(folder, objections):
    def marked():
        return sorted(each["name"] for each in status(folder)["versions"] if each["rolled_back"])

    for version in ("v1", "v2", "v3"):
        objections(version)
    objections("v4", canary=5)
    rollback(folder, to="v1")
    assert marked() == ["v2", "v3", "v4"]
    rollback(folder, to="v2")
    assert marked() == ["v1", "v3", "v4"]


def test_a_rolled_back_version_is_known_under_any_name(folder, bundle, objections):
    bundle("v1", at=folder / "1")
    bundle("v2", at=folder / "2")
    rollback(folder)
    assert objections("v2", release_hold=True) == ["rolled-back"]
    with pytest.raises(FwfmError, match="rolled-back guard"):
        publish(shutil.copytree(folder / "2", folder / "3"), folder, release_hold=True)


def test_force_names_each_guard_that_it_overrides(folder, objections, caplog):
    objections("v1", trained())
    objections("v2", trained())
    rollback(folder)
    faulty = {"training": trained(1.5, interrupted=True), "model": "wider", "label": "conversion"}
    guards = ["hold", "new-field", "interrupted", "label", "base-rate"]
    assert objections("v3", **faulty) == guards
    assert objections("v3", **faulty, force=True) == []
    assert re.findall(r"--force overrode the (\S+) guard", caplog.text) == guards


def test_status_shows_figures_only_from_the_live_versions_rows(folder, objections, capsys):
    objections("lucky", trained(0.7, valid_id="easy rows"))
    objections("unknown", trained(0.75))
    objections("like", trained(0.88, valid_id="hard rows"))
    objections("live", trained(0.85, valid_id="hard rows"))
    objections("next", updated("live", entropy=0.78, parent=0.8, valid_id="later rows"), canary=5)
    main(["status", str(folder)])
    lines = {line.split()[0]: line.split("+00:00  ")[1] for line in capsys.readouterr().out.splitlines()[-5:]}
    assert lines == {
        "next": "update 1: log loss -2.5% against its parent",
        "live": "auc 0.6500  log_loss 0.1700  normalized_entropy 0.8500",
        "like": "auc 0.6200  log_loss 0.1760  normalized_entropy 0.8800",
        "unknown": "not comparable",
        "lucky": "not comparable",
    }
