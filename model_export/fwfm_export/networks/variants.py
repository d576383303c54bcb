"""Models that are an FwFM with some weights fixed or tied, and are served as one."""

import torch
from torch import Tensor

from fwfm_export.networks.fwfm import FwFM


class FM(FwFM):
    """FwFM-LW with every r_ij at 1."""

    def __init__(self, fields: int, embeddings: Tensor, weights: Tensor) -> None:
        super().__init__(fields, embeddings, torch.ones(fields * (fields - 1) // 2), "lw", weights)
        self.pair_weights.requires_grad_(False)

    def powers(self) -> dict[str, float]:
        return {"linear": 1.0, "embeddings": 0.5}


class FwFMOnes(FwFM):
    """FwFM-FiLV with every field's vector at 1."""

    def __init__(self, fields: int, embeddings: Tensor, pair_weights: Tensor) -> None:
        super().__init__(fields, embeddings, pair_weights, "filv", torch.ones(fields, embeddings.shape[1]))
        self.field_vectors.requires_grad_(False)

    def powers(self) -> dict[str, float]:
        return {"embeddings": 1.0, "pair_weights": -1.0}
