"""A real Prometheus scrapes a real server under traffic, and answers the dashboard and the rules."""

import json
import math
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from fwfm.bundle.manifest import Reference, Training
from fwfm.folder.commands import publish
from support.bundles import FEATURES, random_bundle
from support.catalogues import random_catalogue
from support.servers import free_port, serve, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("prometheus"), reason="install Debian's prometheus")

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/fwfm.json").read_text())
GROUPS = yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
VARIABLES = {"$job": "fwfm", "$model": "fwfm", "$field": ".*", "$__rate_interval": "1m"}


@contextmanager
def prometheus(root, target):
    """The shipped configuration and rules, sped up. Yields a function that runs a query."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "200ms"}
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{target}"]
    (root / "prometheus.yml").write_text(yaml.dump(config))
    # Windows of seconds, because a rate over ten minutes of which two seconds exist is all but zero.
    groups = [{**group, "interval": "200ms"} for group in GROUPS]
    (root / "rules.yml").write_text(yaml.dump({"groups": groups}).replace("[10m]", "[5s]"))
    address = f"127.0.0.1:{free_port()}"
    command = [
        "prometheus",
        f"--config.file={root / 'prometheus.yml'}",
        f"--storage.tsdb.path={root / 'data'}",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(command) as process, httpx.Client(trust_env=False) as client:

        def query(expression):
            with suppress(httpx.ConnectError):
                reply = client.get(f"http://{address}/api/v1/query", params={"query": expression})
                if reply.status_code != 503:  # still starting
                    assert reply.status_code == 200, reply.text
                    return reply.json()["data"]["result"]
            return []

        try:
            yield query
        finally:
            process.kill()


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    root, port = tmp_path_factory.mktemp("monitoring"), free_port()
    shares = dict.fromkeys(FEATURES, 0.01)
    reference = Reference(null_ratio=shares, missing_ratio=shares, click_probability=0.1)
    training = Training(rows=1, parameters=1, epochs=1, reference=reference)
    with prometheus(root, port) as query:
        for seed, canary in enumerate([None, 50]):
            bundle = random_bundle(root / f"bundle{seed}", seed, training=training)
            publish(bundle.path, root / "models", canary=canary)
        random_catalogue(bundle, 10).publish(root / "models")
        with serve(root / "models", port=port) as server:

            def traffic_is_recorded():
                server.client.post("/predict", json={"instances": bundle.rows(50)}).raise_for_status()
                server.client.post("/predict", json={"instances": [{"misspelt": 1}]})
                return len(query("count by (role, kind) (role_field:fwfm_field_fallback:ratio10m)")) == 4

            wait_for(traffic_is_recorded)
            yield query


def values(query, expression):
    for variable, value in VARIABLES.items():
        expression = expression.replace(variable, value)
    return [float(series["value"][1]) for series in query(expression)]


def test_every_panels_query_returns_numbers(query):
    targets = [(panel, target) for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    assert len(targets) > 20
    for panel, target in targets:
        found = values(query, target["expr"])
        assert found, panel["title"]
        assert all(map(math.isfinite, found)), panel["title"]


def test_the_dashboards_variables_have_values(query):
    variables = [each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
    selectors = [re.fullmatch(r"label_values\((.+), (\w+)\)", each).groups() for each in variables]
    counts = [len(values(query, f"count by ({label}) ({series})")) for series, label in selectors]
    assert counts == [1, 1, len(FEATURES)]


def test_every_series_that_a_rule_reads_exists(query):
    names = set(re.findall(r"[\w:]*fwfm_[\w:]+", " ".join(rule["expr"] for rule in RULES)))
    assert len(names) > 10
    assert [name for name in names if not query(name)] == []


def test_refused_requests_set_off_their_alert(query):
    assert wait_for(lambda: query('ALERTS{alertname="FwfmErrors"}'))
    assert not query('ALERTS{alertname=~"FwfmShedding|FwfmLoadFailed|FwfmModelStale"}')
