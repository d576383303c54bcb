"""Makes a model as sure of itself as held-out rows allow, and its predicted clicks add up."""

import math
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from fwfm.bundle.manifest import Metrics
from fwfm_export.dataset.dataset import Dataset
from fwfm_export.dataset.rows import EncodedRows, Labels
from fwfm_export.metrics import measure
from fwfm_export.networks.base import Network

SLOPE_DEVIATION = 0.3  # a prior around 1, so that a few validation clicks cannot say much
NEWTON_STEPS = 30
LEVEL_ROWS = 500_000
VALUES_PER_BATCH = 1 << 18

Logits = NDArray[np.float64]


def validate(network: Network, dataset: Dataset) -> tuple[float, Metrics]:
    """The slope that suits the validation rows best, and their metrics with it."""
    valid = dataset.valid
    scores = _logits(network, valid) + math.log(dataset.train.sampled_at / valid.sampled_at)
    slope, intercept = _fit_line(scores, valid.labels)
    unsampled = sigmoid(slope * scores + intercept + math.log(valid.sampled_at))
    return slope, measure(valid.labels, unsampled, valid.sampled_at)


@torch.no_grad()
def calibrate(network: Network, slope: float, rows: EncodedRows) -> None:
    """The level comes from the training rows: they hold most clicks, and their sampling rate is known."""
    weights = network.weights()
    for name, power in network.powers().items():
        weights[name].mul_(slope**power)
    network.bias.add_(_fit_shift(_logits(network, rows, LEVEL_ROWS), rows.labels.mean()))


def probabilities(network: Network, dataset: Dataset, rows: EncodedRows) -> Logits:
    """What the exported model will give."""
    return sigmoid(_logits(network, rows) + math.log(dataset.train.sampled_at))


@torch.no_grad()
def _logits(network: Network, rows: EncodedRows, most: int | None = None) -> Logits:
    size, device = max(VALUES_PER_BATCH // network.values_per_row(), 16), network.bias.device
    batches = islice(rows.batches(size), most and math.ceil(most / size))
    parts = [network.logits(network.gather(torch.from_numpy(ids).to(device))) for ids, _ in batches]
    return torch.cat(parts).double().cpu().numpy()


def sigmoid(logits: Logits) -> Logits:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def _fit_line(logits: Logits, labels: Labels) -> tuple[float, float]:
    """The slope and intercept on `logits` that predict `labels` best."""
    centre = logits.mean()
    inputs = np.stack([logits - centre, np.ones_like(logits)])
    precision, change = np.diag([SLOPE_DEVIATION**-2, 1.0]), np.zeros(2)
    for _ in range(NEWTON_STEPS):
        predicted = sigmoid(logits + change @ inputs)
        curvature = (inputs * predicted * (1 - predicted)) @ inputs.T + precision
        step = np.linalg.solve(curvature, inputs @ (labels - predicted) - precision @ change)
        change += step / max(1, abs(step[0]) / 0.2, abs(step[1]))  # Newton overshoots from afar
        if abs(step).max() < 1e-3:
            break
    slope = max(1 + change[0], 0.05)
    return float(slope), float(change[1] + (1 - slope) * centre)


def _fit_shift(logits: Logits, click_rate: float) -> float:
    """What to add to `logits` for a mean probability of `click_rate`."""
    shift = 0.0
    for _ in range(NEWTON_STEPS):
        predicted = sigmoid(logits + shift)
        step = (click_rate - predicted.mean()) / (np.mean(predicted * (1 - predicted)) + 1e-12)
        shift += float(np.clip(step, -1, 1))
        if abs(step) < 1e-6:
            break
    return shift
