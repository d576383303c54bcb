"""The value rule, for whole columns. Training and requests share its one compiled form."""

from collections.abc import Sequence
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field, Transform
from fwfm.encoding import kernels, rule
from fwfm.encoding.packing import cells_of, pack, packed_list
from fwfm.errors import BadValue

MISSING = np.uint64(kernels.MISSING_KEY)
LONGEST_SPELT_NUMBER = 24

FAULTS = {
    rule.NOT_SCALAR: ("a value must be a string, a number, true, false or null", "value_type"),
    rule.NOT_FINITE: ("a number must be finite", "finite_number"),
    rule.LOST_DIGITS: (
        "a float this large has lost digits; give the id as an integer or a string",
        "value_error",
    ),
    rule.NOT_A_NUMBER: ("this field is numeric, and the value is no number", "float_parsing"),
    rule.TOO_LARGE: (f"this field takes numbers up to {rule.LARGEST_SCALE:g} in size", "value_error"),
    kernels.IN_BOTH_PLACES: ("this field is in the context too; send it in one place", "value_error"),
    kernels.LEFT_OUT: ("this field is required; send null where it has no value", "missing"),
}


class Rules:
    """Fields' transforms, as the kernels read them."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = tuple(fields)
        self._edges = [np.array(field.edges, np.float64) for field in fields]  # `specs` points into these
        self.specs = np.zeros((len(fields), kernels.SPEC_WIDTH), np.int64)
        self.specs[:, kernels.TRANSFORM] = [get_args(Transform).index(field.transform) for field in fields]
        self.specs[:, kernels.EDGES] = [edges.ctypes.data for edges in self._edges]
        self.specs[:, kernels.EDGE_COUNT] = [len(edges) for edges in self._edges]

    def refusal(self, fault: int, field: int, row: int) -> BadValue:
        return BadValue(self.fields[field].name, None if row < 0 else row, *FAULTS[fault])

    def keys(self, packed: NDArray[np.uint8], rows: int) -> NDArray[np.int64]:
        """The keys of one packed column of the first field."""
        keys = np.empty((rows, 1), np.int64)
        fault, field, row, _ = kernels.scan(
            packed.ctypes.data + 1, np.zeros(1, np.int64), True, self.specs, keys
        )
        if fault:
            raise self.refusal(fault, field, row)
        return keys.ravel()


def fingerprints(field: Field, column: Any) -> NDArray[np.uint64]:
    """One number per value, equal where the features are equal. Missing is `MISSING`."""
    return Rules([field]).keys(pack([cells_of(column)]), len(column)).view(np.uint64)


def features(field: Field, column: Any) -> list[str]:
    """Each value's feature as text. Missing is the empty string."""
    rules, packed = Rules([field]), pack([cells_of(column)])
    rules.keys(packed, len(column))
    if field.transform == "scale":
        raise ValueError(f"{field.name!r} scales an embedding and has no features")
    out = np.empty(len(packed) + (5 + LONGEST_SPELT_NUMBER) * len(column) + rule.SCRATCH_BYTES, np.uint8)
    size = kernels.spell(packed, len(column), rules.specs, out)
    return msgspec.msgpack.decode(packed_list(len(column), out[:size]), type=list[str])
