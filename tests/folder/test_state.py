import json
import shutil
from pathlib import Path

import pytest

from fwfm.errors import FwfmError
from fwfm.folder.commands import publish, rollback
from fwfm.folder.state import Selection, read_selection
from support.bundles import FEATURES


def test_without_state_the_greatest_name_is_best(folder):
    for name in ("v9", "v10", "v1.10", "v1.9", "7", "²", ".v99.partial", "lost+found"):
        (folder / name).mkdir(parents=True)
    (folder / "zz.txt").touch()
    assert read_selection(folder).live == ["²", "v10", "v9", "v1.10", "v1.9", "7"]


def test_the_state_alone_decides(folder, bundle):
    publish(bundle("v2"), folder)
    publish(bundle("v1"), folder)
    bundle("v3", at=folder / "v3")
    assert read_selection(folder).live == ["v1"]


def test_known_fields_follow_the_manifests(folder, bundle):
    bundle("v1", at=folder / "v1")
    assert read_selection(folder).known_fields == set(FEATURES)
    bundle("v1", "wider", at=folder / "v1")
    assert read_selection(folder).known_fields == {*FEATURES, "hour", "row_id"}


def test_known_fields_outlive_their_version(folder, bundle):
    publish(bundle("v1", "wider"), folder)
    for version in ("v2", "v3"):
        publish(bundle(version), folder, keep=1)
    assert not (folder / "v1").exists()
    assert read_selection(folder).known_fields == {*FEATURES, "hour", "row_id"}


@pytest.mark.parametrize(
    "text", ["", "{", "{}", '{"history": ["../elsewhere"]}', '{"format": 2, "history": []}']
)
def test_a_damaged_state_is_an_error_rather_than_a_change_of_version(folder, bundle, text):
    publish(bundle("v1"), folder)
    (folder / "state.json").write_text(text)
    with pytest.raises(FwfmError, match=r"state\.json is damaged"):
        read_selection(folder)
    with pytest.raises(FwfmError, match=r"state\.json is damaged"):
        publish(bundle("v2"), folder)


def test_a_state_of_format_1_is_read(folder, bundle):
    for version in ("v1", "v2", "v3", "v4"):
        bundle(version, at=folder / version)
    shutil.copy(Path(__file__).with_name("state-format-1.json"), folder / "state.json")
    assert read_selection(folder) == Selection(["v2"], "v4", 12.5, {*FEATURES, "retired_field"}, {"v3", "v4"})
    with pytest.raises(FwfmError, match="rolled-back guard"):  # it is out of use, and 0.1.0 did not note why
        publish(folder / "v3", folder)
    assert [rollback(folder).live for _ in range(2)] == ["v2", "v1"]


def test_a_state_that_lists_its_rolled_back_versions_is_written_and_read(folder, bundle):
    for version, canary in (("v1", None), ("v2", None), ("v3", 5), ("v4", 5)):
        publish(bundle(version), folder, canary=canary)
    rollback(folder)
    fixture = Path(__file__).with_name("state-with-rolled-back.json")
    assert json.loads((folder / "state.json").read_text()) == json.loads(fixture.read_text())
    shutil.copy(fixture, folder / "state.json")
    with pytest.raises(FwfmError, match="rolled-back guard"):
        publish(folder / "v4", folder, release_hold=True)
    assert publish(folder / "v3", folder, release_hold=True).live == "v3"
