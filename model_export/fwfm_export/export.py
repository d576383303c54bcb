"""Writing a bundle: whole and checked, or not at all."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import torch

from fwfm.bundle import files, formats
from fwfm.bundle.manifest import MOST_SHOWN_FEATURES, PLACEHOLDER, Field, Manifest, Training
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import FwfmError
from fwfm.model.model import Model
from fwfm_export.agreement import require_agreement
from fwfm_export.graphs import GraphWriter
from fwfm_export.networks.base import Network

LARGEST_WEIGHT = 1e6  # below this no logit overflows float32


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
    names = {field.name for field in vocabulary.fields}
    now = datetime.now(UTC)
    version = files.version_name(now)
    staged = out.with_name(f".{version}.partial")  # hidden, so that a watched folder skips it
    staged.mkdir(parents=True)
    try:
        writer = GraphWriter(network, vocabulary, sampling_rate, staged)
        writer.write_graphs()
        listed = dict(zip(vocabulary.fields, vocabulary.features, strict=True))
        np.save(staged / files.TABLE, vocabulary.table)
        (staged / files.FEATURES).write_bytes(
            orjson.dumps({field.name: each for field, each in listed.items()})
        )
        for name, write in optional_files.items():
            write(staged / name)
        manifest = Manifest(
            requires=(formats.LISTS,) if vocabulary.has_lists else (),
            version=version,
            created=now,
            model=model,
            fields=vocabulary.fields,
            sizes=vocabulary.sizes,
            tables=writer.tables,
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
        require_agreement(exported, staged, network)
        if check:
            check(exported)
        refuse_existing(out)
        files.put_in_place(staged, out)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    return manifest


def _example(field: Field, features: Sequence[str]) -> Any:
    """A field with many features may hold people's ids, so its value is made up."""
    value: str | float | None
    if field.kind == "numeric":
        value = field.edges[len(field.edges) // 2] if field.edges else 1.0
    elif len(features) > MOST_SHOWN_FEATURES:
        value = PLACEHOLDER
    else:
        value = next((feature for feature in features if feature), None)
    return [value] if field.is_list else value
