import json
import shutil

import pytest

from fwfm.errors import FwfmError
from fwfm.folder.commands import promote, publish, rollback
from fwfm.folder.state import list_versions, read_selection
from fwfm.folder.status import status
from support.commands import fwfm


def serving(folder):
    selection = read_selection(folder)
    return selection.live[0], selection.canary


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_canary_is_promoted(folder, bundle):
    publish(bundle("v1"), folder)
    publish(bundle("v2"), folder, canary=5)
    assert serving(folder) == ("v1", "v2")
    publish(bundle("v2"), folder, canary=50)
    assert read_selection(folder).canary_percent == 50
    promote(folder)
    assert serving(folder) == ("v2", None)
    with pytest.raises(FwfmError, match="no canary"):
        promote(folder)


def test_a_new_live_version_ends_the_canary(folder, bundle):
    publish(bundle("v1"), folder)
    publish(bundle("v2"), folder, canary=5)
    publish(bundle("v3"), folder)
    assert serving(folder) == ("v3", None)
    assert rollback(folder).live == "v1"


def test_rollback_ends_the_canary_then_steps_back_each_time(folder, bundle):
    for version in ("c", "a", "b"):
        publish(bundle(version), folder)
    publish(bundle("d"), folder, canary=5)
    for live in ("b", "a", "c"):
        rollback(folder)
        assert serving(folder) == (live, None)
    with pytest.raises(FwfmError, match="no earlier version"):
        rollback(folder)


def test_rollback_holds_the_folder_and_never_returns_to_the_bad_version(folder, bundle):
    publish(bundle("good"), folder)
    publish(bundle("bad"), folder)
    rollback(folder)
    for options in ({}, {"canary": 5}):
        with pytest.raises(FwfmError, match=r"holds.*--release-hold"):
            publish(bundle("hourly"), folder, **options)
    publish(bundle("mended"), folder, release_hold=True)
    publish(bundle("hourly"), folder)
    assert [rollback(folder).live for _ in range(2)] == ["mended", "good"]


def test_rollback_to_a_version_goes_either_way(folder, bundle):
    for version in ("v1", "v2", "v3"):
        publish(bundle(version), folder)
    assert rollback(folder, to="v1").history == ["v1"]
    assert rollback(folder, to="v3").history == ["v1", "v3"]
    with pytest.raises(FwfmError, match="no version"):
        rollback(folder, to="../bundles/v1-usual")


def test_rollback_passes_over_what_is_damaged_or_deleted(folder, bundle):
    for version in ("v1", "v2", "v3", "v4"):
        publish(bundle(version), folder)
    (folder / "v2/weights.bin").write_bytes(b"")
    shutil.rmtree(folder / "v3")
    shutil.rmtree(folder / "v4")
    with pytest.raises(FwfmError, match=r"weights\.bin"):
        rollback(folder, to="v2")
    assert rollback(folder).live == "v1"


def test_a_new_field_needs_force(folder, bundle):
    publish(bundle("v1"), folder)
    for options in ({}, {"canary": 5}):
        with pytest.raises(FwfmError, match=r"'hour'.*\n--force"):
            publish(bundle("v2", "wider"), folder, **options)
    publish(bundle("v2", "wider"), folder, force=True)
    publish(bundle("v3"), folder)
    with pytest.raises(FwfmError, match=r"'hour'.*\n--force"):
        rollback(folder)
    assert rollback(folder, force=True).live == "v2"


def test_a_folder_filled_by_cp_is_adopted(folder, bundle):
    for name in ("8", "9", "10", "11"):
        bundle("as-trained", at=folder / name)
    (folder / "11/weights.bin").unlink()
    assert (status(folder)["live"], status(folder)["decided_by"]) == ("10", "name")
    publish(bundle("v1"), folder, canary=5)
    assert serving(folder) == ("10", "v1")
    assert [rollback(folder).live for _ in range(3)] == ["10", "9", "8"]


def test_a_bundle_in_the_folder_is_published_under_its_directorys_name(folder, bundle):
    publish(bundle("v1"), folder)
    publish(bundle("as-trained", at=folder / "tuesday"), folder)
    assert (serving(folder), list_versions(folder)) == (("tuesday", None), ["tuesday", "v1"])


def test_keep_spares_what_is_in_use_the_one_before_and_what_it_does_not_know(folder, bundle):
    for version in ("v1", "v2", "v3", "v4", "v5"):
        publish(bundle(version), folder, keep=4)
    assert list_versions(folder) == ["v2", "v3", "v4", "v5"]
    rollback(folder)
    (folder / "logs").mkdir()
    publish(bundle("v6"), folder, canary=5, keep=1, force=True)
    assert list_versions(folder) == ["logs", "v3", "v4", "v6"]
    assert {path.name for path in folder.glob(".*")} == {".lock"}


def test_keep_deletes_a_link_and_not_its_target(folder, bundle):
    folder.mkdir()
    (folder / "v1").symlink_to(target := bundle("v1"))
    before = files(target)
    for version in ("v2", "v3"):
        publish(bundle(version), folder, keep=1)
    assert (list_versions(folder), files(target)) == (["v2", "v3"], before)


def test_a_refused_publish_changes_nothing(folder, bundle):
    bundle("v1", at=folder / "v1")
    (damaged := bundle("v2")).joinpath("weights.bin").write_bytes(b"")
    before = files(folder)
    for source, target, options, message in [
        (damaged, folder, {}, "weights.bin"),
        (bundle("v1", "unrelated"), folder, {}, "never overwritten"),
        (bundle("../v3"), folder, {}, "cannot name"),
        (bundle("v3"), folder, {"canary": 101}, "percentage"),
        (bundle("v3"), folder, {"canary": float("nan")}, "percentage"),
        (bundle("v3"), folder, {"keep": 0}, "at least 1"),
        (bundle("v3"), folder / "v1", {}, "is a bundle"),
        (bundle("v3"), folder / "new", {"canary": 5}, "another version to be live"),
    ]:
        with pytest.raises(FwfmError, match=message):
            publish(source, target, **options)
        assert files(folder) == before


def test_a_rollback_during_a_check_is_not_undone(folder, bundle):
    for version in ("v1", "v2"):
        publish(bundle(version), folder)
    with pytest.raises(FwfmError, match="holds"):
        publish(bundle("v3"), folder, check=lambda new, live: rollback(folder))
    assert serving(folder) == ("v1", None)


def test_the_command_line(folder, bundle):
    assert "is not a directory" in fwfm("rollback", folder, check=False).stderr
    assert fwfm("publish", bundle("v1"), folder).stdout == "live: v1\n"
    assert "canary: v2, for 2.5%" in fwfm("publish", bundle("v2"), folder, "--canary", 2.5).stdout
    assert fwfm("promote", folder).stdout == "live: v2\n"
    assert "needs --release-hold" in fwfm("rollback", folder).stdout
    assert "--release-hold" in fwfm("publish", bundle("v3"), folder, check=False).stderr
    listed = [line.split()[:2] for line in fwfm("status", folder).stdout.splitlines()[-2:]]
    assert listed == [["v2", "retired"], ["v1", "live"]]
    found = json.loads(fwfm("status", folder, "--json").stdout)
    assert (found["live"], found["canary"], found["held"]) == ("v1", None, True)
    assert fwfm("publish", bundle("v3"), folder, "--release-hold").stdout == "live: v3\n"
    assert "overrode the rolled-back guard" in fwfm("publish", bundle("v2"), folder, "--force").stderr
