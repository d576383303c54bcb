"""A full volume and a stalled publisher."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fwfm.errors import FwfmError
from fwfm.folder.commands import publish, rollback
from fwfm.folder.state import list_versions, read_state
from fwfm.folder.store import write_state
from support.disks import fill, small_disk


def test_rollbacks_need_no_free_space(folder, bundle):
    with small_disk(folder, 4):
        for version in ("v1", "v2", "v3"):
            publish(bundle(version), folder)
        for to, live in ((None, "v2"), (None, "v1"), ("v3", "v3")):
            fill(folder)
            rollback(folder, to=to)
            assert (read_state(folder).live, read_state(folder).held) == (live, True)


def test_a_rollback_needs_no_new_block_when_the_state_fills_its_last(folder, bundle):
    with small_disk(folder, 4):
        publish(bundle("v1"), folder)
        state = publish(bundle("v2" * 20, at=folder / "v2"), folder, canary=5)
        state.known_fields[0] += "x" * (4096 - (folder / "state.json").stat().st_size)
        write_state(folder, state)
        fill(folder)
        assert rollback(folder).rolled_back == ["v2" * 20]
        assert read_state(folder).held


def test_keep_makes_room_on_a_full_volume(folder, bundle):
    with small_disk(folder, 4):
        for version in ("v1", "v2", "v3", "v4"):
            publish(bundle(version), folder)
        fill(folder)
        with pytest.raises(OSError, match="No space"):
            publish(bundle("v5"), folder)
        assert list_versions(folder) == ["v1", "v2", "v3", "v4"]
        assert publish(bundle("v5"), folder, keep=3).live == "v5"
        assert list_versions(folder) == ["v3", "v4", "v5"]


@pytest.mark.parametrize("force", [False, True])
def test_a_rollback_neither_waits_for_a_copy_nor_is_undone_by_it(folder, bundle, monkeypatch, force):
    for version in ("v1", "v2"):
        publish(bundle(version), folder)
    new, copyfile = bundle("v3"), shutil.copyfile
    copying, resumed = threading.Event(), threading.Event()

    def stalling(source, target):
        copying.set()
        assert resumed.wait(20)
        return copyfile(source, target)

    monkeypatch.setattr(shutil, "copyfile", stalling)
    with ThreadPoolExecutor() as pool:
        publishing = pool.submit(publish, new, folder, force=force)
        assert copying.wait(20)
        assert rollback(folder).live == "v1"
        assert not publishing.done()
        resumed.set()
        with pytest.raises(FwfmError, match="holds"):
            publishing.result()
    assert (read_state(folder).live, list_versions(folder)) == ("v1", ["v1", "v2"])
