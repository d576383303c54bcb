"""The value rule, for whole columns. Training and requests share its one compiled form."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import MAX_MEMBERS, Field, Transform
from fwfm.encoding import rule
from fwfm.encoding.encoded import Ids, Integers
from fwfm.encoding.messagepack import HEAD_BYTES
from fwfm.encoding.numbers import LONGEST_SPELT_NUMBER
from fwfm.encoding.packing import cells_of, pack, packed_list
from fwfm.encoding.scanning import CURSOR, LENGTH_BITS, scan
from fwfm.encoding.specs import SPEC, Spec
from fwfm.encoding.table import MISSING_KEY
from fwfm.errors import BadValue

MISSING = np.uint64(MISSING_KEY)

FAULTS = {
    rule.NOT_SCALAR: ("a value must be a string, a number, true, false or null", "value_type"),
    rule.NOT_FINITE: ("a number must be finite", "finite_number"),
    rule.LOST_DIGITS: (
        "a float this large has lost digits; give the id as an integer or a string",
        "value_error",
    ),
    rule.NOT_A_NUMBER: ("this field is numeric, and the value is no number", "float_parsing"),
    rule.TOO_LARGE: (f"this field takes numbers up to {rule.LARGEST_SCALE:g} in size", "value_error"),
    rule.NOT_A_MEMBER: ("this field takes a list of strings, numbers, true, false or null", "value_type"),
    rule.TOO_MANY_MEMBERS: (
        f"a list may have at most {MAX_MEMBERS:,} members; keep the most telling ones",
        "too_long",
    ),
    rule.IN_BOTH_PLACES: ("this field is in the context too; send it in one place", "value_error"),
    rule.LEFT_OUT: ("this field is required; send null where it has no value", "missing"),
}


class Members(NamedTuple):
    """A column of lists without their missing members. A list of length 0 is missing."""

    keys: NDArray[np.uint64]  # each member's fingerprint, row after row
    lengths: Ids  # [rows]


class Rules:
    """Fields' value rules, as the kernels read them."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = tuple(fields)
        self.specs = np.zeros(len(fields), SPEC)
        self._arrays: list[NDArray[Any]] = []  # `specs` points into these
        for field, spec in zip(fields, self.specs, strict=True):
            self._describe(field, spec)

    def _describe(self, field: Field, spec: Spec) -> None:
        spec["transform"] = get_args(Transform).index(field.transform)
        spec["is_list"] = field.is_list
        spec["is_plain_text"] = field.transform == "text" and not field.is_list and not field.null_tokens
        spec["unicode_spaces"] = field.spaces == "unicode"
        if field.edges:
            spec["edges"] = self._keep(np.array(field.edges, np.float64))
            spec["edge_count"] = len(field.edges)
        if field.null_tokens:
            spec["null_keys"] = self._keep(fingerprints(Field(name=field.name), field.null_tokens))
            spec["null_numbers"] = self._keep(np.array([_number(token) for token in field.null_tokens]))
            spec["null_token_count"] = len(field.null_tokens)
        for name, text in (("separator", field.separator), ("unit", field.unit)):
            if text:
                spec[name] = self._keep(np.frombuffer(text.encode(), np.uint8))
                spec[f"{name}_length"] = len(text.encode())
        if field.kind == "numeric" and (field.decimal_mark or field.unit):
            spec["decimal_mark"] = ord(field.decimal_mark or ".")

    def _keep(self, array: NDArray[Any]) -> int:
        self._arrays.append(array)
        return array.ctypes.data

    def refusal(self, fault: int, field: int, row: int) -> BadValue:
        return BadValue(self.fields[field].name, None if row < 0 else row, *FAULTS[fault])


def _number(token: str) -> float:
    try:
        return float(token)
    except ValueError:
        return math.nan


class _ScannedColumn:
    """One column's keys and, for a list field, its members."""

    def __init__(self, field: Field, column: Any) -> None:
        self._rules = Rules([field])
        self._packed = np.frombuffer(pack([cells_of(column)]), np.uint8)
        self.keys: Integers = np.empty(len(column), np.int64)
        self._room = np.empty(len(self._packed) if field.is_list else 0, np.uint64)
        self.members = self._room[: self._scan(0)["member_count"]]

    def _scan(self, texts: int) -> Any:
        cursors = np.zeros(1, CURSOR)
        cursors["at"] = self._packed.ctypes.data + 1  # past the head of `pack`'s own array
        cursors["members"] = self._room.ctypes.data
        cursors["texts"] = texts
        scan(cursors, np.zeros(1, np.int64), True, self._rules.specs, self.keys.reshape(-1, 1))
        (cursor,) = cursors
        if cursor["fault"]:
            raise self._rules.refusal(int(cursor["fault"]), 0, int(cursor["row"]))
        return cursor

    def spell(self, count: int) -> list[str]:
        self._rules.specs["is_plain_text"] = False  # that short cut writes no texts
        out = np.empty(len(self._packed) + (HEAD_BYTES + LONGEST_SPELT_NUMBER) * count, np.uint8)
        size = self._scan(out.ctypes.data)["texts"] - out.ctypes.data
        return msgspec.msgpack.decode(packed_list(count, out[:size]), type=list[str])


def fingerprints(field: Field, column: Any) -> NDArray[np.uint64]:
    """One number per value, equal where the features are equal. Missing is `MISSING`."""
    if field.is_list:
        raise ValueError(f"{field.name!r} is a list field, which has `members`")
    return _ScannedColumn(field, column).keys.view(np.uint64)


def members(field: Field, column: Any) -> Members:
    """The fingerprints of a list field's column, whose cells are arrays, joined text or lone values."""
    scanned = _ScannedColumn(field, column)
    lengths = (scanned.keys % (1 << LENGTH_BITS)) >> 1
    return Members(scanned.members.copy(), lengths.astype(np.int32))


def features(field: Field, column: Any) -> list[str]:
    """Each value's feature as text, missing as "". For a list field, the feature of each of its `members`."""
    if field.transform == "scale":
        raise ValueError(f"{field.name!r} scales an embedding and has no features")
    scanned = _ScannedColumn(field, column)
    return scanned.spell(len(scanned.members if field.is_list else scanned.keys))


def are_missing(field: Field, column: Any) -> NDArray[np.bool_]:
    """Raises BadValue for a cell that the field refuses."""
    if field.is_list:
        return np.equal(members(field, column).lengths, 0)
    return np.equal(fingerprints(field, column), MISSING)
