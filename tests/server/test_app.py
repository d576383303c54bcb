"""`fwfm.create_app` within other people's programs."""

import asyncio
import gc
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import fwfm
from fwfm.folder.commands import publish, rollback
from support.bundles import random_bundle
from support.servers import wait_for

ROW = {"site": "cnn.com", "ad": "3"}
BODY = {"instances": [ROW]}


def test_the_test_client_needs_no_start_up_and_may_come_from_many_threads(bundle):
    client = TestClient(fwfm.create_app(bundle.path, max_instances=2))
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: client.post("/predict", json=BODY).json(), range(40)))
    expected = {"predictions": [pytest.approx(bundle.probability(ROW), rel=1e-5)], "version": bundle.version}
    assert replies == [expected] * 40
    assert client.post("/predict", json={"instances": [ROW] * 3}).status_code == 413


def test_mounted_with_a_key(bundle):
    outer = FastAPI()
    outer.mount("/ctr", fwfm.create_app(bundle.path, api_key="sesame", name="clicks"))
    with TestClient(outer) as client:
        paths = ("/ctr/health/ready", "/ctr/metrics", "/ctr/model", "/ctr/v2")
        assert [client.get(path).status_code for path in paths] == [200, 200, 401, 401]
        assert client.post("/ctr/predict", json=BODY).status_code == 401
        client.headers["authorization"] = "Bearer sesame"
        assert client.post("/ctr/v1/models/clicks:predict", json=BODY).json()["version"] == bundle.version
        assert client.get("/ctr/v2/nothing").json() == {"error": "Not Found"}
        links = re.findall(r"[\"'](/ctr/[\w./-]+\.(?:js|css|json))[\"']", client.get("/ctr/docs").text)
        assert [client.get(link).status_code for link in links] == [200] * 3


def test_concurrent_requests_share_runs(bundle):
    async def ask():
        transport = httpx.ASGITransport(fwfm.create_app(bundle.path))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            await asyncio.gather(*(client.post("/predict", json=BODY) for _ in range(50)))
            return (await client.get("/metrics")).text

    metrics = asyncio.run(ask())
    assert "fwfm_batch_rows_sum 50.0" in metrics
    assert float(re.search(r"fwfm_batch_rows_count (\S+)", metrics)[1]) < 50


def test_it_follows_a_folder_and_leaves_nothing_behind(bundle, tmp_path, monkeypatch):
    other = random_bundle(tmp_path / "other", seed=1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for each in (bundle, other):
        publish(each.path, tmp_path / "models")
    client = TestClient(fwfm.create_app(tmp_path / "models"))
    assert client.post("/predict", json=BODY).json()["version"] == other.version
    rollback(tmp_path / "models")
    wait_for(lambda: client.post("/predict", json=BODY).json()["version"] == bundle.version)
    assert list(tmp_path.glob("fwfm-*"))
    client = None
    wait_for(lambda: gc.collect() < 0 or not list(tmp_path.glob("fwfm-*")), 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_instance": 1}, "no option 'max_instance'"),
        ({"max_instances": 0}, "--max-instances"),
        ({"api_key": ""}, "empty"),
        ({"ssl_certfile": "a", "ssl_ca_certs": "b"}, "TLS belongs"),
    ],
)
def test_mistaken_options_are_refused(bundle, options, message):
    with pytest.raises(fwfm.FwfmError, match=message):
        fwfm.create_app(bundle.path, **options)
