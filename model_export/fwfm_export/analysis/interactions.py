"""How much each pair of fields matters, in the data and to a model, in `numpy.triu_indices` order."""

from itertools import combinations
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from fwfm.bundle import files
from fwfm.encoding.encoded import Encoded
from fwfm.model.model import Model
from fwfm_export.analysis.sample import Rows

Figures = NDArray[np.float64]

SCALE_BUCKETS = 10
TERMS_AT_ONCE = 1 << 22


def mutual_information(rows: Rows) -> tuple[Figures, Figures]:
    """MI((F_k, F_l), Y) in nats, and the same for shuffled labels, which is what chance alone yields."""
    shuffled = np.random.default_rng(0).permutation(rows.labels)
    outcomes = 2 * rows.labels + shuffled
    counts = np.arange(len(outcomes) + 1)
    n_log_n = counts * np.log(np.maximum(counts, 1))

    def information(table: NDArray[np.int64]) -> float:
        """From the counts of [label, pair of features]: H(X) + H(Y) − H(X, Y)."""
        margins = n_log_n[table.sum(0)].sum() + n_log_n[table.sum(1)].sum()
        return max(0.0, float(n_log_n[table].sum() + n_log_n[-1] - margins) / len(outcomes))

    fields = [_codes(ids, scales) for ids, scales in zip(rows.ids.T, rows.scales.T, strict=True)]
    tables = (
        _count(first * size + second, outcomes) for (first, _), (second, size) in combinations(fields, 2)
    )
    figures = np.array([(information(table.sum(1)), information(table.sum(0))) for table in tables])
    real, by_chance = figures.reshape(-1, 2).T
    return real, by_chance


def _codes(ids: NDArray[np.int32], scales: NDArray[np.float32]) -> tuple[NDArray[np.int64], int]:
    """A field's features numbered from 0, and their count. A number that scales an embedding is bucketed."""
    if np.ptp(scales):
        edges = np.quantile(scales, np.arange(1, SCALE_BUCKETS) / SCALE_BUCKETS)
        return np.searchsorted(edges, scales) + np.searchsorted(edges, scales, "right"), 2 * SCALE_BUCKETS
    distinct, codes = np.unique(ids, return_inverse=True)
    return codes, len(distinct)


def _count(cells: NDArray[np.int64], outcomes: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Rows by [label, shuffled label, cell]."""
    if (size := int(cells.max()) + 1) > len(cells):  # most cells are empty, so number those that are not
        keys = np.sort(4 * cells + outcomes)
        cells, outcomes = np.cumsum(np.diff(keys >> 2, prepend=keys[0] >> 2) > 0), (keys & 3).astype(np.uint8)
        size = int(cells[-1]) + 1
    return np.bincount(outcomes.astype(np.int64) * size + cells, minlength=4 * size).reshape(2, 2, size)


def learned_strength(model: Model, rows: Rows) -> Figures:
    """The mean size of each pair's term in the logit; for FwFM, of r_kl ⟨v_i, v_j⟩."""
    count, n = rows.ids.shape
    total, step = np.zeros(n * (n - 1) // 2), TERMS_AT_ONCE // n**2
    for start in range(0, count, step):
        scales = rows.scales[start : start + step] if model.vocabulary.weighted else None
        pairs = model.scorer.terms(
            Encoded(np.arange(n, dtype=np.int32), rows.ids[start : start + step], scales)
        ).pairs
        total += np.abs(pairs).sum(0, np.float64)
    return np.asarray(total / count)


def pair_weights(folder: Path) -> Figures | None:
    """|r|, for a model that has learnt it."""
    graph = onnx.load(folder / files.EXPLAIN_GRAPH, load_external_data=False).graph
    for tensor in graph.initializer:
        if tensor.name == "network.pair_weights":
            r = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            return None if (r == 1).all() else np.abs(r)  # an FM is kept as an FwFM whose r is all ones
    return None


def pearson(first: Figures, second: Figures | None) -> float | None:
    """None where either side is absent or constant."""
    if second is None or len(first) < 2 or not np.ptp(first) or not np.ptp(second):
        return None
    return float(np.corrcoef(first, second)[0, 1])
