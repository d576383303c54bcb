"""What all formats share: the limit on candidates, and errors that say where they are."""

import ast
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, ClassVar, Literal

import msgspec
import numpy as np
import orjson

from fwfm.encoding.candidates import Candidates
from fwfm.encoding.encoded import Floats
from fwfm.encoding.vocabulary import LONGEST_QUOTE, unknown_field
from fwfm.errors import InputError, Location
from fwfm.server.refusals import Refusal, TooLarge
from fwfm.server.settings import Settings

Value = str | int | float | bool | None
Reply = tuple[bytes, bytes]  # the content, and its header lines
Decode = Callable[[bytes], Any]

JSON = b"content-type: application/json\r\n"
HARMLESS_BYTES = 32768  # cannot decode into anything large
DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Request(msgspec.Struct, gc=False):
    candidates: Candidates
    options: Any = None  # what the format's reply depends on


def decoder(fields: list[tuple[str, Any]]) -> Decode:
    """For an object with these optional keys and no others."""
    optional = [(name, kind | None, None) for name, kind in fields]
    body = msgspec.defstruct("Body", optional, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(body).decode


@cache
def capped_list(limit: int) -> type:
    """Refuses a longer array at its first item too many, where msgspec's `max_length` would decode it all."""
    slots = [(f"item{place}", msgspec.Raw, None) for place in range(limit)]
    return msgspec.defstruct("Capped", slots, array_like=True, forbid_unknown_fields=True, gc=False)


def count(text: bytes | msgspec.Raw, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(memoryview(text), np.uint8) == ord(character)))


class Wire:
    """One format, for one version's fields."""

    INVALID: ClassVar[int] = 400

    def __init__(
        self, version: str, fields: tuple[str, ...], unused: frozenset[str], settings: Settings
    ) -> None:
        self.version, self.fields, self.unused, self.settings = version, fields, unused, settings
        self.limit = settings.max_instances
        self.limit_option = "--max-instances"
        self.names = unused.union(fields)
        self.Name: Any = Literal[(*fields, *unused)]  # as a key's type, it stops decoding at an unknown one

    def decode(self, body: bytes, headers: dict[bytes, bytes]) -> Request:
        raise NotImplementedError

    def write(self, request: Request, probabilities: Floats) -> Reply:
        raise NotImplementedError

    def lists(self, body: bytes) -> Iterable[msgspec.Raw]:
        """The parts of a body, still undecoded, that have one item per candidate."""
        raise NotImplementedError

    @classmethod
    def write_error(cls, error: Exception) -> tuple[int, bytes]:
        status = error.status if isinstance(error, Refusal) else cls.INVALID
        return status, orjson.dumps({"error": str(error)})

    def read(self, body: bytes, headers: dict[bytes, bytes]) -> Request:
        try:
            request = self.decode(body, headers)
        except DECODING_ERRORS as error:
            raise self.explained(error) from None
        if request.candidates.rows > self.limit:
            raise self.too_many()
        return request

    def too_many(self) -> TooLarge:
        return TooLarge(f"a request may have at most {self.limit} candidates ({self.limit_option})")

    def count_first(self, body: bytes) -> None:
        """Refuse too many candidates before they are decoded: 16 MiB of `{},` would take gigabytes."""
        objects, most_values = count(body, "{"), self.limit * (len(self.fields) + 1)
        if objects <= self.limit and (len(body) <= 2 * most_values or count(body, ",") <= most_values):
            return
        for part in self.lists(body):
            objects -= count(part, "{")
            try:
                if len(part) > 2 * self.limit:
                    msgspec.json.decode(part, type=capped_list(self.limit))
            except msgspec.ValidationError as error:
                if str(error).startswith("Expected `array` of at most length"):
                    raise self.too_many() from None
        # An envelope has a few objects for each field. Any more hide in a list whose key is repeated.
        if objects > self.limit + 4 * len(self.names) + 100:
            raise self.too_many()

    def explained(self, error: Exception) -> InputError:
        """msgspec gives an error's place only within its text."""
        if not isinstance(error, msgspec.ValidationError):
            reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            return InputError((), f"the body is not valid JSON: {reason}", "json_invalid")
        found = re.fullmatch(r"(.*?)(?: - at (`key` in )?`\$([^`]*)`)?", str(error), re.DOTALL)
        assert found
        reason, at_key, path = found.groups("")
        location = path_of(path)
        if at_key and reason.startswith("Invalid enum value "):
            return unknown_field(location, ast.literal_eval(reason.split(" ", 3)[3]), self.fields)
        if reason.startswith("Object contains unknown field `"):
            return InputError(
                (*location, reason.partition("`")[2][:-1][:LONGEST_QUOTE]), "unknown key", "extra_forbidden"
            )
        return InputError(location, reason[: 2 * LONGEST_QUOTE])


def path_of(path: str) -> Location:
    return tuple(name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d{1,9})\]", path[:200]))
