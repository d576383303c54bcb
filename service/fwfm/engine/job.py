"""A scoring request, its reply, and what a protocol does between them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec
import orjson

from fwfm.bundle.manifest import Manifest
from fwfm.encoding.candidates import Candidates
from fwfm.encoding.encoded import Floats
from fwfm.engine.refusals import Headers
from fwfm.settings import Settings

Body = bytes | bytearray

JSON: Headers = ((b"content-type", b"application/json"),)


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


class Query(msgspec.Struct, gc=False):
    """A decoded message."""

    candidates: Candidates
    options: Any = None  # what the protocol's reply depends on
    explanations: Sequence[orjson.Fragment] = ()  # one for each candidate, if its codec explains


@dataclass(frozen=True)
class Served:
    """What a codec knows of the version that it reads and writes for."""

    model: str
    version: str
    manifest: Manifest
    unused: frozenset[str]  # names that are accepted and ignored
    settings: Settings


class Codec(ABC):
    """One protocol's requests and replies, for one version's fields."""

    explains: ClassVar[bool] = False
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
    def write(self, query: Query, probabilities: Floats) -> Reply: ...

    @classmethod
    @abstractmethod
    def write_error(cls, error: Exception) -> Reply: ...
