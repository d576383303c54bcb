"""Which graphs a bundle has, what each takes and what it computes. docs/bundle.md describes them."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn

from fwfm.bundle import files
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.model.graph import CONTEXT_POOLED, POOLED
from fwfm_export.networks.base import Contexts, Network, Rows
from fwfm_export.tracing import Axes, Body, Example, Inputs, save_graph, trace, write_weights

PROBABILITY = {"probability": {0: "rows"}}
ROW_OF_SCORES = {"probability": {1: "rows"}}
TERMS: dict[str, Axes] = {"bias": {}, "linear_terms": {0: "rows"}, "pair_terms": {0: "rows"}}


class GraphWriter:
    """Writes a network's tables and graphs into a folder. The small tensors here only show shapes."""

    def __init__(self, network: Network, vocabulary: Vocabulary, sampling_rate: float, folder: Path) -> None:
        self._network = network.folded(vocabulary.weighted)
        self._vocabulary = vocabulary
        self._correction = math.log(sampling_rate)
        self._folder = folder
        self._widths = {name: table.shape[1] for name, table in self._network.tables.items()}
        self.tables = write_weights(self._network, folder)

    def write_graphs(self) -> None:
        self._write(files.MODEL_GRAPH, self._score_ids, self._id_inputs(), PROBABILITY)
        if self._vocabulary.has_lists:
            self._write(files.EXPLAIN_GRAPH, self._explain_pooled, self._rows_first(POOLED, "rows"), TERMS)
        else:
            self._write(files.EXPLAIN_GRAPH, self._explain_ids, self._id_inputs(), TERMS)
        if self._network.pools_lists:
            self._write(files.POOLED_GRAPH, self._score_pooled, self._rows_last("fields"), ROW_OF_SCORES)
            self._write(files.CONTEXT_GRAPH, self._score_in_context, self._context_inputs(), ROW_OF_SCORES)

    def _write(self, name: str, body: Body, inputs: dict[str, Example], outputs: dict[str, Axes]) -> None:
        save_graph(trace(self._network, body, inputs, outputs), self.tables, self._folder / name)

    def _id_inputs(self) -> dict[str, Example]:
        n = self._network.fields
        inputs = {"ids": Example(torch.zeros(3, n, dtype=torch.int32), {0: "rows"})}
        if self._vocabulary.weighted:
            inputs["scales"] = Example(torch.ones(3, n), {0: "rows"})
        if self._vocabulary.has_lists:
            inputs["tail_ids"] = Example(torch.zeros(2, dtype=torch.int32), {0: "members"})
            inputs["tail_cells"] = Example(torch.zeros(2, dtype=torch.int64), {0: "members"})
        return inputs

    def _rows_first(self, prefix: str, axis: str) -> dict[str, Example]:
        return {
            prefix + name: Example(torch.zeros(2, self._network.fields, width), {0: axis})
            for name, width in self._widths.items()
        }

    def _rows_last(self, axis: str) -> dict[str, Example]:
        return {
            POOLED + name: Example(torch.zeros(self._network.fields, width, 3), {0: axis, 2: "rows"})
            for name, width in self._widths.items()
        }

    def _context_inputs(self) -> dict[str, Example]:
        return {
            **self._rows_last("own_fields"),
            **self._rows_first(CONTEXT_POOLED, "contexts"),
            "fields": Example(torch.arange(self._network.fields, dtype=torch.int32), {0: "own_fields"}),
            "ownership": Example(torch.zeros(2, 3), {0: "contexts", 1: "rows"}),
        }

    def _given(self, inputs: Inputs, prefix: str) -> Rows:
        return {name: inputs[prefix + name] for name in self._widths}

    def _gathered(self, inputs: Inputs) -> Rows:
        """Rows [n, b, width] from ids. The tables are inputs too, until `save_graph`."""
        tables = self._given(inputs, "")
        if "tail_ids" in inputs:
            rows = {name: summed_members(table, inputs) for name, table in tables.items()}
        else:
            rows = self._network.gather(inputs["ids"].t(), tables)
        if "scales" in inputs:
            return {name: each * inputs["scales"].t()[:, :, None] for name, each in rows.items()}
        return rows

    def _probability(self, logits: Tensor) -> tuple[Tensor, ...]:
        # ONNX Runtime's Sigmoid is 16% off at a rate of 1e-6.
        return (torch.reciprocal(torch.exp(-self._correction - logits) + 1),)

    def _terms(self, rows: Rows) -> tuple[Tensor, ...]:
        linear, pairs = self._network.terms(rows)
        return self._network.bias + self._correction, linear.t(), pairs.t()

    def _score_ids(self, inputs: Inputs) -> tuple[Tensor, ...]:
        return self._probability(self._network.logits(self._gathered(inputs)))

    def _score_pooled(self, inputs: Inputs) -> tuple[Tensor, ...]:
        return self._probability(self._network.served_logits(self._given(inputs, POOLED)))

    def _score_in_context(self, inputs: Inputs) -> tuple[Tensor, ...]:
        contexts = Contexts(self._given(inputs, CONTEXT_POOLED), inputs["fields"], inputs["ownership"])
        return self._probability(self._network.context_logits(self._given(inputs, POOLED), contexts))

    def _explain_ids(self, inputs: Inputs) -> tuple[Tensor, ...]:
        return self._terms(self._gathered(inputs))

    def _explain_pooled(self, inputs: Inputs) -> tuple[Tensor, ...]:
        return self._terms({name: rows.transpose(0, 1) for name, rows in self._given(inputs, POOLED).items()})


def summed_members(table: Tensor, inputs: Inputs) -> Tensor:
    """Each cell's first row plus its tail's, [n, b, width]."""
    heads = nn.functional.embedding(inputs["ids"], table)
    tails = nn.functional.embedding(inputs["tail_ids"], table)
    cells = inputs["tail_cells"][:, None].expand_as(tails)
    return heads.flatten(0, 1).scatter_add(0, cells, tails).view_as(heads).transpose(0, 1)
