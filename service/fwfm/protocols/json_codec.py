"""What all protocols share: limits, decoding a large body in parts, and errors."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal

import msgspec
import orjson

from fwfm.bundle.manifest import MAX_MEMBERS
from fwfm.engine.admission import LARGE_BYTES
from fwfm.engine.job import JSON, Body, Codec, Message, Query, Reply, Served
from fwfm.engine.refusals import OverLimit, Refusal
from fwfm.protocols.decoding_errors import DECODING_ERRORS, fault_in_body
from fwfm.protocols.splitting import UndecodedColumn, row_ranges

Value = str | int | float | bool | None
Parts = Iterator[Message | None]  # None is a moment to pause

OUTPUT = "probability"  # its name, in the protocols that name one
VALUES_AT_ONCE = 40_000  # cells that the model scores, the context's included
PARTS_PER_SHORT_JOB = 4  # a step of a long job is this much shorter than the longest short job
HARMLESS_BYTES = 2**20  # cannot decode into anything large


class JsonCodec(Codec):
    """A protocol whose bodies are JSON, with candidates in arrays."""

    PATHS: ClassVar[dict[str, str]]  # that take its requests, each with a summary
    INVALID: ClassVar[int] = 400

    def __init__(self, served: Served) -> None:
        self.served = served
        self.fields = tuple(dict.fromkeys(field.name for field in served.fields))
        self.names = served.unused.union(self.fields)
        self.Name: Any = Literal[(*self.fields, *served.unused)]  # as a key's type, it refuses any other
        self.list_fields = {field.name for field in served.fields if field.is_list}
        self.limit = served.settings.max_instances
        self.limit_option = "--max-instances"
        self.rows_at_once = VALUES_AT_ONCE // len(self.fields)

    @abstractmethod
    def decode(self, message: Message) -> Query:
        """May raise msgspec's errors."""

    @abstractmethod
    def split(self, message: Message, scale: int) -> Parts:
        """Smaller messages that hold its candidates in order. A malformed one need not be split."""

    def read(self, message: Message) -> Query:
        if len(message.body) > HARMLESS_BYTES:
            self._refuse_inflation(message.body[: message.json_size])
        try:
            query = self.decode(message)
        except DECODING_ERRORS as error:
            raise fault_in_body(error, self.fields) from None
        if query.candidates.rows > self.limit:
            raise self.too_many()
        return query

    def read_in_parts(self, message: Message, scale: int) -> Iterator[Query | None]:
        if len(message.body) <= scale * LARGE_BYTES:
            whole = self.read(message)
            if whole.candidates.rows <= scale * self.rows_at_once:
                yield whole
                return
        was_split = False
        try:
            for part in self.split(message, scale):
                if part:
                    was_split = True
                    yield self.read(part)
                yield None
        except DECODING_ERRORS as error:
            raise fault_in_body(error, self.fields) from None
        if not was_split:
            yield self.read(message)

    def plan_parts(self, columns: Sequence[UndecodedColumn], body_bytes: int, scale: int) -> list[slice]:
        """The rows of each part; none unless the columns are alike and make up most of the body."""
        lengths = set(map(len, columns))
        if max(lengths, default=0) > self.limit:
            raise self.too_many()
        other_bytes = body_bytes - sum(len(column.data) for column in columns)
        if len(lengths) != 1 or max(lengths) < 2 or other_bytes > HARMLESS_BYTES:
            return []
        # Each part repeats the context, so it must not be much smaller than that.
        most_bytes = max(scale * LARGE_BYTES // PARTS_PER_SHORT_JOB, other_bytes)
        return row_ranges(columns, most_bytes, max(scale * self.rows_at_once // PARTS_PER_SHORT_JOB, 1))

    def too_many(self) -> OverLimit:
        return OverLimit(f"a request may have at most {self.limit} candidates ({self.limit_option})")

    def _refuse_inflation(self, text: Body) -> None:
        """For a large body that could not be split: 16 MiB of `{},` would decode into gigabytes."""
        names = len(self.names) + 1
        too_many_objects = text.count(b"{") > self.limit + 4 * names + 100
        if too_many_objects or text.count(b",") > (self.limit + MAX_MEMBERS) * names:
            raise self.too_many()

    @classmethod
    def write_error(cls, error: Exception) -> Reply:
        content = orjson.dumps(cls.describe_error(error))
        if isinstance(error, Refusal):
            return Reply(content, error.status, JSON + error.headers)
        return Reply(content, cls.INVALID)

    @classmethod
    def describe_error(cls, error: Exception) -> dict[str, Any]:
        return {"error": str(error)}


def optional_keys(name: str, keys: dict[str, Any]) -> Any:
    """The type of an object with these keys, each of which may be absent or null, and no others."""
    fields = [(key, kind | None, None) for key, kind in keys.items()]
    return msgspec.defstruct(name, fields, forbid_unknown_fields=True, gc=False)
