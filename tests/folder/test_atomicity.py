import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fwfm.bundle.files import verify
from fwfm.folder.commands import publish, rollback
from fwfm.folder.state import list_versions, read_selection, read_state


def test_a_publish_killed_at_any_step_leaves_a_valid_folder_and_can_be_repeated(folder, bundle):
    for version in ("v1", "v2", "v3"):
        bundle(version, at=folder / version)
    new = bundle("v4")
    subprocess.run([sys.executable, Path(__file__).with_name("killed.py"), new, folder], check=True)
    outcomes = set()
    for copy in folder.parent.glob(f"{folder.name}-*"):
        selection = read_selection(copy)
        outcomes.add((selection.live[0], selection.canary, *list_versions(copy)))
        for version in list_versions(copy):
            verify(copy / version)
        assert publish(new, copy, canary=5, keep=1).history[-2:] == ["v2", "v3"]
        assert sorted(path.name for path in copy.iterdir()) == [".lock", "state.json", "v2", "v3", "v4"]
    assert outcomes == {
        ("v3", None, "v1", "v2", "v3"),
        ("v3", None, "v1", "v2", "v3", "v4"),
        ("v3", "v4", "v1", "v2", "v3", "v4"),
        ("v3", "v4", "v2", "v3", "v4"),
    }


def test_concurrent_commands_each_take_effect(folder, bundle):
    versions = [f"v{number}" for number in range(12)]
    with ThreadPoolExecutor(len(versions)) as pool:
        publishing = [pool.submit(publish, path, folder) for path in list(map(bundle, versions))]
        while not all(each.done() for each in publishing):
            for live in read_selection(folder).live[:1] if folder.exists() else []:
                verify(folder / live)
        assert [each.result().live for each in publishing] == versions
        history = read_state(folder).history
        assert sorted(history) == sorted(versions)
        stepped = list(pool.map(lambda _: rollback(folder).live, range(8)))
    assert sorted(stepped) == sorted(history[-9:-1])


def test_what_is_renamed_is_on_the_disk_first_and_its_folder_after(folder, bundle, monkeypatch):
    new = bundle("v1")
    flushed, renamed = [], []
    rename = os.replace

    def checked_rename(source, target):
        assert {source, *source.glob("*")} <= set(flushed)
        rename(source, target)
        renamed.append(target.name)
        flushed.clear()

    monkeypatch.setattr(os, "fsync", lambda file: flushed.append(Path(f"/proc/self/fd/{file}").readlink()))
    monkeypatch.setattr(os, "replace", checked_rename)
    publish(new, folder)
    assert (renamed, flushed) == (["v1", "state.json"], [folder])
