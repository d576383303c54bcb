"""An FwFM's logit, split between an ad and a context, compiled:

    logit = own(ad) + own(context) + Σ_j ⟨u_j, v_j⟩ over the ad's fields j,  where u_j = Σ_i r_ij v_i

All is in float64, and every ad takes the same instructions, so equal ads tie exactly.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fwfm.catalogue.dense_weights import DenseWeights
from fwfm.compiled import kernel, step
from fwfm.compiled.intrinsics import as_index
from fwfm.encoding.encoded import Floats, Ids

Doubles = NDArray[np.float64]


@step
def own_terms(v: Floats, w: Floats, cells: Ids, fields: Ids, weights: DenseWeights) -> float:
    """The linear and pair terms among `fields`, whose rows of `v` and `w` are `cells`."""
    total = 0.0
    for i in range(len(fields)):
        cell, field = as_index(cells[i]), as_index(fields[i])
        for k in range(v.shape[1]):
            partners = weights.field_vectors[field, k]
            if weights.w_is_vector:
                partners += w[cell, k]
            for j in range(i):
                partners += weights.pairs[field, as_index(fields[j])] * v[as_index(cells[j]), k]
            total += partners * v[cell, k]
        if w.shape[1] and not weights.w_is_vector:
            total += w[cell, 0]
    return total


@kernel
def own_terms_of_ads(
    v: Floats,
    w: Floats,
    cells: Ids,
    fields: Ids,
    pairs: Doubles,
    field_vectors: Doubles,
    w_is_vector: bool,
    out: Doubles,
) -> None:
    weights = DenseWeights(0.0, pairs, field_vectors, w_is_vector)
    for ad in range(len(cells)):
        out[ad] = own_terms(v, w, cells[ad], fields, weights)


@kernel
def split_context(
    v: Floats,
    w: Floats,
    context_fields: Ids,
    ad_fields: Ids,
    pairs: Doubles,
    field_vectors: Doubles,
    w_is_vector: bool,
    u: Doubles,
) -> float:
    """Fills u [ad fields, K], and gives the context's own terms. `v` and `w` have a row for every field."""
    for j in range(len(ad_fields)):
        strengths = pairs[as_index(ad_fields[j])]
        for k in range(v.shape[1]):
            total = 0.0
            for field in context_fields:
                total += strengths[as_index(field)] * v[as_index(field), k]
            u[j, k] = total
    return own_terms(
        v, w, context_fields, context_fields, DenseWeights(0.0, pairs, field_vectors, w_is_vector)
    )


@kernel
def probabilities_of_ads(
    rows: Ids, cells: Ids, v: Floats, own: Doubles, u: Doubles, shared: float, out: Floats
) -> None:
    """`shared` is the bias and the context's own terms. A negative row gets NaN."""
    for place in range(len(rows)):
        if rows[place] < 0:
            out[place] = np.nan
            continue
        row = as_index(rows[place])
        logit = own[row] + shared
        for j in range(u.shape[0]):
            cell = as_index(cells[row, j])
            product = 0.0
            for k in range(u.shape[1]):
                product += u[j, k] * v[cell, k]
            logit += product
        out[place] = 1 / (1 + math.exp(-logit))
