"""A network's ONNX graphs, traced from its torch arithmetic."""

import io
import math
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from fwfm.bundle import files
from fwfm.bundle.manifest import Table
from fwfm_export.networks.base import Network, Rows
from fwfm_export.networks.fwfm import FwFM

OPSET = 17
PAGE = 65536  # ONNX Runtime maps a tensor, instead of copying it, if it starts on a page

Inputs = dict[str, Tensor]
Body = Callable[[Inputs, Rows], tuple[Tensor, ...]]


class Traced(nn.Module):
    """Takes the tables as inputs, so that they never enter a protobuf, which stops at 2 GB."""

    def __init__(self, network: Network, names: list[str], body: Body) -> None:
        super().__init__()
        self.network, self.names, self.body = network, names, body

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.names, tensors, strict=True))
        return self.body(inputs, {name: inputs[name] for name in self.network.tables})


def candidate_rows(network: Network, inputs: Inputs, tables: Rows) -> Rows:
    rows = network.gather(inputs["ids"].t(), tables)
    if "scales" in inputs:
        return {name: each * inputs["scales"].t()[:, :, None] for name, each in rows.items()}
    return rows


def probability(logits: Tensor) -> Tensor:
    # ONNX Runtime's Sigmoid is 16% off at a rate of 1e-6.
    return torch.reciprocal(torch.exp(-logits) + 1)


def write_weights(network: Network, folder: Path) -> dict[str, Table]:
    tables = {}
    with (folder / files.WEIGHTS).open("wb") as file:
        for name, table in network.tables.items():
            offset = file.seek(-(-file.tell() // PAGE) * PAGE)
            file.write(np.ascontiguousarray(table.detach().numpy(), "<f4").data)
            tables[name] = Table(offset=offset, rows=table.shape[0], width=table.shape[1])
    return tables


def external(name: str, table: Table) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, data_type=onnx.TensorProto.FLOAT, dims=(table.rows, table.width))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    place = {"location": files.WEIGHTS, "offset": table.offset, "length": 4 * table.rows * table.width}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def trace(
    network: Network, body: Body, inputs: Inputs, axes: dict[str, dict[int, str]], outputs: list[str]
) -> bytes:
    inputs = {**inputs, **{name: table.detach() for name, table in network.tables.items()}}
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracing exporter is deprecated, but takes 50 ms a graph where its successor takes seconds.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Traced(network, list(inputs), body),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: each for name, each in axes.items() if name in inputs or name in outputs},
            opset_version=OPSET,
            dynamo=False,
        )
    return buffer.getvalue()


def finish(traced: bytes, weights: dict[str, Table], path: Path) -> None:
    """Fold constants now, so that loading need not, and point the tables at the weights file."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    )  # standard operators only
    options.optimized_model_filepath = str(path)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    onnxruntime.InferenceSession(traced, options, providers=["CPUExecutionProvider"])
    model = onnx.load(path)
    for table in [each for each in model.graph.input if each.name in weights]:
        model.graph.input.remove(table)
        model.graph.initializer.append(external(table.name, weights[table.name]))
    del model.opset_import[:]
    model.opset_import.add(domain="", version=OPSET)
    path.write_bytes(model.SerializeToString())


def write_graphs(network: Network, scaled: bool, sampling_rate: float, folder: Path) -> dict[str, Table]:
    n, correction = network.fields, math.log(sampling_rate)
    weights = write_weights(network, folder)

    def corrected(logits: Tensor) -> Tensor:
        return logits + correction if correction else logits

    def score(inputs: Inputs, tables: Rows) -> tuple[Tensor, ...]:
        return (probability(corrected(network.logits(candidate_rows(network, inputs, tables)))),)

    def explain(inputs: Inputs, tables: Rows) -> tuple[Tensor, ...]:
        linear, pairs = network.terms(candidate_rows(network, inputs, tables))
        return network.bias + correction, linear.t(), pairs.t()

    def score_in_context(inputs: Inputs, tables: Rows) -> tuple[Tensor, ...]:
        assert isinstance(network, FwFM)
        context = network.gather(inputs["context_ids"], tables)
        context = {name: each * inputs["context_scales"] for name, each in context.items()}
        candidates = candidate_rows(network, inputs, tables)
        logits = network.context_logits(candidates, inputs["fields"], context, inputs["owners"])
        return (probability(corrected(logits)),)

    rows = {"ids": torch.zeros(3, n, dtype=torch.int32)} | ({"scales": torch.ones(3, n)} if scaled else {})
    axes = {name: {0: "rows"} for name in ("ids", "scales", "probability", "linear_terms", "pair_terms")}
    finish(trace(network, score, rows, axes, ["probability"]), weights, folder / files.MODEL_GRAPH)
    terms = ["bias", "linear_terms", "pair_terms"]
    finish(trace(network, explain, rows, axes, terms), weights, folder / files.EXPLAIN_GRAPH)
    if isinstance(network, FwFM) and n > 1:
        every_field = torch.arange(n, dtype=torch.int32)
        shared = {
            "fields": every_field,
            "owners": torch.zeros(3, dtype=torch.int32),
            "context_ids": torch.zeros(n, 2, dtype=torch.int32),
            "context_scales": torch.ones(n, 2, 1),
        }
        axes |= {name: {0: "rows", 1: "width"} for name in ("ids", "scales")}
        axes |= {name: {1: "contexts"} for name in ("context_ids", "context_scales")}
        axes |= {"fields": {0: "width"}, "owners": {0: "rows"}}
        traced = trace(network, score_in_context, rows | shared, axes, ["probability"])
        finish(traced, weights, folder / files.CONTEXT_GRAPH)
    return weights
