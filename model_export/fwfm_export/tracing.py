"""Turns a network's torch arithmetic into an ONNX graph whose tables lie in the weights file."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from fwfm.bundle import files
from fwfm.bundle.manifest import WeightTable
from fwfm_export.networks.base import Network

OPSET = 17
PAGE = 65536  # ONNX Runtime maps a tensor, instead of copying it, if it starts on a page

Inputs = dict[str, Tensor]
Body = Callable[[Inputs], tuple[Tensor, ...]]
Axes = dict[int, str]  # the names of those whose length varies


class Example(NamedTuple):
    """An input to trace with."""

    tensor: Tensor
    axes: Axes


class Traced(nn.Module):
    """Takes the tables as inputs, so that they never enter a protobuf, which stops at 2 GB."""

    def __init__(self, network: Network, names: list[str], body: Body) -> None:
        super().__init__()
        self.network = network
        self.names = names
        self.body = body

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return self.body(dict(zip(self.names, tensors, strict=True)))


def write_weights(network: Network, folder: Path) -> dict[str, WeightTable]:
    tables = {}
    with (folder / files.WEIGHTS).open("wb") as file:
        for name, table in network.tables.items():
            offset = file.seek(-(-file.tell() // PAGE) * PAGE)
            file.write(np.ascontiguousarray(table.detach().numpy(), "<f4").data)
            tables[name] = WeightTable(offset=offset, rows=table.shape[0], width=table.shape[1])
    return tables


def external(name: str, table: WeightTable) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, data_type=onnx.TensorProto.FLOAT, dims=(table.rows, table.width))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    place = {"location": files.WEIGHTS, "offset": table.offset, "length": 4 * table.rows * table.width}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def trace(network: Network, body: Body, examples: dict[str, Example], outputs: dict[str, Axes]) -> bytes:
    inputs = {name: example.tensor for name, example in examples.items()}
    inputs |= {name: table.detach() for name, table in network.tables.items()}
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracing exporter is deprecated, but takes 50 ms a graph where its successor takes seconds.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Traced(network, list(inputs), body),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: example.axes for name, example in examples.items()} | outputs,
            opset_version=OPSET,
            dynamo=False,
        )
    return buffer.getvalue()


def save_graph(traced: bytes, weights: dict[str, WeightTable], path: Path) -> None:
    """Fold constants now, so that loading need not, and point the tables at the weights file."""
    options = onnxruntime.SessionOptions()
    # Higher levels bring in operators that are not standard.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    onnxruntime.InferenceSession(traced, options, providers=["CPUExecutionProvider"])
    model = onnx.load(path)
    for table in [each for each in model.graph.input if each.name in weights]:
        model.graph.input.remove(table)
        model.graph.initializer.append(external(table.name, weights[table.name]))
    del model.opset_import[:]
    model.opset_import.add(domain="", version=OPSET)
    path.write_bytes(model.SerializeToString())
