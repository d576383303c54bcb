"""What the validation rows say of a model in training: how good it is, and when to stop."""

import math

import numpy as np

from fwfm.bundle.manifest import Metrics
from fwfm.metrics import log_loss
from fwfm_export import processes
from fwfm_export.dataset.dataset import Dataset
from fwfm_export.networks.base import Network
from fwfm_export.training.calibration import validate
from fwfm_export.training.loss import Loss

CHANCE_NATS = 2.0  # summed over the validation rows
LEAST_STEPS = 400  # vectors start small, and need these to find pairs that no single field hints at
# In a log of large counts the heaviest rows rule the validation loss, which levels off before the lighter
# ones are fitted. So such a log gets a step for so many impressions, up to so many steps.
IMPRESSIONS_PER_STEP, MOST_COUNTED_STEPS = 1000, 3000
# Progress is a share of what the model has gained over the base rate. With less, training stands still.
PATIENCE, PROGRESS = 3, 0.003  # in so many checks
LONG_EPOCH_PROGRESS = 0.01  # in one epoch of LEAST_STEPS or more, which is too long to stall by luck


class Judge:
    """`base_loss` is the base rate's, and `chance` a lead in validation loss that luck often gives."""

    def __init__(self, dataset: Dataset) -> None:
        self._valid = dataset.valid
        outcomes = dataset.valid.outcomes
        base_loss = log_loss(outcomes, np.full(len(outcomes), dataset.train.outcomes.click_rate))
        chance = CHANCE_NATS / float(Loss.of(outcomes).per_click * outcomes.weights.sum())
        self.base_loss: float = processes.from_first(base_loss)
        self.chance: float = processes.from_first(chance)
        impressions = float(dataset.train.outcomes.logged.sum())
        counted_steps = 0.0
        if impressions >= 2 * len(dataset.train.outcomes):
            counted_steps = min(impressions / IMPRESSIONS_PER_STEP, MOST_COUNTED_STEPS)
        self._least_steps = max(LEAST_STEPS, *processes.from_each(counted_steps))

    def validate(self, network: Network) -> tuple[float, Metrics]:
        """The first process's verdict holds for all, so that they stop together."""
        return processes.from_first(validate(network, self._valid) if processes.is_first() else None)

    def has_stalled(self, losses: list[float], check_steps: int, epoch_steps: int) -> bool:
        """`losses` were measured after every `check_steps` steps."""
        checks = PATIENCE
        progress = PROGRESS
        if epoch_steps >= LEAST_STEPS:
            checks = math.ceil(epoch_steps / check_steps)
            progress = LONG_EPOCH_PROGRESS
        if len(losses) <= checks or len(losses) * check_steps < self._least_steps:
            return False
        lowest = min(losses)
        gain = max(self.base_loss - lowest, self.base_loss / 30)
        return min(losses[:-checks]) - lowest < progress * gain
