"""An FwFM's logit, split between an ad and a context, compiled:

    logit = own(ad) + own(context) + Σ_j ⟨u_j, v_j⟩ over the ad's fields j,  where u_j = Σ_i r_ij v_i

All is in float64, and every ad takes the same instructions, so equal ads tie exactly.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.compiled import kernel, step
from fwfm.compiled.intrinsics import address, as_index, prefetch
from fwfm.compiled.vectors import FLOAT_LANES, float_dot
from fwfm.encoding.encoded import Floats, Ids

Doubles = NDArray[np.float64]
ROWS_AHEAD = 4  # how early an ad's embeddings start on their way from memory


def padded(matrix: NDArray[Any]) -> NDArray[Any]:
    """With columns of zeros up to a whole number of the blocks that `float_dot` takes."""
    return np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % FLOAT_LANES)))


@step
def own_terms(
    v: Floats, w: Floats, cells: Ids, pairs: Doubles, field_vectors: Doubles, w_is_vector: bool, by_k: Floats
) -> float:
    """The linear and pair terms among m fields, whose rows of `v` and `w` are `cells`.

    `pairs` has a `padded` row for each of them, and `by_k`, [K, as wide], is left holding their embeddings.
    """
    dim, width = by_k.shape
    total = 0.0
    for i in range(len(cells)):
        cell = as_index(cells[i])
        if w.shape[1] and not w_is_vector:
            total += w[cell, 0]
        for k in range(dim):
            by_k[k, i] = v[cell, k]
    for i in range(len(cells)):
        strengths = address(pairs.ctypes.data) + 8 * width * i
        earlier = (i + FLOAT_LANES - 1) // FLOAT_LANES
        own = 0.0
        for k in range(dim):
            partners = field_vectors[i, k] + float_dot(
                strengths, address(by_k.ctypes.data) + 4 * width * k, earlier
            )
            if w_is_vector:
                partners += w[as_index(cells[i]), k]
            own += partners * by_k[k, i]
        total += own
    return total


@kernel
def own_terms_of_ads(
    v: Floats, w: Floats, cells: Ids, pairs: Doubles, field_vectors: Doubles, w_is_vector: bool, out: Doubles
) -> None:
    by_k = np.zeros((field_vectors.shape[1], pairs.shape[1]), np.float32)
    for ad in range(len(cells)):
        out[ad] = own_terms(v, w, cells[ad], pairs, field_vectors, w_is_vector, by_k)


@kernel
def split_context(
    v: Floats,
    w: Floats,
    cells: Ids,
    fields: Ids,
    pairs: Doubles,
    field_vectors: Doubles,
    w_is_vector: bool,
    u: Doubles,
) -> float:
    """Fills u [ad fields, K padded], and gives the own terms of the context's `fields`.

    `cells` [1, n] has every field's row of `v` and `w`. `pairs` also has a row for each field of the ads.
    """
    dim = field_vectors.shape[1]
    width = pairs.shape[1]
    by_k = np.zeros((dim, width), np.float32)
    own_cells = np.empty(len(fields), np.int32)
    for i in range(len(fields)):
        own_cells[i] = cells[0, fields[i]]
    own = own_terms(v, w, own_cells, pairs, field_vectors, w_is_vector, by_k)
    u[:] = 0
    for j in range(len(u)):
        strengths = address(pairs.ctypes.data) + 8 * width * (len(fields) + j)
        for k in range(dim):
            u[j, k] = float_dot(strengths, address(by_k.ctypes.data) + 4 * width * k, width // FLOAT_LANES)
    by_k[:] = 0  # numba frees an array after its last use
    return own


@kernel
def probabilities_of_ads(
    rows: Ids, cells: Ids, v: Floats, own: Doubles, u: Doubles, shared: float, out: Floats
) -> None:
    """`shared` is the bias and the context's own terms. A negative row gets NaN."""
    fields, width = u.shape
    u_start = address(u.ctypes.data)
    v_start = address(v.ctypes.data)
    for row in rows:
        prefetch(address(cells.ctypes.data) + 4 * fields * row)
        prefetch(address(cells.ctypes.data) + 4 * fields * (row + 1) - 1)
        prefetch(address(own.ctypes.data) + 8 * row)
    for place in range(len(rows)):
        coming = as_index(max(rows[min(place + ROWS_AHEAD, len(rows) - 1)], 0))
        row = as_index(max(rows[place], 0))
        logit = own[row] + shared
        for j in range(fields):
            prefetch(v_start + 4 * width * cells[coming, j])
            prefetch(v_start + 4 * width * (cells[coming, j] + 1) - 1)
            logit += float_dot(
                u_start + 8 * width * j, v_start + 4 * width * cells[row, j], width // FLOAT_LANES
            )
        out[place] = 1 / (1 + math.exp(-logit)) if rows[place] >= 0 else np.nan
