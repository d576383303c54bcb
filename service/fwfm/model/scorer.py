"""`Encoded` rows to probabilities: which of a bundle's graphs runs, and on how many rows at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fwfm.bundle import files
from fwfm.bundle.manifest import Manifest
from fwfm.encoding.encoded import Encoded, Floats, join
from fwfm.model.graph import Graph
from fwfm.rest import Rest

FLOATS_PER_RUN = 160_000  # keeps a run's arrays in the processor's cache, and bounds its memory
FEWEST_ROWS_PER_RUN = 16
CONTEXTS_PER_RUN = 32  # each one adds a little to the cost of every row


class Terms(NamedTuple):
    """What sums to each row's logit."""

    bias: float
    linear: Floats  # [rows, n]
    pairs: Floats  # [rows, n(n−1)/2], in `triu_indices` order


class Scorer:
    """A bundle's tables and graphs. A row's score does not depend on what is scored with it."""

    def __init__(self, folder: Path, manifest: Manifest, rest: Rest) -> None:
        # One mapping serves all graphs, and lets the vocabulary prefetch the rows that they will read.
        weights = np.memmap(folder / files.WEIGHTS, np.uint8, "r")
        self.tables = {
            name: np.ndarray((table.rows, table.width), np.float32, weights, table.offset)
            for name, table in manifest.tables.items()
        }
        self._fields = len(manifest.fields)
        self._cells_per_run = FLOATS_PER_RUN // max(table.width for table in manifest.tables.values())
        quickest = files.POOLED_GRAPH if files.POOLED_GRAPH in manifest.checksums else files.MODEL_GRAPH

        def open_graph(name: str) -> Graph:
            rest()
            return Graph(folder / name, self.tables)

        self._whole_rows = open_graph(quickest)
        self._explain = open_graph(files.EXPLAIN_GRAPH)
        self.takes_context = files.CONTEXT_GRAPH in manifest.checksums
        if self.takes_context:
            self._in_context = open_graph(files.CONTEXT_GRAPH)

    def probabilities(self, encoded: Encoded) -> Floats:
        rows, width = encoded.ids.shape
        graph = self._whole_rows if encoded.context is None else self._in_context
        if 0 < rows * width <= self._cells_per_run:
            return graph.probabilities(encoded)
        if rows == 0:
            return np.empty(0, np.float32)
        if width == 0 and encoded.context is not None:  # the context is the whole row
            scores = self.probabilities(encoded.context)
            return scores.repeat(rows) if encoded.owners is None else scores[encoded.owners]
        # Odd, since pooled rows a power of two apart would compete for the same few lines of the cache.
        size = max(self._cells_per_run // width, FEWEST_ROWS_PER_RUN) | 1
        return np.concatenate([graph.probabilities(part) for part in encoded.split(size)])

    def probabilities_together(self, parts: Sequence[Encoded]) -> Floats:
        """End to end, in as few runs as can be. Their `batch_key`s must be equal."""
        if len(parts) == 1:
            return self.probabilities(parts[0])
        if parts[0].context is None:
            return self.probabilities(join(parts))
        scores = [self.probabilities(run) for run in self._runs(parts)]
        return scores[0] if len(scores) == 1 else np.concatenate(scores)

    def _runs(self, parts: Sequence[Encoded]) -> Iterator[Encoded]:
        """Requests with contexts, joined as far as one run holds them."""
        first = cells = 0
        for place, part in enumerate(parts):
            cells += part.ids.size
            if place > first and (cells > self._cells_per_run or place - first == CONTEXTS_PER_RUN):
                yield join(parts[first:place])
                first = place
                cells = part.ids.size
        yield join(parts[first:])

    def terms(self, encoded: Encoded) -> Terms:
        n = self._fields
        linear = np.empty((len(encoded), n), np.float32)
        pairs = np.empty((len(encoded), n * (n - 1) // 2), np.float32)
        bias = 0.0
        start = 0
        for part in encoded.split(max(self._cells_per_run // (4 * n), 1)):
            rows = slice(start, start + len(part))
            constant, linear[rows], pairs[rows] = self._explain.terms(part)
            bias = constant.item()
            start += len(part)
        return Terms(bias, linear, pairs)
