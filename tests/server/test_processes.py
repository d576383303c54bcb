import os
import signal
import socket
import ssl
import subprocess
from collections import Counter
from contextlib import ExitStack

import httpx
import psutil
import pytest

from fwfm.cpus import usable_cpus
from fwfm.errors import FwfmError
from fwfm.process.supervisor import bind
from fwfm.settings import read_settings
from support.commands import fwfm
from support.servers import serve, wait_for
from support.sockets import connect, replies, request

BODY = {"instances": [{"ad": 1}, {"ad": 2}]}


def gone(processes):
    return all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes)


def test_connections_spread_and_totals_survive_killed_processes(bundle):
    with serve(bundle.path, "--workers", 3) as server, ExitStack() as stack:
        for _ in range(29):  # and the client's own
            connection = stack.enter_context(connect(server))
            connection.sendall(request(BODY))
            assert replies(connection)[0][0] == 200
        held = Counter({child.pid: len(child.net_connections("tcp")) for child in server.children()})
        assert sorted(held.values()) == [0, 10, 10, 10]

        killed = server.children()
        for child in killed:
            child.kill()
        wait_for(lambda: gone(killed))
        for _ in range(10):
            with connect(server) as connection:
                connection.sendall(request(BODY))
                assert replies(connection)[0][0] == 200
        wait_for(lambda: len(server.children()) == 4 and server.is_ready())
        assert server.metric("fwfm_requests_total", code="200") == 39
        assert server.metric("fwfm_predictions_total") == 78


def test_sigterm_drains_and_leaves_nothing(bundle, tmp_path):
    options = {"TMPDIR": str(tmp_path)}
    with (
        serve(bundle.path, "--grace-seconds", 2, "--workers", 2, env=options) as server,
        connect(server) as slow,
    ):
        family = server.children()
        slow.sendall(request(BODY)[:-1])
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: server.client.get("/health/ready").status_code == 503)
        assert server.client.post("/predict", json=BODY).status_code == 200
        wait_for(lambda: not psutil.Process(server.process.pid).net_connections("tcp"))
        slow.sendall(request(BODY)[-1:])
        ((status, headers, _),) = replies(slow)
        assert (status, headers["connection"]) == (200, "close")
        assert server.process.wait(20) == 0
        assert gone(family)
    assert not list(tmp_path.glob("fwfm-*"))


def test_sigkill_ends_the_children_and_the_next_start_cleans_up(bundle, tmp_path):
    options = {"TMPDIR": str(tmp_path)}
    with serve(bundle.path, env=options) as first, serve(bundle.path, env=options) as second:
        assert len(list(tmp_path.glob("fwfm-*"))) == 2
        family = first.children()
        first.process.kill()
        wait_for(lambda: gone(family))
        with serve(bundle.path, env=options, port=first.port):
            assert len(list(tmp_path.glob("fwfm-*"))) == 2
        assert second.client.post("/predict", json=BODY).status_code == 200
    assert not list(tmp_path.glob("fwfm-*"))


def self_signed(folder, name):
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    make = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


def test_only_clients_with_a_trusted_certificate_are_served(bundle, tmp_path):
    (certificate, key), known, stranger = (
        self_signed(tmp_path, name) for name in ("server", "known", "other")
    )

    def context(identity):
        made = ssl.create_default_context(cafile=certificate)
        if identity:
            made.load_cert_chain(*identity)
        return made

    options = "--ssl-certfile", certificate, "--ssl-keyfile", key, "--ssl-ca-certs", known[0]
    with serve(bundle.path, *options, verify=context(known)) as server:
        assert server.client.post("/predict", json=BODY).status_code == 200
        for identity in (None, stranger):
            with pytest.raises(httpx.TransportError):
                httpx.post(f"{server.url}/predict", json=BODY, verify=context(identity), trust_env=False)


def test_every_address_means_both_families_or_the_one_there_is(monkeypatch):
    """These sockets are bound and never listen."""
    settings = read_settings({"path": "a", "host": "::", "port": 0}, {})
    if socket.has_dualstack_ipv6():
        with bind(settings) as both:
            assert both.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY) == 0
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: False)
    with bind(settings) as one:
        assert one.family == socket.AF_INET


def test_key_tls_and_required_fields(bundle, tmp_path):
    certificate, key = self_signed(tmp_path, "server")
    environment = {"FWFM_API_KEY": "sesame", "FWFM_REQUIRE_FIELD": "ad,site", "FWFM_SSL_KEYFILE": str(key)}
    trust = ssl.create_default_context(cafile=certificate)
    with serve(bundle.path, "--ssl-certfile", certificate, env=environment, verify=trust) as server:
        client = server.client
        for path in ("/predict", "/rank", "/explain", "/v1/models/fwfm:predict", "/v2/models/fwfm/infer"):
            for authorization in ("", "Bearer sesam", "Basic sesame"):
                assert (
                    client.post(path, json=BODY, headers={"authorization": authorization}).status_code == 401
                )
        assert [client.get(path).status_code for path in ("/model", "/openapi.json", "/metrics")] == [
            401,
            401,
            200,
        ]

        client.headers["authorization"] = "Bearer sesame"
        assert client.post("/predict", json=BODY | {"context": {"site": None}}).status_code == 200
        (fault,) = client.post("/predict", json={"instances": [{"ad": 1, "site": ""}, {"ad": 1}]}).json()[
            "detail"
        ]
        assert (fault["loc"], fault["type"]) == (["body", "instances", 1, "site"], "missing")
        assert "sesam" not in server.log()


def test_mistakes_stop_the_start_with_a_message(bundle, fwfm_serve, tmp_path):
    (tmp_path / "manifest.json").write_bytes((bundle.path / "manifest.json").read_bytes())
    for arguments, message in (
        ([], "give the bundle"),
        ([tmp_path, "--port", 0], "is missing"),
        ([bundle.path, "--port", fwfm_serve.port], "choose another --port"),
        ([bundle.path, "--port", 0, "--require-field", "gendr"], "nearest is 'gender'"),
    ):
        result = fwfm("serve", *arguments, check=False)
        assert result.returncode == 1
        assert message in result.stderr.splitlines()[-1]


def test_options_come_from_the_environment():
    environment = {"FWFM_PATH": "a", "FWFM_WORKERS": "3", "FWFM_PORT": "tcp://127.0.0.1:80", "FWFM_NAME": "x"}
    settings = read_settings({"name": "y", "ignore_field": ["a,b", "c"]}, environment)
    assert (settings.workers, settings.port, settings.name, settings.ignore_field) == (
        3,
        8000,
        "y",
        ("a", "b", "c"),
    )
    for name, value in (
        ("FWFM_WORKERS", "0"),
        ("FWFM_PORT", "http"),
        ("FWFM_API_KEY", ""),
        ("FWFM_MODEL", "cvr"),
    ):
        with pytest.raises(FwfmError, match=name):
            read_settings({}, environment | {name: value})


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/pod/app", {"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        (
            "3:cpu,cpuacct:/host",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            3,
        ),
        (
            "4:cpuset:/\n3:cpuacct,cpu:/host",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            2,
        ),
    ],
)
def test_workers_follow_affinity_and_quota(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    for name, content in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert usable_cpus(tmp_path, tmp_path / "membership") == expected
