"""The rows that one of several processes takes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio


@dataclass(frozen=True)
class Share:
    """One line in each run of `count`. Which one varies, as logs have periods, such as a page's positions."""

    rank: int
    count: int
    file_number: int = 0  # varies the choice too, or files of one row would all fall to one process

    def has(self, lines: NDArray[np.int64]) -> NDArray[np.bool_]:
        runs, places = np.divmod(lines.astype(np.uint64), self.count)
        mixed = (runs + (self.file_number << 40)) * MIXER
        mixed = (mixed ^ (mixed >> 32)) * MIXER
        return np.asarray((places + (mixed >> 32)) % self.count == self.rank)
