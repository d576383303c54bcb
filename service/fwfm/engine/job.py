"""A scoring request, its reply, and what a protocol does between them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, ClassVar

import msgspec
import orjson

from fwfm.bundle.manifest import Field
from fwfm.catalogue.decision import Decision
from fwfm.encoding.candidates import Candidates
from fwfm.engine.refusals import Headers
from fwfm.settings import Settings

Body = bytes | bytearray

JSON: Headers = ((b"content-type", b"application/json"),)
NO_VERSIONS: Mapping[str, str] = MappingProxyType({})


class Reply(msgspec.Struct, gc=False):
    """What goes back to the caller."""

    content: bytes
    status: int = 200
    headers: Headers = JSON


class Message(msgspec.Struct, gc=False):
    """A body to decode."""

    body: Body = b""
    json_size: int | None = None  # where binary tensors follow the JSON


class Job(msgspec.Struct, gc=False, eq=False):
    """One scoring request, from its arrival to its reply. Times are on the engine's clock, in seconds."""

    codec: type["Codec"]
    model: str
    version: str | None  # if the caller pins one
    deliver: Callable[[Reply], None]  # called once
    arrived: float
    message: Message
    announced_bytes: int = 0  # of the body, where that is known before it comes
    timeout: float = math.inf
    request_id: bytes | None = None
    routing_key: bytes | None = None
    waiting_since: float = 0.0  # its last byte's arrival
    is_long: bool = False  # so that it must give way to others
    held_bytes: int = 0  # of the memory budget
    answered: bool = False


class AuctionTerms(msgspec.Struct, gc=False):
    """What a caller may ask beyond one model's probabilities for the candidates that it sends."""

    models: list[str] | None = None
    top_k: int | None = None
    bids: list[float] | None = None
    ids: list[Any] | None = None  # in the catalogue, in place of candidates
    ranks_catalogue: bool = False
    where: dict[str, Any] | None = None
    exclude: list[Any] | None = None


class Query(msgspec.Struct, gc=False):
    """A decoded message. The engine fills in the last two."""

    candidates: Candidates
    options: Any = None  # what the protocol's reply depends on
    terms: AuctionTerms | None = None
    explanations: Sequence[orjson.Fragment] = ()  # one for each candidate, if its codec explains
    versions: Mapping[str, str] = NO_VERSIONS  # that scored it, if it names its models


@dataclass(frozen=True)
class Served:
    """What a codec knows of the version that it reads and writes for."""

    model: str
    version: str
    fields: tuple[Field, ...]
    unused: frozenset[str]  # names that are accepted and ignored
    settings: Settings
    other_models_fields: tuple[Field, ...] = ()

    def for_all_models(self) -> "Served":
        """For a codec that keeps the other models' fields too, since a request may ask those to score."""
        fields = (*self.fields, *self.other_models_fields)
        return replace(self, fields=fields, unused=self.unused.difference(field.name for field in fields))


class Codec(ABC):
    """One protocol's requests and replies, for one version's fields."""

    explains: ClassVar[bool] = False
    ranks_catalogue: ClassVar[bool] = False
    rows_at_once: int  # more candidates than this would hold up other requests

    @abstractmethod
    def __init__(self, served: Served) -> None: ...

    @abstractmethod
    def read(self, message: Message) -> Query:
        """Raises InputError or OverLimit."""

    @abstractmethod
    def read_in_parts(self, message: Message, scale: int) -> Iterator[Query | None]:
        """The same, some candidates at a time: `scale` times the usual part. None is a moment to pause."""

    @abstractmethod
    def write(self, query: Query, decision: Decision) -> Reply: ...

    @classmethod
    @abstractmethod
    def write_error(cls, error: Exception) -> Reply: ...
