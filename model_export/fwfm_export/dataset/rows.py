"""Examples on disk."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.encoding.encoded import Encoded, Tails, join
from fwfm.outcomes import Outcomes
from fwfm_export.dataset.scratch import Extent, Scratch
from fwfm_export.examples import Examples

BLOCK_VALUES = 1 << 22
JUDGED_ROWS = 1024  # the first ones tell how long the lists are

Piece = dict[str, Extent]  # where the arrays of some encoded rows lie


class StoredExamples:
    """Examples in blocks, of which one at a time is in memory. `outcomes` has those of all, as stored."""

    def __init__(
        self,
        scratch: Scratch,
        examples: Iterable[Examples],
        rows: int,
        random: np.random.Generator | None = None,
    ) -> None:
        """`random` deals the `rows` examples out among the blocks; without it they keep their order.

        The blocks do not depend on how the examples come cut up, so neither does a model.
        """
        self._scratch = scratch
        chunks = _regrouped(examples)
        first = next(chunks)
        self._fields = first.encoded.fields
        count = math.ceil(rows * _values_per_row(first.encoded) / BLOCK_VALUES)
        block_of = np.arange(rows) * count // rows if random is None else random.integers(count, size=rows)

        self._blocks: list[list[Piece]] = [[] for _ in range(count)]
        self.values = 0  # ids in all, with the lists' members
        outcomes = []
        start = 0
        for chunk in chain([first], chunks):
            self._deal(chunk.encoded, block_of[start : start + len(chunk)])
            outcomes.append(chunk.outcomes)
            start += len(chunk)
            self.values += _values(chunk.encoded)
        self.outcomes = Outcomes.concatenate(outcomes)[np.argsort(block_of, kind="stable")]
        self._starts = np.cumsum([0, *np.bincount(block_of, minlength=count)])

    def __len__(self) -> int:
        return len(self.outcomes)

    def batch_count(self, size: int) -> int:
        return int(np.ceil(np.diff(self._starts) / size).sum())

    def batches(self, size: int, random: np.random.Generator | None = None) -> Iterator[Examples]:
        """Every row once, in arrays that the caller may change. `random` shuffles blocks and rows."""
        for block in self._whole_blocks(random):
            if random is not None:
                block = block.take(random.permutation(len(block)))
            yield from block.split(size)

    def sample(self, rows: int) -> Examples:
        """At most so many rows, always the same. They are a random sample if the store was dealt out."""
        random = np.random.default_rng(0)
        block = next(self._whole_blocks(random))
        return block.take(random.permutation(len(block))[:rows])

    def _whole_blocks(self, random: np.random.Generator | None) -> Iterator[Examples]:
        filled = np.flatnonzero(np.diff(self._starts))
        for place in filled if random is None else random.permutation(filled):
            encoded = join([self._read(piece) for piece in self._blocks[place]])
            yield Examples(encoded, self.outcomes[self._starts[place] : self._starts[place + 1]])

    def _deal(self, encoded: Encoded, block_of: NDArray[np.int64]) -> None:
        order = np.argsort(block_of, kind="stable")
        ends = np.bincount(block_of).cumsum()
        for block, rows in zip(self._blocks, np.split(order, ends[:-1]), strict=False):
            if len(rows):
                block.append(self._write(encoded.take(rows)))

    def _write(self, encoded: Encoded) -> Piece:
        arrays: dict[str, NDArray[Any]] = {"ids": encoded.ids}
        if encoded.weights is not None:
            arrays["weights"] = encoded.weights
        if encoded.tails is not None:
            arrays |= {"lengths": encoded.tails.lengths, "tails": encoded.tails.ids}
        return {name: self._scratch.append(array.ravel().data) for name, array in arrays.items()}

    def _read(self, piece: Piece) -> Encoded:
        def array(name: str, dtype: type = np.int32) -> NDArray[Any]:
            return np.frombuffer(self._scratch.read(*piece[name]), dtype)

        shape = (-1, len(self._fields))
        encoded = Encoded(self._fields, array("ids").reshape(shape))
        if "weights" in piece:
            encoded.weights = array("weights", np.float32).reshape(shape)
        if "tails" in piece:
            encoded.tails = Tails(array("lengths").reshape(shape), array("tails"))
        return encoded


def _values(encoded: Encoded) -> int:
    return encoded.ids.size + (0 if encoded.tails is None else len(encoded.tails.ids))


def _values_per_row(encoded: Encoded) -> float:
    leading = next(encoded.split(JUDGED_ROWS))
    return _values(leading) / len(leading)


def _regrouped(examples: Iterable[Examples]) -> Iterator[Examples]:
    """In chunks of a block's size or more, so that a log of many small files is not dealt out in crumbs."""

    def joined(parts: list[Examples]) -> Examples:
        outcomes = Outcomes.concatenate([part.outcomes for part in parts])
        return Examples(join([part.encoded for part in parts]), outcomes)

    waiting: list[Examples] = []
    rows = values = 0
    for part in examples:
        waiting.append(part)
        rows += len(part)
        values += _values(part.encoded)
        if values >= BLOCK_VALUES and rows >= JUDGED_ROWS:
            yield joined(waiting)
            waiting = []
            rows = 0
            values = 0
    if rows:
        yield joined(waiting)
