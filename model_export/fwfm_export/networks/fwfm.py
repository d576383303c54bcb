"""FwFM: logit = w0 + linear + Σ_{i<j} r_ij ⟨v_i, v_j⟩."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from fwfm_export.networks.base import Network, Rows

Linear = Literal["lw", "felv", "filv"]


def _add_product(start: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    return left @ right if start is None else torch.addmm(start, left, right)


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
        ones = self.bias.new_ones(1, self.fields)
        return self._score(rows, self.pair_matrix(), self._tiled_w(rows), ones, self.bias).view(-1)  # [b]

    def context_logits(self, rows: Rows, fields: Tensor, contexts: Rows, owners: Tensor) -> Tensor:
        """For candidates that bring only `fields`, and share the others with context number `owners`.

        A context has zero embeddings for `fields`. Its own terms are one number, and its pairs with
        candidate field j are one more linear vector, u_j = Σ_i r_ij c_i. This is exact.
        """
        r, w, ones = self.pair_matrix(), self._tiled_w(contexts), self.bias.new_ones(1, self.fields)
        own = self._score(contexts, r, w, ones, self.bias)  # [contexts, 1]
        u = _add_product(w, r + r.T, contexts["embeddings"].flatten(1)).view(self.fields, -1, self.dim)
        u = u[fields].index_select(1, owners).flatten(1)  # [c, b·K]
        return self._score(rows, r[fields][:, fields], u, ones[:, fields], own[owners]).view(-1)

    def _tiled_w(self, rows: Rows) -> Tensor | None:
        if self.linear != "filv":
            return None
        return self.field_vectors[:, None].expand_as(rows["embeddings"]).flatten(1)  # [n, b·K]

    def _score(self, rows: Rows, r: Tensor, u: Tensor | None, ones: Tensor, bias: Tensor) -> Tensor:
        # Sums are products with ones: ONNX Runtime's ReduceSum rounds by a row's place in memory,
        # and a candidate's score must not depend on what is batched with it.
        v = rows["embeddings"].flatten(1)  # [n, b·K]
        partners = _add_product(u, r, v)  # u_i + Σ_j r_ij v_j: all pairs in one product
        if self.linear == "felv":
            partners = partners + rows["linear"].flatten(1)
        by_dimension = (ones @ (partners * v)).view(-1, self.dim)  # [b, K]
        if self.linear == "lw":
            bias = torch.addmm(bias, rows["linear"].flatten(1).t(), ones.t())
        return torch.addmm(bias, by_dimension, self.bias.new_ones(self.dim, 1))  # [b, 1]

    def folded(self) -> "FwFM":
        v, r = self.tables["embeddings"], self.strengths().detach()
        if self.linear == "filv":
            return FwFM(self.fields, v, r, "filv", self.field_vectors.detach(), self.bias.item())
        w = self.tables["linear"]
        scalars = torch.einsum("mk,mk->m", v, w) if self.linear == "felv" else w
        return FwFM(self.fields, v, r, "lw", scalars, self.bias.item())

    def powers(self) -> dict[str, float]:
        return {"pair_weights": 1.0, "field_vectors" if self.linear == "filv" else "linear": 1.0}
