"""The CronJob's own script, run on real bundles and logs. test_files.py checks it against the schemas."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import yaml

import fwfm
from fwfm.bundle.files import read_manifest
from fwfm_export import simulate, train
from support.commands import FWFM

KUBERNETES = Path(__file__).parents[2] / "deploy/kubernetes"
JOB = yaml.safe_load((KUBERNETES / "update.yaml").read_text())
POD = JOB["spec"]["jobTemplate"]["spec"]["template"]
(CONTAINER,) = POD["spec"]["containers"]


class Cluster:
    """The job's volumes as folders, with a first model published."""

    def __init__(self, root):
        self.models, self.logs, self.scratch = root / "models", root / "click logs", root / "tmp"
        self.scratch.mkdir()
        train(self.arrives("0.csv", 3000), root / "first", epochs=1, l2=15)
        fwfm.publish(root / "first", self.models)

    def arrives(self, name, rows, minutes_ago=10):
        path = self.logs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        simulate(rows, self.scratch / "log.csv", seed=rows, day=0)
        (self.scratch / "log.csv").rename(path)
        os.utime(path, (time.time() - 60 * minutes_ago,) * 2)
        return path

    def start(self):
        settings = {variable["name"]: variable["value"] for variable in CONTAINER["env"]}
        volumes = {"MODELS": str(self.models), "LOGS": str(self.logs), "TMPDIR": str(self.scratch)}
        path = {"PATH": f"{Path(FWFM).parent}:{os.environ['PATH']}"}
        return subprocess.Popen(
            CONTAINER["command"],
            env=os.environ | settings | volumes | path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, status=0):
        job = self.start()
        output, _ = job.communicate(timeout=300)
        assert job.returncode == status, output
        return output

    @property
    def live(self):
        return read_manifest(self.models / fwfm.status(self.models)["live"])


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


def test_a_killed_late_or_repeated_job_learns_each_finished_file_once(cluster):
    first = cluster.live
    cluster.arrives("1.csv", 500, minutes_ago=130)
    killed = cluster.start()
    assert any(line.startswith("wrote ") for line in killed.stdout)  # between the update and its publishing
    os.killpg(killed.pid, signal.SIGKILL)
    killed.communicate()
    assert cluster.live == first

    cluster.arrives("later hours/2.csv", 700)
    cluster.arrives("too old.csv", 10, minutes_ago=1500)
    cluster.arrives("being written.csv", 11, minutes_ago=0)
    for rows, name in enumerate(["_temporary/3.csv", ".3.csv", "3.csv.tmp"], 12):
        cluster.arrives(name, rows)
    cluster.run()
    second = cluster.live
    assert second.training.rows == first.training.rows + 500 + 700
    assert second.training.update.parent == first.version

    (cluster.logs / "being written.csv").unlink()
    cluster.run()
    assert cluster.live == second


def test_the_job_leaves_a_canary_and_a_rollback_alone_and_fails_when_logs_stop(cluster, tmp_path):
    first = cluster.live
    train(cluster.arrives("1.csv", 2000), tmp_path / "retrained", like=tmp_path / "first")
    fwfm.publish(tmp_path / "retrained", cluster.models, canary=5)
    assert "canary" in cluster.run()
    fwfm.rollback(cluster.models)
    assert "held" in cluster.run()
    fwfm.publish(cluster.models / first.version, cluster.models, release_hold=True)
    for log in cluster.logs.iterdir():
        log.unlink()
    assert "has no file" in cluster.run(status=1)
    assert cluster.live == first


def test_the_pod_meets_the_restricted_security_level_and_gets_no_requests():
    pod, container = POD["spec"]["securityContext"], CONTAINER["securityContext"]
    assert (pod["runAsNonRoot"], pod["seccompProfile"]) == (True, {"type": "RuntimeDefault"})
    assert (container["allowPrivilegeEscalation"], container["capabilities"]) == (False, {"drop": ["ALL"]})
    kinds = {key for volume in POD["spec"]["volumes"] for key in volume}
    assert kinds == {"name", "persistentVolumeClaim", "emptyDir"}
    service = yaml.safe_load((KUBERNETES / "service.yaml").read_text())
    assert not service["spec"]["selector"].items() <= POD["metadata"]["labels"].items()


def test_the_script_finds_its_volumes_and_its_image():
    settings = {variable["name"]: variable["value"] for variable in CONTAINER["env"]}
    mounts = {mount["mountPath"]: mount.get("readOnly", False) for mount in CONTAINER["volumeMounts"]}
    assert mounts == {settings["MODELS"]: False, settings["LOGS"]: True, "/tmp": False}
    images = yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())["images"]
    assert CONTAINER["image"] in [image["name"] for image in images]
