"""FwFM: logit = w0 + linear + Σ_{i<j} r_ij ⟨v_i, v_j⟩."""

from typing import Literal

import torch
from torch import Tensor, nn

from fwfm_export.networks.base import Network, Rows

Linear = Literal["lw", "felv", "filv"]


class FwFM(Network):
    """`embeddings` is v [m, K], `pair_weights` r [n(n−1)/2], and `weights` w: [m], [m, K] or [n, K] by `linear`."""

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
        self.bias = nn.Parameter(torch.tensor([bias]))
        if linear == "filv":
            self.field_vectors = nn.Parameter(weights)
        else:
            self.tables["linear"] = weights.reshape(len(embeddings), -1)
        first, second = torch.triu_indices(fields, fields, 1)
        self.pair_cells = first * fields + second  # where each pair lies in a flattened n × n matrix
        self.cell_pairs = torch.full(
            (fields, fields), len(first)
        )  # the reverse; other cells point past the end
        self.cell_pairs[first, second] = torch.arange(len(first))

    def pair_matrix(self) -> Tensor:
        """r above the diagonal, zeros elsewhere."""
        return torch.cat([self.pair_weights, self.pair_weights.new_zeros(1)])[self.cell_pairs]

    def terms(self, rows: Rows) -> tuple[Tensor, Tensor]:
        v = rows["embeddings"]  # [n, b, K]
        if self.linear == "lw":
            linear = rows["linear"].sum(2)
        else:
            linear = (v * (rows["linear"] if self.linear == "felv" else self.field_vectors[:, None])).sum(2)
        dots = (v.transpose(0, 1) @ v.permute(1, 2, 0)).flatten(1)  # [b, n·n]
        return linear, (dots[:, self.pair_cells] * self.pair_weights).T

    def logits(self, rows: Rows) -> Tensor:
        return self._score(rows, self.pair_matrix(), self._field_vectors(), self.bias)

    def context_logits(self, rows: Rows, fields: Tensor, context: Rows) -> Tensor:
        """For candidates that bring only `fields` [c]. `context` has one row per field, zero for those."""
        r, c, w = self.pair_matrix(), context["embeddings"], self._field_vectors()  # c: [n, K]
        # What the context adds to each field's linear vector. Its own pairs are counted twice in ⟨u, c⟩.
        pull = (r + r.T) @ c
        if self.linear == "lw":
            bias = (pull * c).sum() * 0.5 + context["linear"].sum() + self.bias
        else:
            bias = ((pull * 0.5 + context.get("linear", w)) * c).sum() + self.bias
        u = pull if w is None else pull + w
        return self._score(rows, r[fields][:, fields], u[fields], bias)

    def _field_vectors(self) -> Tensor | None:
        return self.field_vectors if self.linear == "filv" else None

    def _score(self, rows: Rows, r: Tensor, u: Tensor | None, bias: Tensor) -> Tensor:
        v = rows["embeddings"]  # [n, b, K]
        partners = (r @ v.flatten(1)).view_as(v)  # Σ_j r_ij v_j: all pairs in one product
        if u is not None:
            partners = partners + u[:, None]
        if self.linear == "felv":
            partners = partners + rows["linear"]
        logits = (partners * v).sum(0).sum(1) + bias  # [b]
        return logits + rows["linear"].sum(0).sum(1) if self.linear == "lw" else logits

    def folded(self) -> "FwFM":
        if self.linear != "felv":
            return self
        v = self.tables["embeddings"]
        scalars = torch.einsum("mk,mk->m", v, self.tables["linear"])
        return FwFM(self.fields, v, self.pair_weights.detach(), "lw", scalars, self.bias.item())
