"""From a request's path and headers to an admitted job, for both ways in."""

import hmac
import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from starlette.routing import compile_path

from fwfm.engine.engine import Engine
from fwfm.engine.job import Codec, Job, Message, Reply
from fwfm.engine.refusals import Unauthorized
from fwfm.errors import InputError
from fwfm.protocols import CODECS
from fwfm.protocols.open_inference import JSON_SIZE_HEADER

HeaderValues = dict[bytes, bytes]  # by lower-case name

REQUEST_ID = b"x-request-id"
PATTERNS = [(compile_path(path)[0], codec) for codec in CODECS for path in codec.PATHS]


class Target(NamedTuple):
    """What a scoring request's path asks for. None stands for the server's own choice."""

    codec: type[Codec]
    model: str | None
    version: str | None


def find_target(path: str) -> Target | None:
    """None unless a POST to this path is a scoring request."""
    for pattern, codec in PATTERNS:
        found = pattern.fullmatch(path)
        if found:
            return Target(codec, found.groupdict().get("name"), found.groupdict().get("version"))
    return None


def check_key(key: str, headers: HeaderValues) -> None:
    scheme, _, sent = headers.get(b"authorization", b"").partition(b" ")
    is_right = hmac.compare_digest(sent.strip(), key.encode(errors="surrogateescape"))
    if not is_right or scheme.lower() != b"bearer":
        raise Unauthorized("send the API key as `Authorization: Bearer KEY`")


def open_job(
    engine: Engine, target: Target, headers: HeaderValues, deliver: Callable[[Reply], None], now: float
) -> Job:
    """The job may be answered already, if its headers condemn it."""
    settings = engine.settings
    codec, model, version = target
    job = Job(codec, model or settings.name, version, deliver, now, Message())
    job.announced_bytes = int(headers.get(b"content-length", 0))
    job.request_id = headers.get(REQUEST_ID)
    job.routing_key = headers.get(b"x-routing-key")
    try:
        if settings.api_key:
            check_key(settings.api_key, headers)
        if b"x-timeout-ms" in headers:
            job.timeout = _seconds_left(headers[b"x-timeout-ms"])
        if b"content-encoding" in headers and headers[b"content-encoding"].lower() not in (b"identity", b""):
            raise InputError(("content-encoding",), "send the body uncompressed", "header")
        if JSON_SIZE_HEADER in headers:
            job.message.json_size = _json_size(headers[JSON_SIZE_HEADER])
    except (Unauthorized, InputError) as error:
        engine.refuse(job, error)
    else:
        engine.admit(job, now)
    return job


@lru_cache(256)
def _seconds_left(header: bytes) -> float:
    try:
        milliseconds = float(header)
    except ValueError:
        milliseconds = math.nan
    if math.isnan(milliseconds):
        raise InputError(("x-timeout-ms",), "expected a number of milliseconds", "header")
    return milliseconds / 1000


def _json_size(header: bytes) -> int:
    if not header.isdigit() or len(header) > 18:
        raise InputError(
            (JSON_SIZE_HEADER.decode(),), "expected the length of the body's JSON part", "header"
        )
    return int(header)
