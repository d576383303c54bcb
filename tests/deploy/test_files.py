"""The deployment files, against their schemas, their own tools and each other."""

import re
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / "deploy/kubernetes"
PROMETHEUS = ROOT / "deploy/prometheus"

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="install Debian's prometheus")


def read(path):
    return yaml.safe_load(path.read_text())


@pytest.fixture(scope="module")
def resources():
    listed = [read(KUBERNETES / name) for name in read(KUBERNETES / "kustomization.yaml")["resources"]]
    assert len(listed) == len(list(KUBERNETES.glob("*.yaml"))) - 1
    return {resource["kind"]: resource for resource in listed}


@pytest.mark.parametrize("version", ["1.31", "1.37"])
def test_kubernetes_resources_match_the_schemas(resources, version):
    for kind in resources.keys() - {"ServiceMonitor"}:  # a custom resource, which has no schema there
        kubernetes_validate.validate(resources[kind], version, strict=True)
    misspelt = {**resources["Service"], "spec": {"selectr": {}}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_kubernetes_resources_find_each_other(resources):
    deployment, service, monitor = (resources[kind] for kind in ("Deployment", "Service", "ServiceMonitor"))
    pod = deployment["spec"]["template"]
    labels = pod["metadata"]["labels"]
    assert service["spec"]["selector"] == labels
    assert deployment["spec"]["selector"]["matchLabels"] == labels
    assert resources["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert service["spec"]["ports"][0]["targetPort"] == pod["spec"]["containers"][0]["ports"][0]["name"]
    scaled = resources["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert scaled["name"] == deployment["metadata"]["name"]
    claim = pod["spec"]["volumes"][0]["persistentVolumeClaim"]
    assert claim["claimName"] == resources["PersistentVolumeClaim"]["metadata"]["name"]


def test_a_pod_is_not_killed_during_its_grace_period(resources):
    pod = resources["Deployment"]["spec"]["template"]["spec"]
    environment = {variable["name"]: variable.get("value") for variable in pod["containers"][0]["env"]}
    assert float(environment["FWFM_GRACE_SECONDS"]) + 10 <= pod["terminationGracePeriodSeconds"]


def test_compose_publishes_on_localhost_only_and_mounts_what_exists():
    services = read(ROOT / "deploy/compose.yaml")["services"].values()
    assert {port.split(":")[0] for service in services for port in service["ports"]} == {"127.0.0.1"}
    sources = [volume.split(":")[0] for service in services for volume in service.get("volumes", ())]
    assert {(ROOT / "deploy" / source).is_dir() for source in sources if source.startswith(".")} == {True}


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="install Docker Compose as docker-compose")
def test_compose_finds_the_models_from_where_it_is_run(tmp_path):
    command = f"MODELS=./models docker-compose -f {ROOT}/deploy/compose.yaml config"
    service = yaml.safe_load(subprocess.check_output(command, shell=True, cwd=tmp_path))["services"]["fwfm"]
    assert [volume["source"] for volume in service["volumes"]] == [str(tmp_path / "models")]
    assert service["build"]["context"] == str(ROOT)


@needs_promtool
@pytest.mark.parametrize("arguments", ["check config prometheus.yml", "test rules rules.test.yml"])
def test_promtool_passes(arguments):
    done = subprocess.run(["promtool", *arguments.split()], cwd=PROMETHEUS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_runbook_entry_and_is_seen_firing_and_quiet():
    rules = [rule for group in read(PROMETHEUS / "rules.yml")["groups"] for rule in group["rules"]]
    links = {rule["alert"]: rule["annotations"]["runbook"] for rule in rules if "alert" in rule}
    entries = re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert links == {entry: f"docs/runbook.md#{entry.lower()}" for entry in entries}
    cases = [
        case for test in read(PROMETHEUS / "rules.test.yml")["tests"] for case in test["alert_rule_test"]
    ]
    seen = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert seen == {(alert, firing) for alert in links for firing in (True, False)}
