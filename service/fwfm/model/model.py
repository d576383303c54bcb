"""A loaded bundle."""

import tempfile
from collections.abc import Collection
from itertools import combinations
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from fwfm.bundle import files
from fwfm.encoding.candidates import Candidates, Values, from_python
from fwfm.encoding.kernels import Floats, Ids, Integers
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.model.scorer import Lookup, Scorer

MAPPED_TOGETHER = 65536  # bytes that Linux maps at one page fault
FACTOR_FROM_ROWS = 12  # with fewer candidates, computing the context apart costs more than it saves


class Pair(TypedDict):
    fields: list[str]
    value: float


class Explanation(TypedDict):
    probability: float
    logit: float
    bias: float
    fields: dict[str, float]
    pairs: list[Pair]
    null_fields: list[str]


class Model:
    """Scores raw values. Get one from `load`; it may be shared between threads."""

    def __init__(self, folder: Path, required: Collection[str] = ()) -> None:
        """`folder` is a verified bundle that nothing will overwrite."""
        self.manifest = manifest = files.read_manifest(folder)
        table = np.load(folder / files.TABLE, mmap_mode="r", allow_pickle=False)
        self.vocabulary = Vocabulary(manifest.fields, manifest.sizes, table, required)
        self.scorer = Scorer(folder, manifest, self.vocabulary.scaled)
        self.vocabulary.prefetch_from(max(self.scorer.tables.values(), key=lambda table: table.shape[1]))
        self._unused = manifest.unused

    @property
    def version(self) -> str:
        return self.manifest.version

    def predict(self, instances: Any, context: Values | None = None) -> Floats:
        """Click probabilities for a list of dicts, a dict of lists, or a pandas or Polars frame.

        `context` holds the fields that all candidates share.
        """
        return self.scorer.probabilities(*self.encode(from_python(instances, context, self._unused)))

    def explain(self, instances: Any, context: Values | None = None) -> list[Explanation]:
        """For each candidate, what each field and each pair of fields adds to its logit."""
        ids, scales, _ = self.encode(from_python(instances, context, self._unused), factor=False)
        return self.explanations(ids, scales)

    def terms(self, instances: Any) -> tuple[float, Floats, Floats]:
        """`explain` as arrays: the bias, linear terms [rows, n], and pair terms in `triu_indices` order."""
        ids, scales, _ = self.encode(from_python(instances, None, self._unused), factor=False)
        return self.scorer.terms(ids, scales)

    def encode(self, candidates: Candidates, counts: Integers | None = None, factor: bool = True) -> Lookup:
        if counts is None:
            counts = np.empty((2, len(self.manifest.fields)), np.int64)
        factor = factor and candidates.rows >= FACTOR_FROM_ROWS and self.scorer.factors_context
        return self.vocabulary.look_up(candidates, factor, counts)

    def warm(self) -> None:
        """Map in the tables' pages, which the first requests would otherwise wait for."""
        for table in (self.vocabulary.table, *self.scorer.tables.values()):
            table.reshape(-1).view(np.uint8)[::MAPPED_TOGETHER].sum()

    def explanations(self, ids: Ids, scales: Floats) -> list[Explanation]:
        names = self.manifest.names
        name_pairs = [list(pair) for pair in combinations(names, 2)]
        bias, linear, pairs = self.scorer.terms(ids, scales)
        logits = bias + linear.sum(1, np.float64) + pairs.sum(1, np.float64)
        null = (ids == self.vocabulary.offsets) & [
            field.transform != "scale" for field in self.manifest.fields
        ]
        return [
            {
                "probability": probability,
                "logit": float(logits[row]),
                "bias": bias,
                "fields": dict(zip(names, linear[row].tolist(), strict=True)),
                "pairs": [
                    {"fields": f, "value": x} for f, x in zip(name_pairs, pairs[row].tolist(), strict=True)
                ],
                "null_fields": [names[field] for field in np.flatnonzero(null[row])],
            }
            for row, probability in enumerate(self.scorer.probabilities(ids, scales).tolist())
        ]


def load(path: str | Path) -> Model:
    """Verify the bundle at `path` and load it. Changing its files afterwards does not affect the model."""
    # The mappings outlive the folder, so nothing is left behind however the process ends.
    with tempfile.TemporaryDirectory(prefix="fwfm-load-") as private:
        files.copy_verified(Path(path), Path(private))
        return Model(Path(private))
