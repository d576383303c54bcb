"""The paper's models without field-pair weights: LR, Poly2 and FFM. `weights` is w [m]."""

import torch
from torch import Tensor

from fwfm_export.networks.base import Contexts, Network, Rows

PRIME = 2**31 - 1
MULTIPLIERS = 1_103_515_245, 1_664_525


class LR(Network):
    """logit = w0 + Σ w_i."""

    def __init__(self, fields: int, weights: Tensor) -> None:
        super().__init__(fields, {"linear": weights[:, None]})

    def terms(self, rows: Rows) -> tuple[Tensor, Tensor]:
        linear = rows["linear"].flatten(1)  # [n, b]
        return linear, linear.new_zeros(self.fields * (self.fields - 1) // 2, linear.shape[1])

    def logits(self, rows: Rows) -> Tensor:
        return self.total(rows["linear"].flatten(1))

    def served_logits(self, rows: Rows) -> Tensor:
        return torch.addmm(self.bias, self.bias.new_ones(1, self.fields), rows["linear"].flatten(1))

    def context_logits(self, rows: Rows, contexts: Contexts) -> Tensor:
        ones = self.bias.new_ones(1, self.fields)
        shared = (ones @ contexts.rows["linear"]).flatten(1)  # [m, 1]
        shared = torch.addmm(self.bias, shared.t(), contexts.ownership)  # [1, b]
        return torch.addmm(shared, ones[:, contexts.fields], rows["linear"].flatten(1))


class Poly2(Network):
    """logit = w0 + Σ w_i + Σ_{i<j} pairs[hash(i, j)]."""

    pools_lists = False

    def __init__(self, fields: int, weights: Tensor, pairs: Tensor) -> None:
        super().__init__(fields, {"linear": weights[:, None], "pairs": pairs[:, None]})
        self.slots = len(pairs)
        self.first, self.second = torch.triu_indices(fields, fields, 1)

    def addresses(self, ids: Tensor) -> dict[str, Tensor]:
        left, right = (ids.long() * multiplier % PRIME for multiplier in MULTIPLIERS)
        hashes = left.index_select(0, self.first) + right.index_select(0, self.second)  # [pairs, b]
        return {"linear": ids, "pairs": hashes % self.slots}

    def terms(self, rows: Rows) -> tuple[Tensor, Tensor]:
        return rows["linear"].flatten(1), self.masked(rows["pairs"].flatten(1))


class FFM(Network):
    """logit = w0 + Σ w_i + Σ_{i<j} ⟨v_i,F(j), v_j,F(i)⟩.

    `embeddings` is [h, n−1, K]: a vector for each of the other fields, in their order. Feature i has
    those of row i mod h, so features share vectors where h is less than m.
    """

    pools_lists = False

    def __init__(self, fields: int, weights: Tensor, embeddings: Tensor) -> None:
        super().__init__(fields, {"linear": weights[:, None], "embeddings": embeddings.flatten(0, 1)})
        self.slots, _, self.dim = embeddings.shape
        first, second = torch.triu_indices(fields, fields, 1)
        self.owners = torch.cat([first, second])
        self.partners = torch.cat([second - 1, first])[:, None]  # a field's own place is skipped

    def addresses(self, ids: Tensor) -> dict[str, Tensor]:
        starts = ids.long() % self.slots * (self.fields - 1)
        return {"linear": ids, "embeddings": starts.index_select(0, self.owners) + self.partners}

    def terms(self, rows: Rows) -> tuple[Tensor, Tensor]:
        left, right = torch.split(rows["embeddings"], len(self.owners) // 2)  # each [pairs, b, K]
        dots = ((left * right) @ self.bias.new_ones(self.dim, 1)).flatten(1)
        return rows["linear"].flatten(1), self.masked(dots)

    def powers(self) -> dict[str, float]:
        return {"linear": 1.0, "embeddings": 0.5}
