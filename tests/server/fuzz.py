"""Coverage-guided fuzzing of the decoders and the kernels behind them. Takes libFuzzer's options."""

import json
import sys
import tempfile
from pathlib import Path

import atheris

import fwfm.encoding.arrow  # numba cannot compile instrumented code, so the kernels come in first

with atheris.instrument_imports(
    include=["fwfm.server.wire", "fwfm.encoding.candidates", "fwfm.encoding.packing"]
):
    from fwfm.server.refusals import TooLarge
    from fwfm.server.settings import Settings
    from fwfm.server.wire import WIRES

BUNDLE = Path(fwfm.__file__).with_name("demo")
model = fwfm.load(BUNDLE)
settings = Settings(BUNDLE, max_instances=20)
wires = [wire("v", tuple(model.manifest.names), model.manifest.unused, settings) for wire in WIRES]

ROWS = [{"site": "é 17.0", "floor_price": "-1.5e3", "click": [1]}, {"site": 2**64, "floor_price": 0.25}]
TENSOR = {"name": "floor_price", "shape": [2], "datatype": "BYTES"}
SEEDS = [
    json.dumps({"instances": ROWS, "context": {"hour": True}, "top_k": 1}).encode(),
    json.dumps({"columns": {"site": [None, -1.5], "floor_price": [1, " .5"]}}).encode(),
    json.dumps({"inputs": {"site": ["a"], "hour": 3}}).encode(),
    json.dumps({"inputs": [TENSOR | {"shape": [2, 1], "data": [["1"], [2]]}], "id": "x"}).encode(),
    *(
        json.dumps(
            {"inputs": [TENSOR | {"datatype": kind, "parameters": {"binary_data_size": len(data)}}]}
        ).encode()
        + b"|"
        + data
        for kind, data in (("BYTES", b"\x01\0\0\x001\x02\0\0\x002."), ("FP32", b"abcd" * 2))
    ),
]


def score(data):
    head, divided, tensors = data.partition(b"|")
    headers = {b"inference-header-content-length": b"%d" % len(head)} if divided else {}
    for wire in wires:
        try:
            request = wire.read(head + tensors, headers)
            scores = model.scorer.probabilities(model.encode(request.candidates))
        except (fwfm.InputError, TooLarge) as error:
            assert len(json.dumps(json.loads(wire.write_error(error)[1]))) < 4000
        else:
            assert len(scores) == request.candidates.rows
            assert ((scores >= 0) & (scores <= 1)).all()
            assert wire.write(request, scores)[0]


with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(SEEDS):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([*sys.argv, corpus], score)
    atheris.Fuzz()
