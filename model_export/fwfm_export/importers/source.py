"""What every importer reads a model into, and the one way from there to a bundle."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fwfm.bundle.manifest import Field, Manifest
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import FwfmError
from fwfm_export.export import write_bundle
from fwfm_export.importers.check import check_predictions
from fwfm_export.importers.weights import Array, network_of_arrays

Location = str | Path


@dataclass(frozen=True)
class ImportedModel:
    """A vocabulary with its weights, not yet checked against each other."""

    fields: Sequence[Field]
    features: Sequence[list[str]]  # of each field, in row order, after its NULL
    weights: dict[str, Array]  # named as in weights.npz
    label: str | None = None
    ignored: Sequence[str] = ()

    def write(self, out: Location, sampled_at: float, check: Location | None) -> Manifest:
        vocabulary = Vocabulary.build(self.fields, self.features)
        network = network_of_arrays(self.weights, vocabulary)
        return write_bundle(
            out,
            network,
            vocabulary,
            model=f"fwfm-{network.linear}",
            sampling_rate=sampled_at,
            ignored=self.ignored,
            label=self.label,
            check=None if check is None else partial(check_predictions, Path(check)),
        )


def read_json(path: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content = dict(pairs)
        if len(content) < len(pairs):
            raise FwfmError(f"{path} lists {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
        return content

    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise FwfmError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise FwfmError(f"{path} must hold one JSON object")
    return content
