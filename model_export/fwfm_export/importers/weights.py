"""Checks plain arrays against a vocabulary, and makes a network of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import FwfmError
from fwfm_export.export import LARGEST_WEIGHT
from fwfm_export.networks.fwfm import FwFM, Linear

Array = NDArray[Any]

REQUIRED = ("embeddings", "pair_weights", "bias")
LINEAR: dict[str, Linear] = {"linear_lw": "lw", "linear_felv": "felv", "linear_filv": "filv"}


def network_of_arrays(weights: Mapping[str, Array], vocabulary: Vocabulary) -> FwFM:
    linear = _linear_name(weights)
    embeddings = weights["embeddings"]
    rows = vocabulary.size
    n = len(vocabulary.fields)
    if embeddings.ndim != 2 or embeddings.shape[0] != rows or embeddings.shape[1] == 0:
        raise FwfmError(
            f"embeddings has shape {embeddings.shape}, but the vocabulary needs ({rows}, K): "
            "for each field, one row for NULL and then one for each value"
        )
    dim = embeddings.shape[1]
    _require_shape(
        linear, weights[linear], {"lw": (rows,), "felv": (rows, dim), "filv": (n, dim)}[LINEAR[linear]]
    )
    _require_shape("pair_weights", weights["pair_weights"], (n, n), (n * (n - 1) // 2,))
    _require_shape("bias", weights["bias"], (), (1,))
    return FwFM(
        n,
        _finite("embeddings", embeddings),
        _finite("pair_weights", _above_diagonal(weights["pair_weights"])),
        LINEAR[linear],
        _finite(linear, weights[linear]),
        _finite("bias", weights["bias"]).item(),
    )


def _linear_name(weights: Mapping[str, Array]) -> str:
    expected = f"{', '.join(REQUIRED)} and exactly one of {', '.join(LINEAR)}"
    for name, array in weights.items():
        if name not in (*REQUIRED, *LINEAR):  # it may be a term of the model, which must not be dropped
            raise FwfmError(f"the array {name!r} is not known; the weights are {expected}")
        if array.dtype.kind not in "fiu":
            raise FwfmError(f"{name} must hold real numbers, not {array.dtype}")
    for name in REQUIRED:
        if name not in weights:
            raise FwfmError(f"{name} is missing; the weights are {expected}")
    given = [name for name in LINEAR if name in weights]
    if len(given) != 1:
        raise FwfmError(f"found {' and '.join(given) or 'no linear term'}; the weights are {expected}")
    return given[0]


def _require_shape(name: str, array: Array, *shapes: tuple[int, ...]) -> None:
    if array.shape not in shapes:
        raise FwfmError(f"{name} has shape {array.shape}, but must have {' or '.join(map(str, shapes))}")


def _above_diagonal(pair_weights: Array) -> Array:
    if pair_weights.ndim == 1:
        return pair_weights
    above = np.triu_indices(len(pair_weights), 1)
    if not pair_weights[above].any() and pair_weights.T[above].any():
        raise FwfmError(
            "pair_weights is filled only below the diagonal, and only above is read; transpose it"
        )
    return pair_weights[above]


def _finite(name: str, array: Array) -> torch.Tensor:
    """As float32, without a copy where it already is."""
    # The extremes show any NaN or infinity without a second table of the same size.
    if not -LARGEST_WEIGHT <= float(array.min(initial=0)) <= float(array.max(initial=0)) <= LARGEST_WEIGHT:
        raise FwfmError(f"{name} holds a weight that is not finite or is beyond ±{LARGEST_WEIGHT:g}")
    return torch.from_numpy(np.require(array, np.float32, ["C", "W"]))
