"""Writing a bundle: whole and checked, or not at all."""

import copy
import math
import os
import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import orjson
import torch

from fwfm.bundle import files
from fwfm.bundle.manifest import Field, Manifest, Training
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import FwfmError
from fwfm.model.model import Model
from fwfm_export.graphs import write_graphs
from fwfm_export.networks.base import Network

LARGEST_WEIGHT = 1e6  # below this no logit overflows float32
CHECKED_ROWS = 67


def refuse_existing(out: str | Path) -> None:
    out = Path(out)
    if os.path.lexists(out) and (out.is_symlink() or not out.is_dir() or any(out.iterdir())):
        raise FwfmError(f"{out} exists, and a bundle is never overwritten; choose another --out")


def write_bundle(
    out: str | Path,
    network: Network,
    vocabulary: Vocabulary,
    *,
    model: str,
    sampling_rate: float = 1.0,
    ignored: Sequence[str] = (),
    label: str | None = None,
    weight_column: str | None = None,
    impressions_column: str | None = None,
    time_column: str | None = None,
    training: Training | None = None,
    optional_files: Mapping[str, Callable[[Path], object]] | None = None,
    check: Callable[[Model], None] | None = None,
) -> Manifest:
    """`network` saw the share `sampling_rate` of the non-clicks. `check` may raise to refuse the result.

    `optional_files` names files that scoring does without, each with a function that writes it at a path.
    """
    out = Path(out).absolute()
    refuse_existing(out)
    if not 0 < sampling_rate <= 1:
        raise FwfmError(f"the sampling rate is a share above 0 and at most 1, not {sampling_rate}")
    for name, weights in (*network.tables.items(), *network.named_parameters()):
        if weights.numel() and not all(abs(end) <= LARGEST_WEIGHT for end in torch.aminmax(weights.detach())):
            raise FwfmError(f"{name} holds a weight that is not finite or is beyond ±{LARGEST_WEIGHT:g}")

    network.adapt_to(vocabulary.fields)
    optional_files = optional_files or {}
    now, names = datetime.now(UTC), {field.name for field in vocabulary.fields}
    version = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    staged = out.with_name(f".{version}.partial")  # hidden, so that a watched folder skips it
    staged.mkdir(parents=True)
    try:
        # Folding a linear vector into a scalar would scale it by x where x² is due.
        tables = write_graphs(
            network if vocabulary.scaled else network.folded(), vocabulary.scaled, sampling_rate, staged
        )
        listed = dict(zip(vocabulary.fields, vocabulary.features, strict=True))
        np.save(staged / files.TABLE, vocabulary.table)
        (staged / files.FEATURES).write_bytes(
            orjson.dumps({field.name: each for field, each in listed.items()})
        )
        for name, write in optional_files.items():
            write(staged / name)
        manifest = Manifest(
            version=version,
            created=now,
            model=model,
            fields=vocabulary.fields,
            sizes=vocabulary.sizes,
            tables=tables,
            sampling_rate=sampling_rate,
            label=None if label in names else label,
            weight_column=weight_column,
            impressions_column=impressions_column,
            time_column=time_column,
            optional_files=tuple(optional_files),
            ignored=tuple(name for name in ignored if name not in names),
            example={field.name: _example(field, each) for field, each in listed.items()},
            training=training,
            checksums={path.name: files.checksum(path) for path in sorted(staged.iterdir())},
        )
        manifest = files.write_manifest(staged, manifest)

        exported = Model(staged)
        _compare_with_torch(exported, network, sampling_rate)
        if check:
            check(exported)
        files.flush(*staged.iterdir(), staged)
        refuse_existing(out)
        staged.rename(out)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    return manifest


def _example(field: Field, features: Sequence[str]) -> str | float | None:
    if field.kind == "numeric":
        return field.edges[len(field.edges) // 2] if field.edges else 1.0
    return next((feature for feature in features if feature), None)


def _compare_with_torch(exported: Model, network: Network, sampling_rate: float) -> None:
    """Score random ids, each field's first and last among them, by every graph and by torch in float64."""
    vocabulary, random = exported.vocabulary, np.random.default_rng(0)
    sizes, n = np.array(vocabulary.sizes), len(vocabulary.sizes)
    width = max(n // 3, 1)  # the other fields are a context
    places = random.integers(0, sizes, (CHECKED_ROWS, n))
    places[0], places[1] = 0, sizes - 1
    places[2:, width:] = places[2, width:]
    ids = (vocabulary.offsets + places).astype(np.int32)
    scales = np.ones(ids.shape, np.float32)

    exact = copy.deepcopy(network, {id(network.tables): network.tables}).double()
    with torch.no_grad():
        rows = {name: each.double() for name, each in network.gather(torch.from_numpy(ids).long().T).items()}
        logits = exact.logits(rows).numpy() + math.log(sampling_rate)
        linear, pairs = exact.terms(rows)
    slack = 1e-5 * (1 + np.abs(logits) + (linear.abs().sum(0) + pairs.abs().sum(0)).numpy())
    low, high = (torch.sigmoid(torch.from_numpy(logits + sign * slack)).numpy() for sign in (-1, 1))

    bias, *terms = exported.scorer.terms(ids, scales)
    scores = exported.scorer.probabilities(ids, scales)
    if exported.scorer.factors_context:
        in_context = (np.arange(n) >= width).astype(np.float32)
        shared = np.stack([np.arange(n, dtype=np.int32), ids[2], in_context.view(np.int32)])
        factored = exported.scorer.probabilities(ids[2:, :width], scales[2:, :width], shared)
        scores = np.stack([scores, np.concatenate([scores[:2], factored])])
    summed = bias + sum(each.sum(1, np.float64) for each in terms)
    agree = (low * (1 - 1e-6) - 1e-30 <= scores) & (scores <= high * (1 + 1e-6) + 1e-30)
    if not agree.all() or not (np.abs(summed - logits) <= slack).all():
        raise FwfmError("the exported graphs do not reproduce the torch model, so the bundle was not kept")
