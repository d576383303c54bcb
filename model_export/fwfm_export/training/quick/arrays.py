"""The arrays that the kernel works on, for n fields, m features and vectors of K numbers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwfm.encoding.encoded import Floats, Ids, Integers


class SparseWeights(NamedTuple):
    """The embeddings, each with its optimiser's state in the same line of the processor's cache.

    rows   [m, K + 4 or more]  K weights, then the columns of `RowAdagrad.state`
    slots  [m, K + 4 or more]  the same memory, as integers
    draws  [NOISE_ROWS, K]
    """

    rows: Floats
    slots: Ids
    draws: Floats
    l2: np.float32


class DenseWeights(NamedTuple):
    """The weights that every row uses.

    weights, squares  r, then w, then the bias, and their summed squared gradients
    mask    [n(n−1)/2]     0 for the pairs of a linear-only field, else 1
    matrix  [n, n]         r + rᵀ, masked
    tiled   [n, tile · K]  w, once for each row of a tile
    """

    weights: Floats
    squares: Floats
    mask: Floats
    matrix: Floats
    tiled: Floats
    l2: np.float32


class SpanRows(NamedTuple):
    """The rows of some batches in a row. Arrays that a model has no use for are empty.

    ids, weights, tails  as in `Encoded`
    tail_starts  [rows · n + 1]  where each cell's tail begins in `tails`
    clicks, impressions  [rows]  as `Loss.targets` gives them, which goes with `offset`
    """

    ids: Ids
    weights: Floats
    tail_starts: Integers
    tails: Ids
    clicks: Floats
    impressions: Floats
    offset: float
    batch_size: int


class TileResults(NamedTuple):
    """A batch is cut into tiles of a few rows, which fit the cache. Each has its own place for its results.

    cells   [tiles, n, tile · K]  the gradient for each cell's vector
    pairs   [tiles, n, n]         likewise for r
    linear  [tiles, n · K + 1]    likewise for w, and then the bias
    losses  [tiles]               summed over all batches
    """

    cells: Floats
    pairs: Floats
    linear: Floats
    losses: NDArray[np.float64]


class Workspace(NamedTuple):
    """One thread's own memory.

    vectors  [n, tile · K]  a tile's cells
    scaled   [n, tile · K]  the same, each times its row's error
    spread   [tile · K]     a number for each column of `vectors`
    sums     [most features in a field, K]  the gradients of those that a batch has
    touched, uses  [the same]               which they are, and how often each stands
    """

    vectors: Floats
    scaled: Floats
    spread: Floats
    sums: Floats
    touched: Ids
    uses: Floats


class TaskCounters(NamedTuple):
    """How many tasks the threads have taken, and how many they have finished."""

    claimed: Integers
    done: Integers
