"""The NULL rows that rare features do not train. The mean of a field's rows would underbid."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fwfm_export.dataset.dataset import Dataset
from fwfm_export.networks.base import Network

NULL_SHARE, NULL_ROWS, MOST_NULL_SHARE = 0.005, 200, 0.03
SAMPLE_VALUES = 1 << 24  # over all fields' turns
HIDDEN_SHARE = 0.1  # of the other fields, so that several NULL rows also fit together
PRIOR = 1e-3  # of the mean curvature: holds a row where it is in directions that hardly matter
LEAST_PRIOR = 1e-3
NEWTON_STEPS = 4


def null_shares(dataset: Dataset) -> NDArray[np.float64]:
    """The share of each field's values that training sends to NULL at random, beside the rare ones."""
    wanted = min(max(NULL_SHARE, NULL_ROWS / len(dataset.train)), MOST_NULL_SHARE)
    return np.array([max(wanted - share, 0.0) for share in dataset.null_in_training])


@torch.no_grad()
def fit_null_rows(network: Network, dataset: Dataset) -> None:
    """Makes rows with a field hidden score as nearly as they can as they do whole. Steps alone stop short."""
    name = "linear" if "linear" in network.tables else "embeddings"
    nulls, device = dataset.vocabulary.offsets, network.bias.device
    ids, _ = next(dataset.train.batches(max(SAMPLE_VALUES // (network.values_per_row() * len(nulls)), 256)))
    targets = network.logits(network.gather(torch.from_numpy(ids).to(device))).sigmoid()
    ids = np.where(np.random.default_rng(0).random(ids.shape) < HIDDEN_SHARE, nulls[:, None], ids)

    for field in np.flatnonzero(null_shares(dataset) > np.array(dataset.null_in_training)).tolist():
        hidden = torch.tensor(ids, device=device)
        hidden[field] = nulls[field]
        rows = network.gather(hidden)
        with torch.enable_grad():
            rows[name].requires_grad_()
            logits = network.logits(rows)
            (slopes,) = torch.autograd.grad(logits.sum(), rows[name])
        network.tables[name][nulls[field]] += _best_change(logits, slopes[field], targets)


def _best_change(logits: Tensor, slopes: Tensor, targets: Tensor) -> Tensor:
    """By Newton's method: the logits [b] are linear in one row, with these slopes [b, width]."""
    change, identity = torch.zeros_like(slopes[0]), torch.eye(slopes.shape[1]).to(slopes)
    for _ in range(NEWTON_STEPS):
        predicted = (logits + slopes @ change).sigmoid()
        curvature = (slopes.T * predicted * (1 - predicted)) @ slopes
        prior = identity * (PRIOR * curvature.diagonal().mean() + LEAST_PRIOR)
        step = torch.linalg.solve(curvature + prior, (targets - predicted) @ slopes - prior @ change)
        change += step / (slopes @ step).square().mean().sqrt().clamp(min=1)  # it overshoots from afar
    return change
