"""Which row of the model's tables each feature has, and the encoding of candidates by it."""

import difflib
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import MAX_FIELDS, Field
from fwfm.encoding import encoder
from fwfm.encoding.candidates import Candidates, from_python
from fwfm.encoding.encoded import Encoded, Floats, Ids, Integers, Tails
from fwfm.encoding.packing import ABSENT, pack
from fwfm.encoding.scanning import PASSED_OVER
from fwfm.encoding.specs import SCALE
from fwfm.encoding.table import MISSING_KEY, NOT_FOUND, SLOT, find_id, insert, slot_counts
from fwfm.encoding.values import Rules, fingerprints
from fwfm.errors import BadValue, FwfmError, InputError, Location

AS_IT_STANDS = Field(name="feature", transform="exact")
LONGEST_QUOTE = 80


def unknown_field(location: Location, name: object, known: Iterable[str]) -> InputError:
    shown = str(name)[:LONGEST_QUOTE]
    folded = {each.casefold(): each for each in known}
    (nearest,) = difflib.get_close_matches(shown.casefold(), folded, n=1, cutoff=0)
    reason = f"the model has no field {shown!r}; the nearest is {folded[nearest]!r}"
    return InputError((*location, shown), reason, "extra_forbidden")


def _encoded(fields: Ids, arrays: encoder.Arrays, context: Encoded | None) -> Encoded:
    ids, weights, lengths, tail_ids = arrays
    if lengths is None or tail_ids is None:
        return Encoded(fields, ids, weights, None, context)
    return Encoded(fields, ids, weights, Tails(lengths, tail_ids), context)


class Vocabulary:
    """Ids run field by field: first the field's NULL, then its features.

    Where a method takes `counts`, int64 [2, n], its rows gain the candidates whose value of each field is
    outside the vocabulary (for a list, every member is), and those whose value is missing.
    """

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
        self.has_lists = any(field.is_list for field in fields)
        self.weighted = self.has_lists or any(field.transform == "scale" for field in fields)
        self._every_field = np.arange(len(fields), dtype=np.int32)
        self._uncounted = np.zeros((2, len(fields)), np.int64)
        self._rules = Rules(fields)
        self._specs = self._rules.specs
        slots = slot_counts(sizes)
        self._specs["slot_count"] = slots
        self._specs["slots"] = table.ctypes.data + SLOT.itemsize * (np.cumsum(slots) - slots)
        self._specs["null_id"] = self.offsets
        self._specs["required"] = [field.name in required for field in fields]
        index = {field.name: place for place, field in enumerate(fields)}

        @lru_cache(256)
        def places(names: tuple[str, ...], passes_over: bool) -> Integers:
            found = [index.get(name, PASSED_OVER) if passes_over else index[name] for name in names]
            return np.array(found, np.int64)

        self._places = places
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
        for place, (field, listed) in enumerate(zip(fields, features, strict=True)):
            keys = fingerprints(AS_IT_STANDS, listed).view(np.int64)
            repeated = insert(built._specs, place, keys)
            if repeated != NOT_FOUND:
                first = np.flatnonzero(keys == keys[repeated])[0]
                which = f"values {first + 1} and {repeated + 1} of field {field.name!r}"
                raise FwfmError(f"{which} are one feature, {listed[repeated]!r}")
        built.features = features
        built._resolve_missing()
        return built

    def _resolve_missing(self) -> None:
        for place, field in enumerate(self.fields):
            key = MISSING_KEY
            if field.fill is not None:
                lone = field.model_copy(update={"is_list": False})
                key = int(fingerprints(lone, [field.fill]).view(np.int64)[0])
            if field.transform == "scale" and key != MISSING_KEY:
                self._specs["missing_scale"][place] = np.int64(~key).view(np.float64)
            self._specs["missing_id"][place] = find_id(self._specs, place, key)

    def prefetch_from(self, weights: Floats) -> None:
        """Have each look-up start fetching the feature's row of `weights`, which the model reads next."""
        if len(weights) == self.size:
            self._specs["weights"] = weights.ctypes.data
            self._specs["row_bytes"] = weights.strides[0]

    def at_null(self, encoded: Encoded) -> NDArray[np.bool_]:
        """[rows, w]: whether each cell stands for its field's NULL. A list does if every member does."""
        # A scale's one row is at its field's NULL, but is no stand-in for anything.
        null_ids = np.where(self._specs["transform"] == SCALE, NOT_FOUND, self.offsets)[encoded.fields]
        at_null: NDArray[np.bool_] = encoded.ids == null_ids
        if encoded.tails is not None and len(encoded.tails.ids):
            cells = encoded.tails.cells()
            at_null.flat[cells[encoded.tails.ids != null_ids[cells % len(null_ids)]]] = False
        return at_null

    def encode(self, instances: Any, counts: Integers | None = None) -> Encoded:
        """Every field of a data frame, a dict of columns or a list of dicts."""
        return self.look_up(from_python(instances, None, frozenset()), False, counts)

    def look_up(self, candidates: Candidates, apart: bool, counts: Integers | None = None) -> Encoded:
        """The context is merged into each row, unless it is wanted `apart` or has a list to pool."""
        try:
            places = self._places(
                tuple(candidates.context) + candidates.names, candidates.is_for_several_models
            )
        except KeyError as error:
            raise self._unknown(candidates, error.args[0]) from None
        packed = candidates.packed or pack(([*candidates.context.values()],), candidates.cells)
        if candidates.is_for_several_models:
            candidates.packed = packed
        if counts is None:
            counts = self._uncounted
        fault, fields, own, shared = encoder.encode(
            packed, places, candidates.rows, candidates.by_column, self._specs, apart, counts
        )
        if own is None:
            raise self._located(self._rules.refusal(*fault), candidates)
        if fields is None or shared is None:
            return _encoded(self._every_field, own, None)
        return _encoded(fields, own, _encoded(self._every_field, shared, None))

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
