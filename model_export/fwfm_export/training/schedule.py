"""What changes from one step to the next."""

from typing import NamedTuple

import numpy as np

from fwfm.encoding.encoded import Floats, Integers
from fwfm_export.training.adagrad import LOOSE_PENALTY, PENALTY
from fwfm_export.training.loss import Figures

WARM_UP_STEPS = 20
LOOSE_STEPS = 200  # common rows start with less penalty, which could crush them before they find their pairs


class Schedule(NamedTuple):
    """One item for each of some steps.

    rates            Adagrad's step size
    shares           the batch's of all rows, and so of the dense weights' penalty
    per_epoch        what turns a row's squared gradients into those of one epoch
    draws            [steps, tables] where each table's noise begins among its draws
    penalty_columns  which of its two penalties a row bears
    """

    rates: Floats
    shares: Floats
    per_epoch: Floats
    draws: Integers
    penalty_columns: Integers


def plan_steps(
    steps_taken: int, epochs_done: Figures, shares: Figures, rate: float, draws: Integers
) -> Schedule:
    numbers = steps_taken + 1 + np.arange(len(shares))
    return Schedule(
        rates=(rate * np.minimum(numbers / WARM_UP_STEPS, 1)).astype(np.float32),
        shares=shares.astype(np.float32),
        per_epoch=(1 / np.maximum(epochs_done, 1)).astype(np.float32),
        draws=draws,
        penalty_columns=np.where(numbers <= LOOSE_STEPS, LOOSE_PENALTY, PENALTY),
    )
