"""Rearranges a FuxiCTR checkpoint into plain arrays."""

import pickle
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from fwfm.errors import FwfmError
from fwfm_export.importers.fuxictr.columns import Column
from fwfm_export.importers.fuxictr.layout import Settings
from fwfm_export.importers.tensors import plain_arrays
from fwfm_export.importers.weights import Array

State = dict[str, Tensor]


def read_checkpoint(checkpoint: Path) -> State:
    with checkpoint.open("rb") as file:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, EOFError, OSError, RuntimeError, LookupError, ValueError):
            state = None
    if not isinstance(state, dict) or not all(isinstance(tensor, Tensor) for tensor in state.values()):
        raise FwfmError(
            f"{checkpoint} is damaged, or holds more than the tensors that FuxiCTR's save_weights writes"
        )
    if "interaction_weight_layer.weight" in state:
        raise FwfmError(f"{checkpoint} is from FuxiCTR 1.x, whose preprocessing differs; retrain with 2.x")
    return dict(state)


def read_weights(state: State, columns: Sequence[Column], linear_type: str | None) -> dict[str, Array]:
    """Empties `state`: a tensor left over would be a part of the model that the bundle lacks."""
    weights: dict[str, Tensor | list[Tensor]] = {
        "pair_weights": _take(state, "interaction_weight.weight"),
        "bias": _take(state, "interaction_weight.bias"),
    }
    weights["embeddings"] = embeddings = [_table(state, "embedding_layer", column) for column in columns]
    if "linear_weight_layer.weight" in state:
        weights["linear_filv"] = _take(state, "linear_weight_layer.weight")
    else:
        tables = [_table(state, "linear_weight_layer", column) for column in columns]
        # At K = 1 the shapes do not tell LW from FeLV.
        is_lw = linear_type == "LW" if embeddings[0].shape[1] == 1 else tables[0].shape[1] == 1
        weights["linear_lw" if is_lw else "linear_felv"] = tables
    state.pop("inner_product_layer.triu_mask", None)  # a constant
    if state:
        raise FwfmError(
            f"the checkpoint holds {next(iter(state))}, which is no part of an FwFM on these fields"
        )
    return plain_arrays(weights, {column.field.name: len(column.rows) for column in columns})


def _table(state: State, layer: str, column: Column) -> Tensor:
    """The column's rows in the bundle's order."""
    prefix = f"{layer}.embedding_layer.embedding_layers.{column.field.name}"
    if column.field.transform == "scale":
        return _take(state, f"{prefix}.weight").T
    if f"{prefix}.pretrain_embedding.weight" in state:
        table = _pretrained(state, prefix, column.spec)
    else:
        table = _take(state, f"{prefix}.weight")
    has_every_row = 0 <= min(column.rows) <= max(column.rows) < len(table)
    if len(table) != column.spec.get("vocab_size") or not has_every_row:
        raise FwfmError(
            f"field {column.field.name!r} has {len(table)} rows in the checkpoint, which does not fit "
            "feature_map.json and feature_vocab.json; the dataset was probably rebuilt after training"
        )
    return table[torch.tensor(column.rows)]


def _pretrained(state: State, prefix: str, spec: Settings) -> Tensor:
    """What FuxiCTR's PretrainedEmbedding gives for each token. Rows past `oov_idx` were never trained."""
    table = _take(state, f"{prefix}.pretrain_embedding.weight")
    trained = (torch.arange(len(table)) <= spec["oov_idx"])[:, None]
    if not spec["freeze_emb"]:
        table = table * trained
    usage = spec.get("pretrain_usage", "init")
    own = None if usage == "init" else _take(state, f"{prefix}.id_embedding.weight") * trained
    if own is not None and usage == "concat":
        table = torch.cat([table, own], dim=1)
        own = None
    if f"{prefix}.proj.weight" in state:
        table = table @ _take(state, f"{prefix}.proj.weight").T
    return table if own is None else table + own


def _take(state: State, key: str) -> Tensor:
    if key not in state:
        raise FwfmError(
            f"the checkpoint lacks {key}, so it is not FuxiCTR 2.x's FwFM on this dataset's fields"
        )
    return state.pop(key)
