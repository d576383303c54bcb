"""One JSON object per line on standard error. No line holds a feature's value."""

import logging
import time
from datetime import UTC, datetime

import orjson

from fwfm.errors import InputError

LINES_PER_SECOND = 100  # for each status, so that a flood of refusals stays cheap and hides no other
SHEDDING_LINES_PER_SECOND = 10  # for 503, where the time to log is taken from scoring

log = logging.getLogger("fwfm.server")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage().encode(errors="replace").decode(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return orjson.dumps(line).decode()


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    log.setLevel(logging.INFO)


class FailureLog:
    def __init__(self) -> None:
        self._allowed: dict[int, int] = {}  # lines left for each status
        self._until = 0.0

    def record(self, status: int, error: Exception, request_id: bytes | None) -> None:
        if (now := time.monotonic()) > self._until:
            self._allowed, self._until = {503: SHEDDING_LINES_PER_SECOND}, now + 1
        if not (allowed := self._allowed.get(status, LINES_PER_SECOND)):
            return
        self._allowed[status] = allowed - 1
        facts: dict[str, object] = {"status": status, "reason": str(error)}
        if isinstance(error, InputError):  # its text may quote what was sent, and so may an unknown key
            location = error.location[:-1] if error.kind == "extra_forbidden" else error.location
            facts |= {"reason": error.kind, "loc": location}
        if request_id:
            facts["request_id"] = request_id[:200].decode("latin-1")
        log.warning("request failed", extra={"facts": facts})
