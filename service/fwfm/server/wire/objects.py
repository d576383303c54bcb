"""Decoding bodies that have `instances`, `context` and named columns."""

from collections.abc import Iterable
from functools import cached_property
from types import GenericAlias
from typing import Any, ClassVar

import msgspec
from msgspec.structs import astuple

from fwfm.encoding import rule
from fwfm.encoding.candidates import Candidates, from_columns, from_rows, without_unused
from fwfm.encoding.packing import ABSENT
from fwfm.encoding.values import FAULTS
from fwfm.errors import InputError, Location
from fwfm.server.wire.base import HARMLESS_BYTES, Decode, Value, Wire, decoder, path_of

RELEARN_EVERY = 256  # requests
MISS_WEIGHT = 8  # a request that does not fit the layout brings the next relearning this much nearer

decode_value = msgspec.json.Decoder(Value).decode


class Layout(msgspec.Struct, gc=False):
    """A decoder for candidates with just these keys, in this order: twice as quick as decoding dicts."""

    names: tuple[str, ...]
    unused: tuple[str, ...]
    decode: Decode


class ObjectWire(Wire):
    COLUMNS: ClassVar[str]
    COLUMN: ClassVar[Any] = list[Value]
    OPTIONS: ClassVar[list[tuple[str, Any]]]

    _layout: Layout | None = None
    _until_relearning = 0

    def lists(self, body: bytes) -> Iterable[msgspec.Raw]:
        message = self._decode_outline(body)
        return [message.instances, *(getattr(message, self.COLUMNS) or {}).values()]

    @cached_property
    def _decode_outline(self) -> Decode:
        parts = [
            ("instances", msgspec.Raw, msgspec.Raw()),
            (self.COLUMNS, self._by_name(msgspec.Raw) | None, None),
        ]
        return msgspec.json.Decoder(msgspec.defstruct("Outline", parts, gc=False)).decode

    def _by_name(self, kind: Any) -> Any:
        return GenericAlias(dict, (self.Name, kind))

    def _decoder(self, row: Any, value: Any, column: Any) -> Decode:
        instances = GenericAlias(list, row or self._by_name(value))
        parts = {"instances": instances, "context": self._by_name(value), self.COLUMNS: self._by_name(column)}
        return decoder([*parts.items(), *self.OPTIONS])

    @cached_property
    def _decode_dicts(self) -> Decode:
        return self._decoder(None, Value, self.COLUMN)

    @cached_property
    def _decode_raw(self) -> Decode:
        return self._decoder(None, msgspec.Raw, msgspec.Raw)

    def decode_objects(self, body: bytes) -> tuple[Candidates, Any]:
        """The candidates, and the decoded body for its options."""
        if len(body) > HARMLESS_BYTES:
            self.count_first(body)
        self._until_relearning -= 1
        layout = self._layout if self._until_relearning > 0 else None
        if layout:
            try:
                message = layout.decode(body)
            except msgspec.ValidationError:
                self._until_relearning -= MISS_WEIGHT
                layout = None
        if not layout:
            try:
                message = self._decode_dicts(body)
            except msgspec.ValidationError:
                message = self._decode_value_by_value(body)

        rows, columns = message.instances, getattr(message, self.COLUMNS)
        if (rows is None) == (columns is None):
            kind = "missing" if rows is None else "value_error"
            raise InputError(("instances",), f"send either `instances` or `{self.COLUMNS}`", kind)
        if rows is None:
            return self.from_columns(columns, message.context), message
        if layout:
            return self._from_structs(layout, rows, message.context), message
        candidates = from_rows(rows, message.context, self.unused)
        if rows and self._until_relearning <= 0:
            self._learn(candidates.names, tuple(sorted(self.unused.intersection(rows[0]))))
        return candidates, message

    def from_columns(self, columns: dict[str, Any], context: dict[str, Any] | None) -> Candidates:
        return from_columns(columns, context, self.unused)

    def _from_structs(self, layout: Layout, rows: list[Any], context: dict[str, Any] | None) -> Candidates:
        cells = list(map(astuple, rows))
        shared, ignored = without_unused(context, self.unused)
        if layout.unused:
            width = len(layout.names)
            sent = (
                name
                for at, name in enumerate(layout.unused, width)
                if any(row[at] is not ABSENT for row in cells)
            )
            ignored = {*ignored, *sent}
            cells = [row[:width] for row in cells]
        return Candidates(layout.names, cells, len(cells), False, shared, ignored)

    def _learn(self, names: tuple[str, ...], unused: tuple[str, ...]) -> None:
        self._until_relearning = RELEARN_EVERY
        if self._layout and (self._layout.names, self._layout.unused) == (names, unused):
            return
        keys = {f"key{place}": name for place, name in enumerate(names + unused)}
        slots = [(slot, msgspec.Raw if name in unused else Value, ABSENT) for slot, name in keys.items()]
        try:
            row = msgspec.defstruct("Row", slots, rename=keys, forbid_unknown_fields=True, gc=False)
        except ValueError:  # a Struct's keys cannot hold quotes, backslashes or control characters
            return
        self._layout = Layout(names, unused, self._decoder(row, Value, self.COLUMN))

    def _decode_value_by_value(self, body: bytes) -> Any:
        """The slow way: it names the field of a bad value, and lets an unused name hold anything."""
        message = self._decode_raw(body)
        self._decode_values(message.context or {}, ("context",), decode_value, lambda _: None)
        for index, row in enumerate(message.instances or ()):
            self._decode_values(row, ("instances", index), decode_value, lambda _: None)
        column, any_list = msgspec.json.Decoder(self.COLUMN), msgspec.json.Decoder(list[msgspec.Raw])
        self._decode_values(
            getattr(message, self.COLUMNS) or {}, (self.COLUMNS,), column.decode, any_list.decode
        )
        return message

    def _decode_values(
        self, values: dict[str, Any], location: Location, decode: Decode, skip: Decode
    ) -> None:
        for name, raw in values.items():
            try:
                values[name] = skip(raw) if name in self.unused else decode(raw)
            except msgspec.ValidationError as error:
                reason, _, path = str(error).partition(" - at ")
                fault = (
                    FAULTS[rule.NOT_SCALAR]
                    if "`str | " in reason or " | str" in reason
                    else (reason, "value_error")
                )
                raise InputError((*location, name, *path_of(path)), *fault) from None
