"""Makes a model as sure of itself as held-out rows allow, and its predicted clicks add up."""

from collections.abc import Iterable

import numpy as np
import torch

from fwfm.bundle.manifest import Metrics
from fwfm.encoding.encoded import Encoded
from fwfm.metrics import measure
from fwfm.outcomes import Amounts, Outcomes
from fwfm_export import processes
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.examples import Examples
from fwfm_export.networks.base import Network
from fwfm_export.networks.cells import Cells
from fwfm_export.training.loss import Figures, Loss, sigmoid
from fwfm_export.training.threads import without_denormals
from fwfm_export.workers import in_parallel

SLOPE_DEVIATION = 0.3  # a prior around 1, so that a few validation clicks cannot say much
NEWTON_STEPS = 30
VALUES_PER_BATCH = 1 << 18
BATCHES_PER_TASK = 8


def validate(network: Network, valid: StoredExamples) -> tuple[float, Metrics]:
    """The slope that suits the validation rows best, and their metrics with it."""
    logits = stored_logits(network, valid)
    slope, intercept = fit_line(logits, valid.outcomes)
    return slope, measure(valid.outcomes, sigmoid(slope * logits + intercept))


@torch.no_grad()
def calibrate(network: Network, slope: float, train: StoredExamples) -> Figures:
    """Scales every term by `slope`, sets the level by the training rows, and gives those rows' logits."""
    weights = network.weights()
    for name, power in network.powers().items():
        weights[name].mul_(slope**power)
    logits = stored_logits(network, train)
    shift = processes.total(fit_shift(logits, train.outcomes)) / processes.count()  # their shares are alike
    network.bias.add_(shift)
    logits += shift
    return logits


def scoring_size(network: Network) -> int:
    """How many rows to score at once, so that they stay in the cache."""
    return max(VALUES_PER_BATCH // network.values_per_row(), 16)


def stored_logits(network: Network, stored: StoredExamples) -> Figures:
    return logits_of(network, stored.batches(scoring_size(network) * BATCHES_PER_TASK))


def logits_of(network: Network, examples: Iterable[Examples]) -> Figures:
    size = scoring_size(network)

    @torch.no_grad()
    def score(encoded: Encoded) -> torch.Tensor:
        batches = (Cells.of(batch, network.bias.device) for batch in encoded.split(size))
        with without_denormals():
            return torch.cat([network.logits(network.pooled(cells)) for cells in batches])

    tasks = (task for each in examples for task in each.encoded.split(size * BATCHES_PER_TASK))
    return torch.cat(list(in_parallel(score, tasks))).double().cpu().numpy()


def fit_line(logits: Figures, outcomes: Outcomes) -> tuple[float, float]:
    """The slope and intercept on `logits` that predict `outcomes` best."""
    loss = Loss.of(outcomes)
    centre = np.average(logits, weights=outcomes.logged)
    inputs = np.stack([logits - centre, np.ones_like(logits)])
    precision = np.diag([SLOPE_DEVIATION**-2, 1.0])
    change = np.zeros(2)
    for _ in range(NEWTON_STEPS):
        surplus, curvature = loss.derivatives(logits + change @ inputs, outcomes)
        step = np.linalg.solve(
            (inputs * curvature) @ inputs.T + precision, inputs @ surplus - precision @ change
        )
        change += step / max(1, abs(step[0]) / 0.2, abs(step[1]))  # Newton overshoots from afar
        if abs(step).max() < 1e-3:
            break
    slope = max(1 + change[0], 0.05)
    return float(slope), float(change[1] + (1 - slope) * centre)


def match_level(logits: Figures, weights: Amounts, probabilities: Figures | float) -> float:
    """What to add to `logits` for as many predicted clicks as `probabilities` give."""
    expected = weights * probabilities
    return fit_shift(logits, Outcomes(expected, weights, expected, weights))


def fit_shift(logits: Figures, outcomes: Outcomes, precision: float = 1e-6) -> float:
    """What to add to `logits` for as many predicted clicks as there are. `precision` holds it near 0."""
    loss = Loss.of(outcomes)
    shift = 0.0
    for _ in range(NEWTON_STEPS):
        surplus = evidence = 0.0
        for surpluses, curvatures in loss.derivatives_in_parts(logits, outcomes, shift):
            surplus += surpluses.sum()
            evidence += curvatures.sum()
        step = (surplus - precision * shift) / (evidence + precision)
        shift += float(np.clip(step, -1, 1))
        if abs(step) < 1e-4:
            break
    return shift
