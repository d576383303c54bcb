"""The weights of an FwFM that belong to fields, not features. A bundle holds them only inside its graphs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwfm.bundle import files
from fwfm.encoding.encoded import Encoded, Ids, Tails
from fwfm.model.graph import Graph
from fwfm.model.model import Model

EMBEDDINGS, LINEAR = "embeddings", "linear"  # the tables' names


class FieldWeights(NamedTuple):
    """With a field's rows v and w of the two tables, either of which may be absent:

    logit = bias + Σ_i (⟨v_i, field_vectors_i⟩ + ⟨v_i, w_i⟩ or w_i) + Σ_{i<j} pairs_ij ⟨v_i, v_j⟩
    """

    bias: float
    pairs: NDArray[np.float64]  # [n, n], symmetric
    field_vectors: NDArray[np.float64]  # [n, K]
    w_is_vector: bool

    def among(self, fields: Ids) -> NDArray[np.float64]:
        """The strengths of these fields' pairs, each once: below the diagonal."""
        return np.tril(self.pairs[np.ix_(fields, fields)])


def is_factorised(model: Model) -> bool:
    """LR, FM and every FwFM are. Poly2 and FFM have weights for pairs of features, or features and fields."""
    return model.scorer.takes_context or list(model.scorer.tables) == [LINEAR]


def read_field_weights(model: Model) -> FieldWeights:
    """Explains rows of unit vectors, whose terms are the weights themselves. That suits every format."""
    n = len(model.manifest.fields)
    # Only the first row is touched, so these take no memory.
    tables = {name: np.zeros(table.shape, np.float32) for name, table in model.scorer.tables.items()}
    graph = Graph(model.folder / files.EXPLAIN_GRAPH, tables)
    zeros = np.zeros((1, n), np.int32)
    row = Encoded(np.arange(n, dtype=np.int32), zeros)
    if model.vocabulary.weighted:
        row.weights = np.ones((1, n), np.float32)
    if model.vocabulary.has_lists:
        row.tails = Tails(zeros, np.zeros(0, np.int32))

    dim = len(tables[EMBEDDINGS][0]) if EMBEDDINGS in tables else 0
    pairs = np.zeros((n, n))
    field_vectors = np.zeros((n, dim))
    for k in range(dim):
        tables[EMBEDDINGS][0, k] = 1
        _, field_vectors[:, k], pairs[np.triu_indices(n, 1)] = graph.terms(row)
        tables[EMBEDDINGS][0, k] = 0
    if LINEAR in tables:
        tables[LINEAR][0] = 1
    bias, linear_terms, _ = graph.terms(row)
    w_is_vector = LINEAR in tables and not linear_terms.any()  # its product with v = 0 vanishes
    return FieldWeights(bias.item(), pairs + pairs.T, field_vectors, w_is_vector)
