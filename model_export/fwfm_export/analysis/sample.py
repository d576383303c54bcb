"""A uniform sample of a stream of rows, in bounded memory."""

import numpy as np

from fwfm.encoding.encoded import Encoded, Integers, join
from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export.data import Batch


class Sampler:
    """Keeps the `size` rows that draw the lowest random keys, and encodes few others."""

    def __init__(self, vocabulary: Vocabulary, size: int) -> None:
        self._vocabulary = vocabulary
        self._size = size
        self._random = np.random.default_rng(0)
        self._cutoff = 1.0
        self._seen = 0
        self._keys = np.empty(0)
        self._rows = np.empty(0, np.int64)
        self._parts: list[Encoded] = []

    def add(self, batch: Batch) -> None:
        keys = self._random.random(len(batch.frame))
        wanted = keys < self._cutoff
        if wanted.any():
            names = [field.name for field in self._vocabulary.fields]
            self._parts.append(
                self._vocabulary.encode({name: batch.frame[name].filter(wanted) for name in names})
            )
            self._keys = np.append(self._keys, keys[wanted])
            self._rows = np.append(self._rows, self._seen + np.flatnonzero(wanted))
        self._seen += len(keys)
        if len(self._keys) > 1.5 * self._size:
            self.sample()

    def sample(self) -> tuple[Integers, Encoded]:
        """The rows' numbers in the stream, and the rows."""
        lowest = np.argsort(self._keys)[: self._size]
        if len(self._keys) > self._size:
            self._cutoff = self._keys[lowest[-1]]
        self._keys = self._keys[lowest]
        self._rows = self._rows[lowest]
        self._parts = [join(self._parts).take(lowest)]
        return self._rows, self._parts[0]
