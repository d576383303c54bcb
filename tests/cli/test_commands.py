import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fwfm.cli import COMMANDS, main
from support.commands import FWFM, fwfm
from support.docs import ROOT, code_block
from support.servers import serve, wait_for


@pytest.fixture(scope="module")
def demo():
    with serve(None) as server:
        yield server


def run_against(server, *command):
    *program, script = command
    script = script.replace(":8000", f":{server.port}")
    return subprocess.check_output([*program, script], text=True, env=os.environ | {"no_proxy": "*"})


def test_a_start_warns_of_nothing(demo):
    assert set(re.findall(r'"level":"(\w+)"', demo.log())) == {"info"}


@pytest.mark.parametrize("route", ["/predict", "/rank"])
def test_the_demo_prints_requests_that_work(demo, route):
    line = wait_for(lambda: re.search(rf"^curl \S+{route} .*", demo.log(), re.MULTILINE))[0]
    assert 0 < json.loads(run_against(demo, "sh", "-c", line))["predictions"][0] < 1


@pytest.mark.parametrize(("route", "key"), [("8000/predict", '"top"'), ("8000/rank", '"ids"')])
def test_the_readmes_requests_give_their_replies(demo, route, key):
    reply = json.loads(run_against(demo, "sh", "-c", code_block("README.md", route)))
    shown = json.loads(code_block("README.md", key))
    numbers = {"predictions", "values"}.intersection(shown)
    assert reply == shown | {name: pytest.approx(shown[name], rel=1e-5) for name in numbers}


def test_the_catalogue_pages_examples(demo, tmp_path, monkeypatch, capsys):
    page = "docs/catalogue.md"
    assert json.loads(run_against(demo, "sh", "-c", code_block(page, "8000/predict")))["unknown_ids"] == [
        "gone"
    ]
    assert len(json.loads(run_against(demo, "sh", "-c", code_block(page, "8000/rank")))["ids"]) == 2
    monkeypatch.chdir(tmp_path)
    main(["publish", str(ROOT / "service/fwfm/demo"), "models"])
    Path("ads.csv").write_text(code_block(page, "id,advertiser"))
    main(code_block(page, "fwfm catalogue").split()[1:])
    exec(code_block(page, "import fwfm"))
    assert "['a1']" in capsys.readouterr().out


def test_the_api_pages_examples(demo):
    for marker in ("8000/predict", "8000/explain", "fwfm:predict"):
        printed = run_against(
            demo, "sh", "-ec", code_block("docs/api.md", marker).replace("curl -s", "curl -sf")
        )
        assert '"version"' in printed
    printed = run_against(demo, sys.executable, "-c", code_block("docs/api.md", "tritonclient"))
    body = {"context": {"site": "sport.example"}, "columns": {"advertiser": ["amber-shop", "birch-shop"]}}
    expected = demo.client.post("/predict", json=body).json()["predictions"]
    np.testing.assert_allclose(np.array(printed.strip("[]\n").split(), float), expected, rtol=1e-5)


def test_the_readmes_way_from_a_log_to_production(tmp_path):
    path = f"{Path(FWFM).parent}{os.pathsep}{os.environ['PATH']}"
    script = code_block("README.md", "fwfm simulate")
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    described = json.loads(fwfm("inspect", tmp_path / "monday", "--json").stdout)
    with serve(tmp_path / "models") as server:
        assert server.client.get("/model").json()["created"] == described["created"]
        assert 0 < server.metric("fwfm_reference_click_probability") < 0.2
    assert (tmp_path / "report.html").exists()


def test_the_docs_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_inspect(bundle, capsys):
    main(["inspect", str(bundle.path)])
    assert re.search(r"advertiser +categorical +text +5\n", capsys.readouterr().out)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_imports_nothing_heavy(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "fwfm", *command.split(), "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert result.stdout.startswith(f"usage: fwfm {command}")
    loaded = re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE)
    assert "argparse" in loaded
    assert not {"numpy", "fastapi", "polars", "torch"}.intersection(loaded)


@pytest.mark.parametrize(
    "arguments", ["train a.csv --out b", "import a --out b", "simulate --rows 1 --out a.csv", "score a b.csv"]
)
def test_a_missing_extra_is_named(arguments, tmp_path):
    script = "import sys; sys.modules.update(torch=None, polars=None); from fwfm.cli import main; main()"
    command = [sys.executable, "-c", script, *arguments.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert '".[train]"' in result.stderr


@pytest.mark.parametrize(
    ("train", "test", "options"),
    [
        ("frappe/train.csv", "frappe/test.csv", []),
        ("criteo/train.csv", "criteo/test.csv", ["--numeric", ",".join(f"I{n}" for n in range(1, 14))]),
        ("open_bandit.csv.gz", "open_bandit.csv.gz", []),
    ],
)
def test_real_rows_score_alike_from_a_file_and_over_http(real_data, tmp_path, train, test, options):
    if not (real_data / train).exists():
        pytest.skip(f"{train} is absent")
    main(["train", str(real_data / train), "--out", str(tmp_path / "model"), *options])
    scored = pl.read_csv(fwfm("score", tmp_path / "model", real_data / test).stdout.encode())["probability"]
    rows = pl.read_csv(real_data / test, infer_schema_length=None)  # numbers go as JSON numbers
    with serve(tmp_path / "model") as server:
        replies = [
            server.client.post("/predict", json={"instances": part.to_dicts()})
            for part in rows.iter_slices(5000)
        ]
    served = np.concatenate([reply.json()["predictions"] for reply in replies])
    np.testing.assert_allclose(served, scored, rtol=0, atol=1e-6)
