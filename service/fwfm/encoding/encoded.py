"""Rows as a model takes them. This is the one input of the scorer and of the trainer."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int32]
Floats = NDArray[np.float32]
Integers = NDArray[np.int64]


class Tails(msgspec.Struct, gc=False):
    """The members of each list after its first.

    lengths  [rows, w]        how many each cell has; 0 in a field that is no list
    ids      [lengths.sum()]  end to end, cell by cell and row by row
    """

    lengths: Ids
    ids: Ids

    def row_starts(self) -> Integers:
        """Where each row's ids begin, and then where the last one's end."""
        starts = np.zeros(len(self.lengths) + 1, np.int64)
        np.cumsum(self.lengths.sum(1), out=starts[1:])
        return starts

    def cells(self) -> Integers:
        """Each id's cell, as row × w + column."""
        return np.arange(self.lengths.size).repeat(self.lengths.ravel())

    def take(self, rows: NDArray[np.integer[Any]]) -> "Tails":
        starts = self.row_starts()
        counts = np.diff(starts)[rows]
        shifts = starts[:-1][rows] - (counts.cumsum() - counts)
        return Tails(self.lengths[rows], self.ids[np.arange(counts.sum()) + shifts.repeat(counts)])


class Encoded(msgspec.Struct, gc=False):
    """Rows of w fields. A cell is one field of one row, and stands for this vector of each table:

        weights[cell] × (table[ids[cell]] + Σ table[id] over the cell's tail)

    fields   [w]        which of the model's n fields the columns are, rising; all, unless there is a context
    ids      [rows, w]  each cell's feature, or the first member of its list
    weights  [rows, w]  1 / members for a list, the number for a `scale` field, else 1; None if all are 1
    tails               the lists' other members; None in a model without lists
    context             the other fields, which the rows share. It has all n fields, with weight 0 in `fields`
    owners   [rows]     each row's row of `context`; None where that has only one
    """

    fields: Ids
    ids: Ids
    weights: Floats | None = None
    tails: Tails | None = None
    context: "Encoded | None" = None
    owners: Ids | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def batch_key(self) -> bytes:
        """One model's rows can be joined, and so share a run, if their keys are equal."""
        return b"" if self.context is None else b"context" + self.fields.tobytes()

    def take(self, rows: NDArray[np.integer[Any]]) -> "Encoded":
        """The rows with these indices, in that order."""
        return self._part(rows, None if self.tails is None else self.tails.take(rows))

    def split(self, size: int) -> Iterator["Encoded"]:
        """Views of `size` rows after one another; the last may have fewer."""
        starts = None if self.tails is None else self.tails.row_starts()
        for first in range(0, len(self), size):
            end = min(first + size, len(self))
            tails = None
            if self.tails is not None and starts is not None:
                tails = Tails(self.tails.lengths[first:end], self.tails.ids[starts[first] : starts[end]])
            yield self._part(slice(first, end), tails)

    def _part(self, rows: Any, tails: Tails | None) -> "Encoded":
        weights = None if self.weights is None else self.weights[rows]
        owners = None if self.owners is None else self.owners[rows]
        return Encoded(self.fields, self.ids[rows], weights, tails, self.context, owners)


def join(parts: Sequence[Encoded]) -> Encoded:
    """The rows of all `parts`, which have equal `batch_key`s and at most one row of context each."""
    first = parts[0]
    if len(parts) == 1:
        return first
    joined = Encoded(first.fields, np.concatenate([part.ids for part in parts]))
    if first.weights is not None:
        joined.weights = np.concatenate([part.weights for part in parts if part.weights is not None])
    if first.tails is not None:
        tails = [part.tails for part in parts if part.tails is not None]
        lengths = np.concatenate([each.lengths for each in tails])
        joined.tails = Tails(lengths, np.concatenate([each.ids for each in tails]))
    if first.context is not None:
        joined.context = join([part.context for part in parts if part.context is not None])
        joined.owners = np.arange(len(parts), dtype=np.int32).repeat([len(part.ids) for part in parts])
    return joined
