import os
import shutil

import pytest

from fwfm.cli import main
from support.bundles import FEATURES, random_bundle
from support.servers import serve, wait_for

ROW = {"site": "cnn.com", "ad": "3"}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    features = {"v9": FEATURES, "v10": FEATURES, "v11": {"site": ["cnn.com"], "ad": ["3"]}}
    return {
        name: random_bundle(folder / name, seed, each) for seed, (name, each) in enumerate(features.items())
    }


def ask(server, row=ROW, key=None):
    reply = server.client.post(
        "/predict", json={"instances": [row]}, headers={"x-routing-key": key} if key else {}
    )
    assert reply.status_code == 200, reply.text
    return reply.json()


def wait_until_serving(server, name, bundle):
    reply = wait_for(lambda: (reply := ask(server))["version"] == name and reply)
    assert reply["predictions"] == [pytest.approx(bundle.probability(ROW), rel=1e-5)]


def test_a_folder_filled_by_copying(made, tmp_path):
    shutil.copytree(made["v9"].path, tmp_path / "v9")
    with serve(tmp_path) as server:
        shutil.copytree(made["v10"].path, tmp_path / "v10", ignore=shutil.ignore_patterns("weights.bin"))
        wait_for(lambda: server.metric("fwfm_model_loads_total", result="failed"))
        assert "v10/weights.bin" in server.log()
        wait_until_serving(server, "v9", made["v9"])
        shutil.copy(made["v10"].path / "weights.bin", tmp_path / "v10")
        wait_until_serving(server, "v10", made["v10"])

        failed = server.metric("fwfm_model_loads_total", result="failed")
        for file in (tmp_path / "v10").iterdir():
            file.write_bytes(b"")
        wait_for(lambda: server.metric("fwfm_model_loads_total", result="failed") > failed)
        wait_until_serving(server, "v10", made["v10"])

        shutil.copytree(made["v11"].path, tmp_path / "v11")
        wait_until_serving(server, "v11", made["v11"])
        assert ask(server, ROW | {"gender": "m"})["ignored_fields"] == ["gender"]
        assert server.metric("fwfm_model_info") == server.metric("fwfm_model_info", version="v11") == 1
        assert server.metric("fwfm_predictions_total") == server.metric("fwfm_requests_total", code="200")
        assert server.client.get("/openapi.json").json()["components"]["schemas"]["Values"]["properties"][
            "gender"
        ]["deprecated"]


def test_a_replaced_bundle_is_noticed_however_it_is_replaced(made, tmp_path):
    first, second = made["v9"], made["v10"]
    link, copy = tmp_path / "current", shutil.copytree(second.path, tmp_path / "copy")
    link.symlink_to(first.path)
    with serve(link) as server:
        (tmp_path / "next").symlink_to(copy)
        (tmp_path / "next").replace(link)
        wait_until_serving(server, second.version, second)
        for file in copy.iterdir():
            before = file.stat()
            file.write_bytes((first.path / file.name).read_bytes())
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        wait_until_serving(server, first.version, first)
        link.unlink()
        wait_for(lambda: server.metric("fwfm_model_loads_total", result="failed"))
        wait_until_serving(server, first.version, first)


def test_a_canary_is_sticky_on_every_replica(made, tmp_path):
    def run(*arguments):
        main(list(map(str, arguments)))

    run("publish", made["v9"].path, tmp_path)
    with serve(tmp_path) as one:
        live = ask(one)["version"]
        run("publish", made["v10"].path, tmp_path, "--canary", 25)
        wait_for(lambda: one.metric("fwfm_model_info", role="canary"))
        keys = [f"user-{number}" for number in range(400)]
        sides = [ask(one, key=key)["version"] for key in keys]
        assert 70 < sum(side != live for side in sides) < 130
        assert len({ask(one)["version"] for _ in range(100)}) == 2
        with serve(tmp_path) as other:
            assert [ask(other, key=key)["version"] for key in keys] == sides
        run("promote", tmp_path)
        wait_for(lambda: not one.metric("fwfm_model_info", version=live))
        run("rollback", tmp_path)
        wait_until_serving(one, live, made["v9"])
