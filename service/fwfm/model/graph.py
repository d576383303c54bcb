"""One of a bundle's ONNX graphs, fed from `Encoded` rows. Only this file uses ONNX Runtime's internals."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from fwfm.encoding.encoded import Encoded, Floats, Ids
from fwfm.model.pooling import ownership, pooled_by_field, pooled_by_row

# The names of the inputs that hold a table's pooled rows begin so.
POOLED, CONTEXT_POOLED = "pooled_", "context_pooled_"

Inputs = dict[str, Any]


class Graph:
    """A graph takes either ids, and gathers rows itself, or rows that are already pooled."""

    def __init__(self, path: Path, tables: Mapping[str, Floats]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # its default spins a thread per host core, whatever the quota
        options.enable_mem_pattern = False  # would keep a plan for each number of rows ever seen
        # Export has done all that pays.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        self._values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(each) for name, each in tables.items()}
        for name, value in self._values.items():
            options.add_initializer(name, value)  # shares the mapping, and must outlive the session
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        outputs = [output.name for output in session.get_outputs()]
        # The public method's checks add a sixth to a small run. The last argument is the run's options.
        self._run: Callable[[Inputs, None], list[Floats]] = partial(session._sess.run, outputs)
        inputs = {each.name for each in session.get_inputs()}
        self._pooled = [(POOLED + name, table) for name, table in tables.items() if POOLED + name in inputs]
        self._one_dimension = "embeddings" in tables and tables["embeddings"].shape[1] == 1
        self._context_pooled = [(CONTEXT_POOLED + name, table) for name, table in tables.items()]

    def probabilities(self, encoded: Encoded) -> Floats:
        """By a graph that scores. Rows have a context if, and only if, this is the context graph."""
        if not self._pooled:
            return self._run(_id_inputs(encoded), None)[0]
        if self._one_dimension and len(encoded) == 1:  # a product with one column would be rounded otherwise
            return self.probabilities(encoded.take(np.zeros(2, np.int32)))[:1]
        inputs: Inputs = {}
        for name, table in self._pooled:
            inputs[name] = pooled_by_field(encoded, table)
        if encoded.context is not None:
            for name, table in self._context_pooled:
                inputs[name] = pooled_by_row(encoded.context, table)
            inputs["fields"] = encoded.fields
            inputs["ownership"] = ownership(_owners(encoded), len(encoded.context.ids))
        probabilities: Floats = self._run(inputs, None)[0][0]
        return probabilities

    def terms(self, encoded: Encoded) -> list[Floats]:
        """By the graph that explains. Only a model with lists has a context here."""
        if not self._pooled:
            return self._run(_id_inputs(encoded), None)
        inputs: Inputs = {}
        for name, table in self._pooled:
            inputs[name] = pooled_by_row(encoded, table)
            if encoded.context is not None:
                merged = pooled_by_row(encoded.context, table)[_owners(encoded)]
                merged[:, encoded.fields] = inputs[name]
                inputs[name] = merged
        return self._run(inputs, None)


def _owners(encoded: Encoded) -> Ids:
    return np.zeros(len(encoded.ids), np.int32) if encoded.owners is None else encoded.owners


def _id_inputs(encoded: Encoded) -> Inputs:
    inputs: Inputs = {"ids": encoded.ids}
    if encoded.weights is not None:
        inputs["scales"] = encoded.weights
    if encoded.tails is not None:
        inputs["tail_ids"] = encoded.tails.ids
        inputs["tail_cells"] = encoded.tails.cells()
    context = encoded.context
    if context is not None and context.weights is not None:  # format 1's context graph
        inputs["fields"] = encoded.fields
        inputs["owners"] = _owners(encoded)
        inputs["context_ids"] = context.ids.T
        inputs["context_scales"] = context.weights.T[:, :, None]
    return inputs
