"""Coverage-guided fuzzing of the decoders and the kernels behind them. Takes libFuzzer's options."""

import inspect
import json
import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

import fwfm.protocols
from fwfm.catalogue.decision import Decision
from fwfm.engine.job import Message, Served
from fwfm.engine.refusals import OverLimit
from fwfm.settings import Settings

# numba cannot compile instrumented code, so only the plain Python is instrumented.
for name in ("json_codec", "objects", "predict", "tensorflow", "open_inference", "tensors"):
    for kind in vars(sys.modules[f"fwfm.protocols.{name}"]).values():
        if isinstance(kind, type) and kind.__module__ == f"fwfm.protocols.{name}":
            for method in filter(inspect.isfunction, vars(kind).values()):
                atheris.instrument_func(method)

BUNDLE = Path(fwfm.__file__).with_name("demo")
model = fwfm.load(BUNDLE)
served = Served("m", "v", model.manifest.fields, model.manifest.unused, Settings(BUNDLE, max_instances=20))
codecs = [codec(served) for codec in fwfm.protocols.CODECS]
for each in codecs:
    each.rows_at_once = 1  # so that every body of several candidates is split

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


def scores_of(codec, queries):
    """None if they are refused."""
    scores = []
    try:
        for query in filter(None, queries()):
            scored = model.score([model.encode(query.candidates)])
            assert len(scored) == query.candidates.rows
            assert ((scored >= 0) & (scored <= 1)).all()
            assert codec.write(query, Decision(scored, [scored])).content
            scores += scored.tolist()
    except (fwfm.InputError, OverLimit) as error:
        assert len(json.dumps(json.loads(codec.write_error(error).content))) < 4000
        return None
    return scores


def score(data):
    head, divided, tensors = data.partition(b"|")
    message = Message(head + tensors, len(head) if divided else None)
    for codec in codecs:
        whole = scores_of(codec, lambda: [codec.read(message)])  # noqa: B023
        in_parts = scores_of(codec, lambda: codec.read_in_parts(message, 1))  # noqa: B023
        assert (whole is None) == (in_parts is None)
        assert whole is None or np.allclose(whole, in_parts, rtol=1e-5)


with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(SEEDS):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([*sys.argv, corpus], score)
    atheris.Fuzz()
