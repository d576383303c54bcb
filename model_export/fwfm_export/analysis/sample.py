"""A uniform sample of a stream of rows, in bounded memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.encoding.encoded import Floats, Ids
from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export.data import Batch


@dataclass(frozen=True)
class Rows:
    ids: Ids  # [rows, fields]
    scales: Floats  # likewise; 1 for all but "scale" fields
    labels: NDArray[np.uint8]


class Sampler:
    """Keeps the `size` rows that draw the lowest random keys, and encodes few others."""

    def __init__(self, vocabulary: Vocabulary, size: int) -> None:
        self._vocabulary, self._size = vocabulary, size
        self._random = np.random.default_rng(0)
        self._cutoff = 1.0
        self._parts: list[tuple[NDArray[Any], ...]] = []

    def add(self, batch: Batch, labels: NDArray[np.uint8]) -> None:
        keys = self._random.random(len(labels))
        wanted = keys < self._cutoff
        fields = self._vocabulary.fields
        encoded = self._vocabulary.encode(
            {field.name: batch.frame[field.name].filter(wanted) for field in fields}
        )
        scales = np.ones_like(encoded.ids, np.float32) if encoded.weights is None else encoded.weights
        self._parts.append((keys[wanted], encoded.ids, scales, labels[wanted]))
        if sum(len(part[0]) for part in self._parts) > 1.5 * self._size:
            self.rows()

    def rows(self) -> Rows:
        keys, *columns = (np.concatenate(each) for each in zip(*self._parts, strict=True))
        self._parts.clear()
        lowest = np.argsort(keys)[: self._size]
        if len(keys) > self._size:
            self._cutoff = keys[lowest[-1]]
        columns = [column[lowest] for column in columns]
        self._parts.append((keys[lowest], *columns))
        return Rows(*columns)
