"""A loaded bundle."""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwfm.bundle import files
from fwfm.bundle.manifest import Field
from fwfm.encoding.candidates import Candidates, Values, from_python
from fwfm.encoding.encoded import Encoded, Floats, Integers
from fwfm.encoding.packing import Prefixed
from fwfm.encoding.table import SLOT, slot_counts
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.model import pooling
from fwfm.model.explanations import Explained, Explainer
from fwfm.model.explanations import Explanation as Explanation
from fwfm.model.scorer import Scorer, Terms
from fwfm.rest import Rest, no_rest

MAPPED_TOGETHER = 65536  # bytes that Linux maps at one page fault
FAULTS_PER_STEP = 64
APART_FROM_ROWS = 12  # with fewer candidates, computing the context apart costs more than it saves


class Model:
    """Scores raw values. Get one from `load`; it may be shared between threads.

    `predict` is `encode` and then `score`. A server calls those two itself, to score requests together.
    """

    def __init__(self, folder: Path, required: Collection[str] = (), rest: Rest = no_rest) -> None:
        """`folder` is a verified bundle that nothing will overwrite."""
        self.folder = folder
        self.manifest = manifest = files.read_manifest(folder)
        rest()
        table = np.load(folder / files.TABLE, mmap_mode="r", allow_pickle=False)
        self.vocabulary = Vocabulary(manifest.fields, manifest.sizes, table, required)
        self.scorer = Scorer(folder, manifest, rest)
        self.vocabulary.prefetch_from(max(self.scorer.tables.values(), key=lambda table: table.shape[1]))
        self._explainer = Explainer(self.vocabulary, self.scorer)
        self._unused = manifest.unused

    @property
    def version(self) -> str:
        return self.manifest.version

    def predict(self, instances: Any, context: Values | None = None) -> Floats:
        """Click probabilities for a list of dicts, a dict of lists, or a pandas or Polars frame.

        `context` holds the fields that all candidates share.
        """
        return self.scorer.probabilities(self.encode(from_python(instances, context, self._unused)))

    def explain(self, instances: Any, context: Values | None = None) -> list[Explanation]:
        """For each candidate, what each field and each pair of fields adds to its logit."""
        candidates = from_python(instances, context, self._unused)
        return self._explainer.explain(self.vocabulary.look_up(candidates, False))

    def terms(self, instances: Any) -> Terms:
        """`explain` as arrays."""
        return self.scorer.terms(self.vocabulary.look_up(from_python(instances, None, self._unused), False))

    def encode(self, candidates: Candidates, counts: Integers | None = None) -> Encoded:
        """`counts`, [2, n], gains each field's candidates outside the vocabulary, and those missing."""
        apart = candidates.rows >= APART_FROM_ROWS and self.scorer.takes_context
        return self.vocabulary.look_up(candidates, apart, counts)

    def score(self, parts: Sequence[Encoded]) -> Floats:
        """Probabilities end to end, for `parts` with equal `batch_key`s. Sharing runs is cheaper."""
        return self.scorer.probabilities_together(parts)

    def explain_as_json(self, candidates: Candidates) -> Explained:
        return self._explainer.explain_as_json(self.vocabulary.look_up(candidates, False))

    def warm(self, rest: Rest = no_rest) -> None:
        """Map in the tables' pages, which the first requests would otherwise wait for."""
        for table in (self.vocabulary.table, *self.scorer.tables.values()):
            map_in(table, rest)


def map_in(mapped: NDArray[Any], rest: Rest) -> None:
    pages = mapped.reshape(-1).view(np.uint8)[::MAPPED_TOGETHER]
    for first in range(0, len(pages), FAULTS_PER_STEP):
        pages[first : first + FAULTS_PER_STEP].sum()
        rest()


def compile_kernels() -> None:
    """Compile, or load from the cache, every kernel that a request to any model can reach."""
    field = Field(name="tags", is_list=True, null_tokens=("NA",))
    encoded = Vocabulary([field], [1], np.zeros(slot_counts([1]).sum(), SLOT)).encode([{}])
    mapped_table = np.frombuffer(bytes(4), np.float32).reshape(1, 1)  # numba compiles apart for read-only
    pooling.pooled_by_field(encoded, mapped_table)
    pooling.ownership(np.zeros(1, np.int32), 1)
    Prefixed(b"", 0)


def load(path: str | Path) -> Model:
    """Verify the bundle at `path` and load it. Changing its files afterwards does not affect the model."""
    # The mappings outlive the folder, so nothing is left behind however the process ends.
    with tempfile.TemporaryDirectory(prefix="fwfm-load-") as private:
        files.copy_verified(Path(path), Path(private))
        return Model(Path(private))
