"""FwFM: logit = w0 + linear + Σ_{i<j} r_ij ⟨v_i, v_j⟩."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from fwfm_export.networks.base import Contexts, Network, Rows

Linear = Literal["lw", "felv", "filv"]
LONGEST_SUM = 128  # terms that a matrix product in ONNX Runtime always adds in one order


class FwFM(Network):
    """`embeddings` is v [m, K], `pair_weights` r [n(n−1)/2], `weights` w by `linear`: [m], [m, K], [n, K]."""

    def __init__(
        self,
        fields: int,
        embeddings: Tensor,
        pair_weights: Tensor,
        linear: Linear,
        weights: Tensor,
        bias: float = 0.0,
    ) -> None:
        super().__init__(fields, {"embeddings": embeddings})
        self.linear = linear
        self.dim = embeddings.shape[1]
        self.pair_weights = nn.Parameter(pair_weights)
        self.bias = nn.Parameter(torch.tensor([float(bias)]))
        if linear == "filv":
            self.field_vectors = nn.Parameter(weights)
        else:
            self.tables["linear"] = weights.reshape(len(embeddings), -1)
        first, second = torch.triu_indices(fields, fields, 1)
        self.pair_cells = first * fields + second  # where each pair lies in a flattened n × n matrix
        self.cell_pairs = torch.full((fields, fields), len(first))  # the reverse; others point past the end
        self.cell_pairs[first, second] = torch.arange(len(first))
        self.group_weights: Tensor | None = None

    def group(self, groups: Sequence[int]) -> None:
        """Gives each pair of groups a weight g, which multiplies r. `groups[i]` is field i's, from 0."""
        count = max(groups) + 1
        low, high = torch.tensor(groups)[torch.triu_indices(self.fields, self.fields, 1)].sort(0).values
        self.group_weights = nn.Parameter(torch.ones(count * (count + 1) // 2))
        self.pair_groups = high * (high + 1) // 2 + low

    def strengths(self) -> Tensor:
        """r, times g where fields are grouped, and 0 for the pairs of a linear-only field."""
        r: Tensor = self.pair_weights
        if self.group_weights is not None:
            r = r * self.group_weights[self.pair_groups]
        return r if self.pair_mask is None else r * self.pair_mask

    def pair_matrix(self) -> Tensor:
        """r above the diagonal, zeros elsewhere."""
        return torch.cat([self.strengths(), self.pair_weights.new_zeros(1)])[self.cell_pairs]

    def terms(self, rows: Rows) -> tuple[Tensor, Tensor]:
        v = rows["embeddings"]  # [n, b, K]
        if self.linear == "lw":
            linear = rows["linear"].sum(2)
        else:
            linear = (v * (rows["linear"] if self.linear == "felv" else self.field_vectors[:, None])).sum(2)
        dots = (v.transpose(0, 1) @ v.permute(1, 2, 0)).flatten(1)  # [b, n·n]
        return linear, (dots[:, self.pair_cells] * self.strengths()).T

    def logits(self, rows: Rows) -> Tensor:
        v = rows["embeddings"].flatten(1)  # [n, b·K]
        ones = self.bias.new_ones(1, self.fields)
        # Field i's partners are w_i + Σ_j r_ij v_j, so all pairs take one product.
        if self.linear == "lw":
            partners = self.pair_matrix() @ v
            start = torch.addmm(self.bias, rows["linear"].flatten(1).t(), ones.t())  # [b, 1]
        else:
            w = rows["linear"] if self.linear == "felv" else self.field_vectors[:, None]
            partners = torch.addmm(w.expand_as(rows["embeddings"]).flatten(1), self.pair_matrix(), v)
            start = self.bias
        by_dimension = (ones @ (partners * v)).view(-1, self.dim)  # [b, K]
        return torch.addmm(start, by_dimension, self.bias.new_ones(self.dim, 1)).view(-1)

    def served_logits(self, rows: Rows) -> Tensor:
        v = rows["embeddings"].flatten(1)  # [n, K·b]
        ones = self.bias.new_ones(1, self.fields)
        start: Tensor = self.bias
        if self.linear == "filv":
            start = torch.addmm(start, self.field_vectors.view(1, -1), v.view(self.fields * self.dim, -1))
        return self._summed(rows, v, self._partners(None, self.pair_matrix(), v), ones, start)

    def context_logits(self, rows: Rows, contexts: Contexts) -> Tensor:
        """A context's own terms are one number, and its pairs with a candidate's field j are one more linear
        vector, u_j = w_j + Σ_i r_ij c_i. This is exact.
        """
        r = self.pair_matrix()
        ones = self.bias.new_ones(1, self.fields)
        c = contexts.rows["embeddings"]  # [m, n, K]
        u = (r + r.T) @ c
        twice_w: Tensor | None = None
        if self.linear == "filv":
            twice_w = 2 * self.field_vectors
        elif self.linear == "felv":
            twice_w = 2 * contexts.rows["linear"]
        # Each product here is one context's, so that it rounds alike however many there are.
        own = (ones / 2) @ (c * (u if twice_w is None else u + twice_w))  # [m, 1, K]
        own = self.bias.new_ones(1, self.dim) @ own.view(-1, self.dim, 1)  # [m, 1, 1]
        if self.linear == "lw":
            own = own + ones @ contexts.rows["linear"]
        start = torch.addmm(self.bias, own.flatten(1).t(), contexts.ownership)  # [1, b]

        if self.linear == "filv":
            u = u + self.field_vectors
        u = u.index_select(1, contexts.fields).permute(1, 2, 0)  # [c, K, m]
        v = rows["embeddings"].flatten(1)  # [c, K·b]
        own_r = r[contexts.fields][:, contexts.fields]
        partners = self._partners((u @ contexts.ownership).flatten(1), own_r, v)
        return self._summed(rows, v, partners, ones[:, contexts.fields], start)

    def _partners(self, start: Tensor | None, r: Tensor, v: Tensor) -> Tensor:
        """`start` + r v. ONNX Runtime cuts longer sums into pieces by the number of candidates."""
        pieces = [(r, v)]
        if self.fields > LONGEST_SUM:
            spans = [slice(first, first + LONGEST_SUM) for first in range(0, self.fields, LONGEST_SUM)]
            pieces = [(r[:, span], v[span]) for span in spans]
        for left, right in pieces:
            start = left @ right if start is None else torch.addmm(start, left, right)
        assert start is not None
        return start

    def _summed(self, rows: Rows, v: Tensor, partners: Tensor, ones: Tensor, start: Tensor) -> Tensor:
        """`start`, plus Σ ⟨partners_i, v_i⟩ and the linear terms that come from a table: [1, b]."""
        if self.linear == "felv":
            partners = partners + rows["linear"].flatten(1)
        elif self.linear == "lw":
            start = torch.addmm(start, ones, rows["linear"].flatten(1))
        by_dimension = (ones @ (partners * v)).view(self.dim, -1)  # [K, b]
        return torch.addmm(start, self.bias.new_ones(1, self.dim), by_dimension)

    def folded(self, weighted: bool = False) -> "FwFM":
        v = self.tables["embeddings"]
        r = self.strengths().detach()
        bias = self.bias.item()
        if self.linear == "filv":
            return FwFM(self.fields, v, r, "filv", self.field_vectors.detach(), bias)
        w = self.tables["linear"]
        # A weighted field's term is ⟨Σ x v, Σ x w⟩, which is no sum of one number for each feature.
        if self.linear == "felv" and not weighted:
            return FwFM(self.fields, v, r, "lw", torch.einsum("mk,mk->m", v, w), bias)
        return FwFM(self.fields, v, r, self.linear, w, bias)

    def powers(self) -> dict[str, float]:
        return {"pair_weights": 1.0, "field_vectors" if self.linear == "filv" else "linear": 1.0}
