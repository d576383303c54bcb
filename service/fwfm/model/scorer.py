"""Ids to probabilities, by a bundle's ONNX graphs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from fwfm.bundle import files
from fwfm.bundle.manifest import Manifest
from fwfm.encoding.kernels import Floats, Ids

# Of embeddings: keeps a run's arrays in the processor's cache, and its memory bounded.
FLOATS_PER_RUN = 160_000
PER_CANDIDATE = ("ids", "scales", "owners")

Lookup = tuple[Ids, Floats, Ids]  # what `Vocabulary.look_up` gives: ids, scales and shared values
Run = Callable[[dict[str, Any]], list[Floats]]


def open_graph(path: Path, tables: dict[str, onnxruntime.OrtValue]) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # its default spins a thread per host core, whatever the quota
    options.enable_mem_pattern = False  # would keep a plan for each number of rows ever seen
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # done at export
    options.log_severity_level = 3
    for name, table in tables.items():
        options.add_initializer(name, table)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    outputs = [output.name for output in session.get_outputs()]
    run = session._sess.run  # the wrapper's checks of input names take as long as a small run
    return lambda inputs: run(outputs, inputs, None)


class Scorer:
    def __init__(self, folder: Path, manifest: Manifest, scaled: bool) -> None:
        self._scaled = scaled
        # One mapping serves all graphs, and lets the vocabulary prefetch the rows that they will read.
        weights = np.memmap(folder / files.WEIGHTS, np.uint8, "r")
        self.tables = {
            name: np.ndarray((table.rows, table.width), np.float32, weights, table.offset)
            for name, table in manifest.tables.items()
        }
        self._values = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(each) for name, each in self.tables.items()
        }
        self._values_per_run = FLOATS_PER_RUN // max(table.width for table in manifest.tables.values())
        self._model = open_graph(folder / files.MODEL_GRAPH, self._values)
        self._explain = open_graph(folder / files.EXPLAIN_GRAPH, self._values)
        self.factors_context = files.CONTEXT_GRAPH in manifest.checksums
        if self.factors_context:
            self._context = open_graph(folder / files.CONTEXT_GRAPH, self._values)

    def probabilities(self, ids: Ids, scales: Floats, shared: Ids | None = None) -> Floats:
        if shared is None or not shared.size:
            return self._run(self._model, ids, scales, {})
        return self._in_context(ids, scales, shared[:, :, None], np.zeros(len(ids), np.int32))

    def probabilities_together(self, lookups: list[Lookup]) -> Floats:
        """For several requests in one run, which costs far less than one each. Their `kind` must be equal."""
        if len(lookups) == 1:
            return self.probabilities(*lookups[0])
        ids, scales, shared = zip(*lookups, strict=True)
        joined = np.concatenate(ids), np.concatenate(scales) if self._scaled else scales[0]
        if not shared[0].size:
            return self._run(self._model, *joined, {})
        owners = np.arange(len(ids), dtype=np.int32).repeat([len(each) for each in ids])
        return self._in_context(*joined, np.array(shared).transpose(1, 2, 0).copy(), owners)

    @staticmethod
    def kind(lookup: Lookup) -> bytes:
        ids, _, shared = lookup
        return shared[0, : ids.shape[1]].tobytes() if shared.size else b""

    def _in_context(self, ids: Ids, scales: Floats, shared: Ids, owners: Ids) -> Floats:
        inputs = {
            "fields": shared[0, : ids.shape[1], 0],
            "owners": owners,
            "context_ids": shared[1],
            "context_scales": shared[2, :, :, None].view(np.float32),
        }
        return self._run(self._context, ids, scales, inputs)

    def _run(self, run: Run, ids: Ids, scales: Floats, inputs: dict[str, Any]) -> Floats:
        inputs["ids"] = ids
        if self._scaled:
            inputs["scales"] = scales
        if 0 < ids.size <= self._values_per_run:
            return run(inputs)[0]
        probabilities = np.empty(len(ids), np.float32)
        step = max(self._values_per_run // ids.shape[1], 16)
        for start in range(0, len(ids), step):
            part = {name: inputs[name][start : start + step] for name in PER_CANDIDATE if name in inputs}
            probabilities[start : start + step] = run(inputs | part)[0]
        return probabilities

    def terms(self, ids: Ids, scales: Floats) -> tuple[float, Floats, Floats]:
        """The bias, linear terms [rows, n] and pair terms [rows, n(n−1)/2] that sum to the logits."""
        rows, n = ids.shape
        bias, linear, pairs = (
            0.0,
            np.empty((rows, n), np.float32),
            np.empty((rows, n * (n - 1) // 2), np.float32),
        )
        step = max(self._values_per_run // (4 * n), 1)
        for start in range(0, rows, step):
            part = slice(start, start + step)
            inputs = {"ids": ids[part], "scales": scales[part]} if self._scaled else {"ids": ids[part]}
            constant, linear[part], pairs[part] = self._explain(inputs)
            bias = constant.item()
        return bias, linear, pairs
