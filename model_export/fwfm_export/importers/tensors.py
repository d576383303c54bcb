"""A bundle straight from the tensors of a hand-written model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fwfm.bundle.manifest import Manifest
from fwfm.errors import FwfmError
from fwfm_export.export import refuse_existing
from fwfm_export.importers.arrays import read_vocabulary
from fwfm_export.importers.source import ImportedModel, Location
from fwfm_export.importers.weights import Array

PER_FEATURE = ("embeddings", "linear_lw", "linear_felv")


def export_tensors(
    out: Location,
    vocabulary: Mapping[str, Any],
    *,
    embeddings: Any,
    pair_weights: Any,
    bias: Any,
    linear_lw: Any = None,
    linear_felv: Any = None,
    linear_filv: Any = None,
    sampled_at: float = 1.0,
    check: Location | None = None,
) -> Manifest:
    """Writes a bundle from torch tensors or numpy arrays, which it leaves unchanged.

    `vocabulary` and the weights are those of `vocabulary.json` and `weights.npz`. In addition, a table with
    a row per feature may be a list of one table per field, and weights may have the shapes of `nn.Linear`.
    """
    refuse_existing(out)
    fields, features = read_vocabulary(vocabulary.items())
    tensors = {
        "embeddings": embeddings,
        "pair_weights": pair_weights,
        "bias": bias,
        "linear_lw": linear_lw,
        "linear_felv": linear_felv,
        "linear_filv": linear_filv,
    }
    sizes = {field.name: 1 + len(listed) for field, listed in zip(fields, features, strict=True)}
    weights = plain_arrays({name: tensor for name, tensor in tensors.items() if tensor is not None}, sizes)
    return ImportedModel(fields, features, weights).write(out, sampled_at, check)


def plain_arrays(tensors: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Array]:
    """Joins per-field tables, and drops the axes that torch's layers add. `sizes` has each field's rows."""
    arrays = {}
    for name, tensor in tensors.items():
        is_split = name in PER_FEATURE and isinstance(tensor, list | tuple)
        array = _joined(name, [_array(table) for table in tensor], sizes) if is_split else _array(tensor)
        if name == "linear_lw" and array.shape[1:] == (1,):
            array = array[:, 0]
        elif name == "pair_weights" and array.shape == (1, len(sizes) * (len(sizes) - 1) // 2):
            array = array[0]
        elif name == "linear_filv" and array.shape[:-1] == (1,) and sizes and array.size % len(sizes) == 0:
            array = array.reshape(len(sizes), -1)
        arrays[name] = array
    return arrays


def _joined(name: str, tables: list[Array], sizes: Mapping[str, int]) -> Array:
    if len(tables) != len(sizes) or not tables:
        raise FwfmError(f"{name} lists {len(tables)} tables for {len(sizes)} fields; give one for each field")
    for table, (field, rows) in zip(tables, sizes.items(), strict=True):
        shape = (rows, *tables[0].shape[1:])
        if table.shape != shape:
            raise FwfmError(
                f"{name} of field {field!r} has shape {table.shape}, but must have {shape}: "
                "one row for NULL and then one for each value, equally wide in all fields"
            )
    return np.concatenate(tables)


def _array(tensor: Any) -> Array:
    return tensor.detach().float().cpu().numpy() if isinstance(tensor, torch.Tensor) else np.asarray(tensor)
