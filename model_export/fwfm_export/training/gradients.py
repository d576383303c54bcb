"""A quicker way to the default model's gradients. Autograd's takes a third matrix product and many copies."""

from typing import Any

import torch
from torch import Tensor

from fwfm_export.networks.base import Network, Rows
from fwfm_export.networks.fwfm import FwFM


def training_logits(network: Network, rows: Rows) -> Tensor:
    """Equal to `network.logits(rows)`."""
    if isinstance(network, FwFM) and network.linear == "filv":
        inputs = rows["embeddings"], network.pair_matrix(), network.field_vectors
        terms: Tensor = FiLVTerms.apply(*inputs)  # type: ignore[no-untyped-call]
        return terms + network.bias
    return network.logits(rows)


class FiLVTerms(torch.autograd.Function):
    """With p = (r + rᵀ)v, the terms sum to ½⟨p + 2w, v⟩, and their gradient for v is p + w."""

    @staticmethod
    def forward(context: Any, v: Tensor, r: Tensor, w: Tensor) -> Tensor:
        n, b, k = v.shape
        pull = ((r + r.T) @ v.flatten(1)).view_as(v).add_(2 * w[:, None])  # [n, b, K]
        products = (pull * v).flatten(1)
        context.kept = v, w, pull, products  # the last two are overwritten, so backward runs once only
        return (v.new_ones(1, n) @ products).view(b, k) @ v.new_full((k,), 0.5)  # [b]

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (v, w, pull, spare), (g,) = context.kept, outer
        del context.kept
        spread = g.repeat_interleave(v.shape[2])  # [b·K]
        pull.sub_(w[:, None]).flatten(1).mul_(spread)
        return pull, torch.mul(v.flatten(1), spread, out=spare) @ v.flatten(1).T, g @ v
