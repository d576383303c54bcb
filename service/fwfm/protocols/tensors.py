"""The Open Inference Protocol's input tensors, as columns of cells."""

import base64
from collections.abc import Generator
from itertools import chain, islice
from typing import Annotated, Any

import msgspec
import numpy as np

from fwfm.bundle.manifest import MAX_MEMBERS
from fwfm.encoding.packing import Prefixed, cells_of
from fwfm.encoding.vocabulary import LONGEST_QUOTE
from fwfm.errors import InputError
from fwfm.protocols.json_codec import Value
from fwfm.protocols.splitting import UndecodedColumn, is_json_array, json_column, prefixed_column

NUMBERS = {
    "BOOL": np.dtype("?"),
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
# MLServer's content types that leave each value as it is sent.
PLAIN_CONTENT = (None, "", "str", "np", "pd", "datetime")

Size = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Parameters(msgspec.Struct, gc=False, omit_defaults=True):
    """Those that matter here, of a request, an input or an output."""

    binary_data_size: Size | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    content_type: str | None = None


class TensorHead(msgspec.Struct, gc=False):
    """All of a tensor but its data. A row is a candidate; only a list field's rows may be wider than one."""

    name: str
    shape: list[Size]
    datatype: str
    parameters: Parameters | None = None

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def width(self) -> int:
        return self.shape[1] if len(self.shape) > 1 else 1

    @property
    def binary_size(self) -> int:
        if self.parameters is None or self.parameters.binary_data_size is None:
            raise self.fault("it has no `data`, and no `binary_data_size`")
        return self.parameters.binary_data_size

    def fault(self, reason: str) -> InputError:
        return InputError(("inputs", self.name[:LONGEST_QUOTE]), reason, "extra_forbidden")


class Tensor(TensorHead, gc=False):
    """A tensor whose JSON data, if it has any, is decoded."""

    data: list[Value | list[Value]] | None = None

    def cells(self, binary: memoryview, may_be_list: bool, request: Parameters | None) -> Any:
        """One for each row. `binary` begins with its data, unless that came as JSON."""
        if len(self.shape) > 2 or (self.width != 1 and not may_be_list):
            raise self.fault("the shape must be [candidates], or [candidates, members] for a list field")
        if self.width > MAX_MEMBERS:
            raise self.fault(f"a list may have at most {MAX_MEMBERS} members")
        if self.datatype != "BYTES" and self.datatype not in NUMBERS:
            raise self.fault(f"the datatype must be BYTES or one of {', '.join(NUMBERS)}")
        content_type = (self.parameters and self.parameters.content_type) or (
            request and request.content_type
        )
        lengths = None if self.width == 1 else [self.width] * self.rows
        values: Any = self.data
        if values is None:
            values = self._from_binary(binary, as_list=lengths is not None or content_type == "base64")
        elif values and type(values[0]) is list:
            values, lengths = self._flattened(values, may_be_list)
        if len(values) != (self.rows if lengths is None else sum(lengths)):
            raise self.fault(f"its shape says {self.rows * self.width} values and it has {len(values)}")

        if self.data and self.datatype in ("FP16", "FP32"):
            values = self._narrowed(values)
        if content_type not in PLAIN_CONTENT:
            values = self._decoded(values, str(content_type))
        if lengths is None:
            return values
        members = iter(values)
        return [list(islice(members, length)) for length in lengths]

    def _flattened(self, rows: list[Any], may_be_list: bool) -> tuple[list[Any], list[int] | None]:
        """Nested rows' values, and each row's length. A list's row may stop short of the shape's width."""
        if len(rows) != self.rows or set(map(type, rows)) != {list}:
            raise self.fault(f"its shape says {self.rows} rows, so nested data must be as many arrays")
        lengths = list(map(len, rows))
        if not may_be_list and set(lengths) != {1}:
            raise self.fault("this field is no list, so each row must hold one value")
        return list(chain.from_iterable(rows)), lengths if may_be_list else None

    def _from_binary(self, binary: memoryview, as_list: bool) -> Any:
        data = bytes(binary[: self.binary_size])
        count = self.rows * self.width
        if len(data) < self.binary_size:
            raise self.fault("the body does not hold its `binary_data_size`")
        try:
            if self.datatype != "BYTES":
                return cells_of(np.frombuffer(data, NUMBERS[self.datatype]))
            if count == 1 and int.from_bytes(data[:4], "little") == len(data) - 4:
                return [data[4:].decode(errors="replace")]
            strings = Prefixed(data, count)
            return msgspec.msgpack.decode(strings.packed) if as_list else strings
        except ValueError:
            raise self.fault("its binary data does not match its shape and datatype") from None

    def _narrowed(self, values: list[Any]) -> list[Any]:
        """Clients write a float32 with a double's digits, and 0.10000000149 is not the feature 0.1."""
        numbers = [value for value in values if type(value) in (int, float)]
        try:
            with np.errstate(over="ignore"):  # the value rule refuses the infinity
                narrowed = iter(cells_of(np.array(numbers, NUMBERS[self.datatype])))
        except OverflowError:
            raise self.fault("a number is too large for its datatype") from None
        return [next(narrowed) if type(value) in (int, float) else value for value in values]

    def _decoded(self, values: list[Any], content_type: str) -> list[str | None]:
        if content_type != "base64":
            raise self.fault("its `content_type` must be str, np, pd, datetime or base64")
        try:
            return [
                None if text is None else base64.b64decode(text, validate=True).decode() for text in values
            ]
        except (TypeError, ValueError):
            raise self.fault("with that `content_type`, each value must be UTF-8 text in base64") from None


class RawTensor(TensorHead, gc=False):
    """A tensor whose data stays undecoded, so that it can be cut between rows."""

    data: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def has_json(self) -> bool:
        return bytes(memoryview(self.data)[:4]) != b"null"

    def column(self, binary: memoryview) -> Generator[None, None, UndecodedColumn | None]:
        """Its rows; None if they do not match its shape."""
        count = self.rows * self.width
        items: UndecodedColumn | None = None
        if is_json_array(self.data):
            items = yield from json_column(self.data, count)
            if len(items) == self.rows and bytes(items.binary(slice(0, 1))).lstrip().startswith(b"["):
                return items  # nested
        elif self.datatype == "BYTES":
            items = prefixed_column(binary, count)
        elif self.datatype in NUMBERS and len(binary) == count * NUMBERS[self.datatype].itemsize:
            items = UndecodedColumn(binary, np.arange(count + 1) * NUMBERS[self.datatype].itemsize)
        if items is None or len(items) != count or not count:
            return None
        return items.grouped(self.width)

    def narrow(self, column: UndecodedColumn, rows: slice) -> memoryview:
        """Become these rows of `column`. Gives their binary data."""
        self.shape[0] = rows.stop - rows.start
        if self.has_json:
            self.data = column.json(rows)
            return memoryview(b"")
        assert self.parameters
        self.parameters.binary_data_size = len(column.binary(rows))
        return column.binary(rows)
