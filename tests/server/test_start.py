"""Compiled code on disk: damaged, stale, read-only, or made for another processor."""

import os
import subprocess
import sys

import pytest
from llvmlite import binding

from fwfm.compiled.target import V3_FEATURES, portable_target
from support.bundles import list_bundle
from support.disks import fill, small_disk
from support.docs import ROOT

MODULE = """
from fwfm.compiled import kernel

@kernel
def double(number):
    return {factor} * number

print(double(21), sum(double.stats.cache_hits.values()))
"""


@pytest.fixture
def run(tmp_path):
    """Gives the result, and whether it came from the cache."""

    def run(folder=tmp_path, factor=None, **env):
        if factor:
            (folder / "module.py").write_text(MODULE.format(factor=factor))
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
        environment |= {"XDG_CACHE_HOME": "/dev/null", **env}
        printed = subprocess.check_output([sys.executable, folder / "module.py"], env=environment, text=True)
        return tuple(map(int, printed.split()))

    return run


def test_emptied_files_are_made_again(run, tmp_path):
    assert run(factor=2) == (42, 0)
    for pattern in ("*.nbc", "*.nbi"):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(b"")
        assert run() == (42, 0)
    assert run() == (42, 1)


def test_a_full_disk_neither_stops_it_nor_leaves_it_stale_code(run, tmp_path):
    with small_disk(tmp_path / "cache", 1) as cache:
        assert run(factor=2, NUMBA_CACHE_DIR=str(cache)) == (42, 0)
        fill(cache)
        assert run(factor=3, NUMBA_CACHE_DIR=str(cache)) == (63, 0)


def test_a_read_only_installation_loads_only_code_that_suits_the_processor(run, tmp_path):
    with small_disk(tmp_path / "image", 1) as image:
        assert run(image, factor=2, NUMBA_CPU_NAME="generic") == (42, 0)
        subprocess.run(["mount", "-o", "remount,ro", image], check=True)
        assert run(image, NUMBA_CPU_NAME="generic") == (42, 1)
        assert run(image) == (42, 0)


def test_the_image_picks_the_better_of_its_two_targets_that_the_processor_can_run(run):
    features = dict.fromkeys(V3_FEATURES, True)
    assert portable_target(features) == "x86-64-v3"
    assert portable_target(features | {"avx2": False}) == portable_target({"neon": True}) == "generic"

    here = portable_target(binding.get_host_cpu_features())
    assert run(factor=2, NUMBA_CPU_NAME=here, NUMBA_CPU_FEATURES="") == (42, 0)
    assert run(FWFM_PORTABLE_KERNELS="1") == (42, 1)


def test_no_request_reaches_a_kernel_that_the_start_did_not_compile(tmp_path):
    """The image holds just what the start compiles."""
    script = """
import gc, sys
import fwfm
from fastapi.testclient import TestClient
from fwfm.protocols import compile_all_kernels
from numba.core.dispatcher import Dispatcher

def compiled():
    return {(each, len(each.signatures)) for each in gc.get_objects() if issubclass(type(each), Dispatcher)}

compile_all_kernels()
before = compiled()
for path in sys.argv[1:]:
    client = TestClient(fwfm.create_app(path))
    example = client.get("/model").json()["example"]
    for route, rows in (("/predict", 1), ("/predict", 50), ("/predict", 10_000), ("/explain", 2)):
        client.post(route, json=example | {"instances": example["instances"] * rows}).raise_for_status()
    if client.get("/model").json()["catalogue"]:
        client.post("/predict", json={"ids": ["a1", "gone"], "top_k": 1}).raise_for_status()
        ranking = {"top_k": 2, "where": {"countries": "US"}, "exclude": ["a1"]}
        client.post("/rank", json=ranking).raise_for_status()
assert compiled() == before, compiled() - before
"""
    bundles = (
        ROOT / "service/fwfm/demo",
        ROOT / "tests/model/format-1/bundle",
        list_bundle(tmp_path / "lists").path,
    )
    subprocess.run([sys.executable, "-c", script, *bundles], check=True)
