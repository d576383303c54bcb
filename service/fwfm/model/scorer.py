"""Ids to probabilities, by a bundle's ONNX graphs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from fwfm.model import bundle
from fwfm.model.kernels import Floats, Ids
from fwfm.model.manifest import Manifest

VALUES_PER_RUN = 4096  # keeps a run's intermediate arrays in the processor's cache, and its memory bounded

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
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._scaled = any(field.transform == "scale" for field in manifest.fields)
        # One mapping serves all graphs, and lets the vocabulary prefetch the rows that they will read.
        weights = np.memmap(folder / bundle.WEIGHTS, np.uint8, "r")
        self.tables = {
            name: np.ndarray((table.rows, table.width), np.float32, weights, table.offset)
            for name, table in manifest.tables.items()
        }
        self._values = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(each) for name, each in self.tables.items()
        }
        self._model = open_graph(folder / bundle.MODEL_GRAPH, self._values)
        self._explain = open_graph(folder / bundle.EXPLAIN_GRAPH, self._values)
        self.factors_context = bundle.CONTEXT_GRAPH in manifest.checksums
        if self.factors_context:
            self._context = open_graph(folder / bundle.CONTEXT_GRAPH, self._values)

    def probabilities(self, ids: Ids, scales: Floats, shared: Ids | None = None) -> Floats:
        """Takes what `Vocabulary.look_up` gives."""
        rows, width = ids.shape
        inputs: dict[str, Any] = {"ids": ids, "scales": scales} if self._scaled else {"ids": ids}
        run = self._model
        if shared is not None and shared.size:
            run = self._context
            inputs["fields"] = shared[0, :width]
            inputs["context_ids"] = shared[1]
            inputs["context_scales"] = shared[2, :, None].view(np.float32)
        if 0 < rows * width <= VALUES_PER_RUN:
            return run(inputs)[0]
        probabilities = np.empty(rows, np.float32)
        step = max(VALUES_PER_RUN // width, 16)
        for start in range(0, rows, step):
            inputs["ids"] = ids[start : start + step]
            if self._scaled:
                inputs["scales"] = scales[start : start + step]
            probabilities[start : start + step] = run(inputs)[0]
        return probabilities

    def terms(self, ids: Ids, scales: Floats) -> tuple[float, Floats, Floats]:
        """The bias, linear terms [rows, n] and pair terms [rows, n(n−1)/2] that sum to the logits."""
        rows, n = ids.shape
        bias, linear, pairs = (
            0.0,
            np.empty((rows, n), np.float32),
            np.empty((rows, n * (n - 1) // 2), np.float32),
        )
        step = max(VALUES_PER_RUN // n, 1)
        for start in range(0, rows, step):
            part = slice(start, start + step)
            inputs = {"ids": ids[part], "scales": scales[part]} if self._scaled else {"ids": ids[part]}
            constant, linear[part], pairs[part] = self._explain(inputs)
            bias = constant.item()
        return bias, linear, pairs
