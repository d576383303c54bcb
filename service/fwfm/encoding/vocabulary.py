"""Which row of the model's tables each feature has."""

import difflib
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import MAX_FIELDS, Field
from fwfm.encoding import kernels
from fwfm.encoding.candidates import Candidates, from_python
from fwfm.encoding.encoded import Encoded
from fwfm.encoding.kernels import Floats, Ids, Integers
from fwfm.encoding.packing import ABSENT, pack
from fwfm.encoding.values import Rules, fingerprints
from fwfm.errors import BadValue, FwfmError, InputError, Location

SLOT = np.dtype([("fingerprint", "<u8"), ("id", "<u4")])
AS_IT_STANDS = Field(name="feature", transform="exact")
LONGEST_QUOTE = 80


def slot_counts(sizes: Sequence[int]) -> Integers:
    return np.array(sizes, np.int64) * 5 // 3 + 16


def unknown_field(location: Location, name: object, known: Iterable[str]) -> InputError:
    shown = str(name)[:LONGEST_QUOTE]
    folded = {each.casefold(): each for each in known}
    (nearest,) = difflib.get_close_matches(shown.casefold(), folded, n=1, cutoff=0)
    reason = f"the model has no field {shown!r}; the nearest is {folded[nearest]!r}"
    return InputError((*location, shown), reason, "extra_forbidden")


class Vocabulary:
    """Ids run field by field: first the field's NULL, then its features."""

    def __init__(
        self,
        fields: Sequence[Field],
        sizes: Sequence[int],
        table: NDArray[Any],
        required: Collection[str] = (),
    ) -> None:
        self.fields = tuple(fields)
        self.sizes = tuple(sizes)
        self.offsets: Integers = np.cumsum([0, *sizes[:-1]])
        self.size = sum(sizes)
        self.table = table
        self.features: Sequence[Sequence[str]] = ()  # known only to one that was built, not loaded
        self.scaled = any(field.transform == "scale" for field in fields)
        self._rules = Rules(fields)
        self._specs = specs = self._rules.specs
        slots = slot_counts(sizes)
        specs[:, kernels.SLOTS] = slots
        specs[:, kernels.TABLE] = table.ctypes.data + SLOT.itemsize * (np.cumsum(slots) - slots)
        specs[:, kernels.NULL_ID] = self.offsets
        specs[:, kernels.REQUIRED] = [field.name in required for field in fields]
        index = {field.name: place for place, field in enumerate(fields)}
        self._places = lru_cache(256)(lambda names: np.array([index[name] for name in names], np.int64))
        self._resolve_missing()

    @classmethod
    def build(cls, fields: Sequence[Field], features: Sequence[Sequence[str]]) -> Self:
        """From each field's features as `values.features` spells them. The first are the quickest to find."""
        if not 0 < len({field.name for field in fields}) == len(fields) <= MAX_FIELDS:
            raise FwfmError(f"a model needs 1 to {MAX_FIELDS} fields, each with a name of its own")
        sizes = [len(each) + 1 for each in features]
        if sum(sizes) >= 2**31:
            raise FwfmError("a model can have at most 2^31 features")
        built = cls(fields, sizes, np.zeros(slot_counts(sizes).sum(), SLOT))
        for field, listed, spec in zip(fields, features, built._specs, strict=True):
            keys = fingerprints(AS_IT_STANDS, listed).view(np.int64)
            first, second = kernels.insert(
                keys, spec[kernels.TABLE], spec[kernels.SLOTS], spec[kernels.NULL_ID] + 1
            )
            if first >= 0:
                which = f"values {first + 1} and {second + 1} of field {field.name!r}"
                raise FwfmError(f"{which} are one feature, {listed[second]!r}")
        built.features = features
        built._resolve_missing()
        return built

    def _resolve_missing(self) -> None:
        for field, spec in zip(self.fields, self._specs, strict=True):
            key = (
                kernels.MISSING_KEY
                if field.fill is None
                else int(fingerprints(field, [field.fill]).view(np.int64)[0])
            )
            if field.transform == "scale":
                spec[kernels.FILL_BITS] = 0 if key == kernels.MISSING_KEY else ~key
            spec[kernels.MISSING_ID] = kernels.id_of(
                key, spec[kernels.TABLE], spec[kernels.SLOTS], spec[kernels.NULL_ID]
            )

    def prefetch_from(self, weights: Floats) -> None:
        """Have each look-up start fetching the feature's row of `weights`, which the model reads next."""
        if len(weights) == self.size:
            self._specs[:, kernels.WEIGHTS], self._specs[:, kernels.ROW_BYTES] = (
                weights.ctypes.data,
                weights.strides[0],
            )

    def encode(self, instances: Any, counts: Integers | None = None) -> Encoded:
        """Ids for a data frame, a dict of columns or a list of dicts."""
        if counts is None:
            counts = np.zeros((2, len(self.fields)), np.int64)
        ids, scales, _ = self.look_up(from_python(instances, None, frozenset()), False, counts)
        return Encoded(np.arange(len(self.fields), dtype=np.int32), ids, scales if self.scaled else None)

    def look_up(self, candidates: Candidates, factor: bool, counts: Integers) -> tuple[Ids, Floats, Ids]:
        """Gives `kernels.encode`'s ids, scales and shared values."""
        context = candidates.context
        try:
            context_fields, fields = self._places(tuple(context)), self._places(candidates.names)
        except KeyError as error:
            raise self._unknown(candidates, error.args[0]) from None
        packed = pack(([*context.values()],), candidates.cells)
        fault, field, row, ids, scales, shared = kernels.encode(
            packed,
            context_fields,
            fields,
            candidates.rows,
            candidates.by_column,
            self._specs,
            self.scaled,
            factor,
            counts,
        )
        if fault:
            raise self._located(self._rules.refusal(fault, field, row), candidates)
        return ids, scales, shared

    @staticmethod
    def _located(error: BadValue, candidates: Candidates) -> BadValue:
        if candidates.by_column and error.row is not None:
            error.location = ("columns", error.field, error.row)
        return error

    def _unknown(self, candidates: Candidates, name: str) -> InputError:
        location: Location = ("context",) if name in candidates.context else ("columns",)
        if name not in candidates.context and not candidates.by_column:
            place = candidates.names.index(name)
            location = (
                "instances",
                next(i for i, row in enumerate(candidates.cells) if row[place] is not ABSENT),
            )
        return unknown_field(location, name, (field.name for field in self.fields))
