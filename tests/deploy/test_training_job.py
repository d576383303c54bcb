"""The Job that trains on several machines."""

from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from torch.distributed.run import parse_args

from fwfm.cli import parse_arguments

FOLDER = Path(__file__).parents[2] / "deploy/training"


@pytest.fixture(scope="module")
def resources():
    names = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
    listed = [yaml.safe_load((FOLDER / name).read_text()) for name in names]
    return {resource["kind"]: resource for resource in listed}


@pytest.mark.parametrize("version", ["1.31", "1.37"])
def test_the_resources_match_the_schemas(resources, version):
    for resource in resources.values():
        kubernetes_validate.validate(resource, version, strict=True)


def test_torchrun_and_fwfm_take_the_command_and_the_pods_find_the_first(resources):
    job, service = resources["Job"], resources["Service"]
    pod = job["spec"]["template"]
    _, *words = pod["spec"]["containers"][0]["command"]
    launch = parse_args([word.replace("$(JOB_COMPLETION_INDEX)", "3") for word in words])
    assert launch.module and launch.training_script == "fwfm" and launch.node_rank == 3
    assert int(launch.nnodes) == job["spec"]["completions"] == job["spec"]["parallelism"]
    assert parse_arguments(launch.training_script_args).data == ["/logs"]
    assert launch.master_addr == f"{job['metadata']['name']}-0.{service['metadata']['name']}"
    assert pod["spec"]["subdomain"] == service["metadata"]["name"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    assert resources["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"] == pod["metadata"]["labels"]


def test_the_pods_meet_the_restricted_level(resources):
    pod = resources["Job"]["spec"]["template"]["spec"]
    container = pod["containers"][0]["securityContext"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert container["allowPrivilegeEscalation"] is False and container["capabilities"] == {"drop": ["ALL"]}
    assert {kind for volume in pod["volumes"] for kind in volume} == {
        "name",
        "persistentVolumeClaim",
        "emptyDir",
    }
