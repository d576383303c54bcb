"""Adding a batch's scores to a histogram in shared memory."""

import numpy as np
from numpy.typing import NDArray

from fwfm.compiled import kernel
from fwfm.encoding.encoded import Floats
from fwfm.engine.shared import PROBABILITIES

PROBABILITY_BOUNDS = np.array(PROBABILITIES)


@kernel
def observe_all(values: Floats, bounds: NDArray[np.float64], histogram: NDArray[np.float64]) -> None:
    total = 0.0
    for value in values:
        if np.isnan(value):  # an id that the catalogue lacks
            continue
        bucket = 0
        for place in range(len(bounds)):
            bucket += value > bounds[place]
        histogram[bucket] += 1
        total += value
    histogram[-1] += total
