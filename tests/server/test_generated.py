"""Generated requests: from the OpenAPI document, against the pydantic schema, and from a fuzzer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fwfm
from fwfm.engine.job import Message, Served
from fwfm.protocols.predict import Predict
from fwfm.protocols.schema import request_models
from fwfm.settings import Settings

DEMO = Path(fwfm.__file__).with_name("demo")


def test_schemathesis(fwfm_serve, tmp_path):
    # Left out: that schema-valid requests are accepted, as no schema can say "equally long" or "not in both".
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{fwfm_serve.url}/openapi.json",
        "--checks",
        checks,
    ]
    options = [
        "--seed",
        "1",
        "--max-examples",
        os.environ.get("FWFM_EXAMPLES", "15"),
        "--phases",
        "examples,fuzzing",
    ]
    options += ["--header", "X-Timeout-Ms: 60000"]  # a spent one gives a 504, as it should
    (tmp_path / "schemathesis.toml").write_text('[parameters]\nname = "ctr"\n')
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_atheris(tmp_path):
    pytest.importorskip("atheris")
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), "-runs=15000", "-seed=1"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}, capture_output=True
    )
    assert b"Done 15000" in result.stderr, result.stderr[-3000:]


def test_the_fast_decoder_accepts_what_the_schema_accepts():
    model = fwfm.load(DEMO)
    served = Served("m", "v", model.manifest.fields, model.manifest.unused, Settings(DEMO))
    schema, codec = request_models(served)["/predict"], Predict(served)
    odd = st.sampled_from([True, None, "", "x", " 1.5e3", "1e", [], {}, 2.0**53, 2**70, -1, 0])
    values = st.integers(1, 9) | st.floats(-9, 9) | odd
    rows = st.dictionaries(st.sampled_from(["site", "floor_price", "click", "sight"]), values, max_size=2)
    options = {
        "context": st.dictionaries(st.sampled_from(["hour", "our"]), values, max_size=1) | odd,
        "top_k": values,
    }
    columns = st.dictionaries(
        st.sampled_from(["site", "floor_price", "sight"]), st.tuples(values) | values.filter(bool)
    )
    outcomes = set()

    @settings(max_examples=600)
    @given(
        st.fixed_dictionaries({"instances": st.lists(rows | odd, max_size=2)}, optional=options)
        | st.fixed_dictionaries({"columns": columns}, optional=options)
    )
    def check(body):
        def accepted(read):
            try:
                return read(json.dumps(body).encode()) is not None
            except (fwfm.InputError, pydantic.ValidationError):
                return False

        outcome = accepted(schema.model_validate_json)
        assert accepted(lambda raw: model.encode(codec.read(Message(raw)).candidates)) == outcome
        outcomes.add(outcome)

    check()
    assert outcomes == {True, False}
