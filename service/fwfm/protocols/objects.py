"""Bodies that have `instances`, `context` and named columns."""

from collections.abc import Callable
from functools import cached_property
from types import GenericAlias
from typing import Any, ClassVar

import msgspec
from msgspec.structs import astuple

from fwfm.encoding.candidates import Candidates, from_columns, from_rows, without_unused
from fwfm.encoding.packing import ABSENT
from fwfm.engine.job import Body, Message, Served
from fwfm.errors import InputError, Location
from fwfm.protocols.decoding_errors import fault_in_value
from fwfm.protocols.json_codec import JsonCodec, Parts, Value, optional_keys
from fwfm.protocols.splitting import is_json_array, json_column

RELEARN_EVERY = 256  # requests
MISS_WEIGHT = 8  # a request that does not fit the learned keys brings the next relearning this much nearer

Decode = Callable[[Any], Any]


class LearnedDecoder(msgspec.Struct, gc=False):
    """For candidates with just these keys, in this order: twice as quick as decoding dicts."""

    names: tuple[str, ...]
    unused: tuple[str, ...]
    decode: Decode


class ObjectCodec(JsonCodec):
    """Decodes by the quickest of three decoders that fits. All give the same result."""

    COLUMNS: ClassVar[str]  # the key that holds them
    FORMS: ClassVar[tuple[str, ...]]  # the keys that can give candidates; a body has just one of them
    OPTIONS: ClassVar[dict[str, Any]]  # the other keys, with their types

    def __init__(self, served: Served) -> None:
        super().__init__(served)
        # The encoder refuses an array for a field that is no list.
        self._cell: Any = Value | list[Value] if self.list_fields else Value
        self.learned: LearnedDecoder | None = None
        self._until_relearning = 0

    def column_type(self, cell: Any) -> Any:
        return GenericAlias(list, cell)

    def from_columns(self, columns: dict[str, Any], context: dict[str, Any] | None) -> Candidates:
        return from_columns(columns, context, self.served.unused)

    def decode_objects(self, body: Body) -> tuple[Candidates, Any]:
        """The candidates, and the decoded body for its options."""
        self._until_relearning -= 1
        learned = self.learned if self._until_relearning > 0 else None
        if learned:
            try:
                decoded = learned.decode(body)
            except msgspec.ValidationError:
                self._until_relearning -= MISS_WEIGHT
                learned = None
        if not learned:
            try:
                decoded = self._decode_dicts(body)
            except msgspec.ValidationError:
                decoded = self._decode_value_by_value(body)

        rows = decoded.instances
        columns = getattr(decoded, self.COLUMNS)
        if rows is None or columns is not None or not self.FORMS or getattr(decoded, "ids", None) is not None:
            self._require_one_form(decoded)
            return self.from_columns(columns or {}, decoded.context), decoded
        if learned:
            return self._from_structs(learned, rows, decoded.context), decoded
        candidates = from_rows(rows, decoded.context, self.served.unused)
        if rows and self._until_relearning <= 0:
            self._learn(candidates.names, tuple(sorted(self.served.unused.intersection(rows[0]))))
        return candidates, decoded

    def _require_one_form(self, decoded: Any) -> None:
        sent = [key for key in ("instances", self.COLUMNS, "ids") if getattr(decoded, key, None) is not None]
        if sent and not self.FORMS:
            raise InputError((sent[0],), "this route takes no candidates", "extra_forbidden")
        if self.FORMS and len(sent) != 1:
            keys = " or ".join(f"`{key}`" for key in self.FORMS)
            raise InputError(("instances",), f"send either {keys}", "value_error" if sent else "missing")

    def split(self, message: Message, scale: int) -> Parts:
        outline = self._decode_outline(message.body)
        yield None
        columns = getattr(outline, self.COLUMNS) or {}
        arrays = {name: column for name, column in columns.items() if is_json_array(column)}
        by_instance = is_json_array(outline.instances)
        if by_instance:
            arrays = {"instances": outline.instances}
        found = {}
        for name, array in arrays.items():
            found[name] = yield from json_column(array, self.limit)
        for rows in self.plan_parts(list(found.values()), len(message.body), scale):
            if by_instance:
                outline.instances = found["instances"].json(rows)
            else:
                columns.update((name, column.json(rows)) for name, column in found.items())
            yield Message(msgspec.json.encode(outline))

    @cached_property
    def _decode_outline(self) -> Decode:
        """Leaves all undecoded but the names of the columns."""
        null = msgspec.Raw(b"null")
        keys: list[Any] = [(key, msgspec.Raw, null) for key in ("instances", "context", *self.OPTIONS)]
        keys.append((self.COLUMNS, self._by_name(msgspec.Raw) | None, None))
        return msgspec.json.Decoder(msgspec.defstruct("Outline", keys, forbid_unknown_fields=True)).decode

    @cached_property
    def _decode_dicts(self) -> Decode:
        return self._decoder(self._by_name(self._cell), self._cell, self.column_type(self._cell))

    @cached_property
    def _decode_raw(self) -> Decode:
        return self._decoder(self._by_name(msgspec.Raw), msgspec.Raw, msgspec.Raw)

    def _by_name(self, kind: Any) -> Any:
        return GenericAlias(dict, (self.Name, kind))

    def _decoder(self, row: Any, cell: Any, column: Any) -> Decode:
        keys = {
            "instances": GenericAlias(list, row),
            "context": self._by_name(cell),
            self.COLUMNS: self._by_name(column),
        }
        return msgspec.json.Decoder(optional_keys("Body", keys | self.OPTIONS)).decode

    def _from_structs(
        self, learned: LearnedDecoder, rows: list[Any], context: dict[str, Any] | None
    ) -> Candidates:
        cells = list(map(astuple, rows))
        used_context, ignored = without_unused(context, self.served.unused)
        if learned.unused:
            width = len(learned.names)
            ignored = set(ignored)
            for place, name in enumerate(learned.unused, width):
                if any(row[place] is not ABSENT for row in cells):
                    ignored.add(name)
            cells = [row[:width] for row in cells]
        return Candidates(learned.names, cells, len(cells), False, used_context, ignored)

    def _learn(self, names: tuple[str, ...], unused: tuple[str, ...]) -> None:
        self._until_relearning = RELEARN_EVERY
        if self.learned and (self.learned.names, self.learned.unused) == (names, unused):
            return
        keys = {f"key{place}": name for place, name in enumerate(names + unused)}
        slots = [(slot, msgspec.Raw if name in unused else self._cell, ABSENT) for slot, name in keys.items()]
        try:
            row = msgspec.defstruct("Row", slots, rename=keys, forbid_unknown_fields=True, gc=False)
        except ValueError:  # a Struct's keys cannot hold quotes, backslashes or control characters
            return
        decode = self._decoder(row, self._cell, self.column_type(self._cell))
        self.learned = LearnedDecoder(names, unused, decode)

    def _decode_value_by_value(self, body: Body) -> Any:
        """The slow way: it names the field of a bad value, and lets an unused name hold anything."""
        decoded = self._decode_raw(body)
        cell = msgspec.json.Decoder(self._cell).decode
        self._decode_values(decoded.context or {}, ("context",), cell, lambda _: None)
        for index, row in enumerate(decoded.instances or ()):
            self._decode_values(row, ("instances", index), cell, lambda _: None)
        column = msgspec.json.Decoder(self.column_type(self._cell)).decode
        any_column = msgspec.json.Decoder(list[msgspec.Raw]).decode
        self._decode_values(getattr(decoded, self.COLUMNS) or {}, (self.COLUMNS,), column, any_column)
        return decoded

    def _decode_values(
        self, values: dict[str, Any], location: Location, decode: Decode, skip: Decode
    ) -> None:
        for name, raw in values.items():
            try:
                values[name] = skip(raw) if name in self.served.unused else decode(raw)
            except msgspec.ValidationError as error:
                raise fault_in_value(error, (*location, name)) from None
