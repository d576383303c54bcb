"""What the benchmarks build, kept under `build/bench/` until what it is made from changes."""

import hashlib
import logging
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable
from dataclasses import astuple
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import orjson

from benchmarks.ads import Ask, Inventory
from benchmarks.workloads import STANDARD, Shape, Traffic

ROOT = Path(__file__).parent.parent
CACHE = ROOT / "build" / "bench"
FWFM = [sys.executable, "-m", "fwfm"]

PEERS = {
    "mosec": ["mosec==0.9.8", "fastapi", "msgspec", "numba", "pydantic"],
    "mlserver": [
        "mlserver==1.7.1",
        # Left to itself, pip finds no matching pair of these.
        "opentelemetry-instrumentation-fastapi==0.67b1",
        "opentelemetry-instrumentation-grpc==0.67b1",
    ],
}
EVERY_PEER = ["httptools", "numpy", "onnxruntime", "orjson", "uvicorn", "uvloop"]

WORKLOAD_SOURCES = ["benchmarks/workloads.py"]
ADS_SOURCES = [*WORKLOAD_SOURCES, "benchmarks/ads.py"]
CATALOGUE_SOURCES = [f"service/fwfm/catalogue/{name}.py" for name in ("packed_arrays", "stored", "writing")]
BUNDLE_SOURCES = [
    "model_export/fwfm_export/export.py",
    "model_export/fwfm_export/graphs.py",
    "model_export/fwfm_export/networks/*.py",
    "service/fwfm/bundle/*.py",
    "service/fwfm/encoding/table.py",
]

TEXTBOOK_GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
fwfm (int64[rows, n] ids) => (float[rows] probability) <int64[2] flat = {0, -1}> {
    v = Gather(embeddings, ids)
    vt = Transpose<perm = [0, 2, 1]>(v)
    dots = MatMul(v, vt)
    flat_dots = Reshape(dots, flat)
    upper_dots = Gather<axis = 1>(flat_dots, upper)
    pairs = MatMul(upper_dots, r)
    flat_v = Reshape(v, flat)
    linear = MatMul(flat_v, w)
    terms = Add(pairs, linear)
    logit = Add(terms, bias)
    probability = Sigmoid(logit)
}
"""


def cached(name: str, sources: list[str], build: Callable[[Path], object], recipe: object = None) -> Path:
    """The folder that `build` fills. It is built again when `recipe` or a file among `sources` changes."""
    folder = CACHE / name
    stamp = folder / "stamp"
    texts = [path.read_text() for pattern in sources for path in sorted(ROOT.glob(pattern))]
    digest = hashlib.sha256(repr((recipe, texts)).encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        logging.getLogger(__name__).info("building %s", name)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        build(folder)
        stamp.write_text(digest)
    return folder


def label(*records: Shape | Traffic | Ask) -> str:
    return "-".join(str(value) for record in records for value in astuple(record))


def python(peer: str) -> Path:
    """A peer's own interpreter. Libraries without a version above get the one that fwfm runs on."""
    pins = [name if "==" in name else f"{name}=={version(name)}" for name in PEERS[peer] + EVERY_PEER]

    def build(folder: Path) -> None:
        venv.create(folder, symlinks=True)
        subprocess.run([sys.executable, "-m", "pip", "--python", folder, "install", "-q", *pins], check=True)

    return cached(f"venvs/{peer}", [], build, pins) / "bin" / "python"


def arrays(shape: Shape) -> Path:
    """The model as plain arrays."""

    def build(folder: Path) -> None:
        (folder / "vocabulary.json").write_bytes(orjson.dumps(shape.vocabulary()))
        np.savez(folder / "weights.npz", allow_pickle=False, **shape.weights())

    return cached(f"arrays/{label(shape)}", WORKLOAD_SOURCES, build)


@cache  # so that a source file saved during a run does not change the model under it
def bundle(shape: Shape) -> Path:
    def build(folder: Path) -> None:
        subprocess.run(
            [*FWFM, "import", arrays(shape), "--out", folder / "bundle"], check=True, stdout=sys.stderr
        )

    return cached(f"bundles/{label(shape)}", WORKLOAD_SOURCES + BUNDLE_SOURCES, build) / "bundle"


def ads_file(ads: int) -> Path:
    """An `Inventory`, as CSV."""

    def build(folder: Path) -> None:
        Inventory(ads).frame().write_csv(folder / "ads.csv")

    return cached(f"ads/{ads}", ADS_SOURCES, build) / "ads.csv"


def publish_catalogue(folder: Path, ads: int) -> None:
    line: list[str | Path] = [*FWFM, "catalogue", folder, ads_file(ads), "--key", "id", "--bid", "bid"]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)


@cache
def model_folder(ads: int) -> Path:
    """The standard model, with a catalogue of so many ads."""

    def build(folder: Path) -> None:
        subprocess.run([*FWFM, "publish", bundle(STANDARD), folder / "models"], check=True, stdout=sys.stderr)
        publish_catalogue(folder / "models", ads)

    return cached(f"folders/{ads}", ADS_SOURCES + BUNDLE_SOURCES + CATALOGUE_SOURCES, build) / "models"


def textbook(shape: Shape) -> Path:
    """The model as the peers load it."""

    def build(folder: Path) -> None:
        weights, (i, j) = shape.weights(), np.triu_indices(shape.fields, 1)
        constants = {
            "embeddings": weights["embeddings"],
            "upper": i * shape.fields + j,
            "r": weights["pair_weights"][i, j],
            "w": weights["linear_filv"].ravel(),
            "bias": weights["bias"],
        }
        model = onnx.parser.parse_model(TEXTBOOK_GRAPH)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in constants.items())
        # External data is mapped, which gives the peers their smallest footprint.
        onnx.save(model, folder / "textbook.onnx", save_as_external_data=True, location="textbook.data")
        shutil.copy(arrays(shape) / "vocabulary.json", folder)

    return cached(f"textbook/{label(shape)}", WORKLOAD_SOURCES, build, TEXTBOOK_GRAPH)
