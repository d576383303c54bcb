"""One JSON object per line on standard error. No line holds a feature's value."""

import logging
import time
from collections import Counter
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
        self._second = 0
        self._lines: Counter[int] = Counter()

    def record(self, status: int, error: Exception, request_id: bytes | None) -> None:
        if self._second != (now := int(time.monotonic())):
            self._second = now
            self._lines.clear()
        self._lines[status] += 1
        if self._lines[status] > (SHEDDING_LINES_PER_SECOND if status == 503 else LINES_PER_SECOND):
            return
        facts: dict[str, object] = {"status": status, "reason": str(error)}
        if isinstance(error, InputError):  # its text may quote what was sent, and so may an unknown key
            location = error.location[:-1] if error.kind == "extra_forbidden" else error.location
            facts |= {"reason": error.kind, "loc": location}
        if request_id:
            facts["request_id"] = request_id[:200].decode("latin-1")
        log.warning("request failed", extra={"facts": facts})
