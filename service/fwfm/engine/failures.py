"""A log line for each failed request, within a budget. No line holds a feature's value."""

import logging
import time

from fwfm.errors import InputError

log = logging.getLogger(__name__)

LINES_PER_SECOND = 100  # for each status, so that a flood of refusals stays cheap and hides no other
SHEDDING_LINES_PER_SECOND = 10  # for 503 and 504, where the time to log is taken from scoring


class FailureLog:
    """Each status has a budget of its own, renewed every second."""

    def __init__(self) -> None:
        self._lines_left: dict[int, int] = {}
        self._renewal = 0.0

    def record(self, status: int, error: Exception, request_id: bytes | None = None) -> None:
        now = time.monotonic()
        if now > self._renewal:
            self._lines_left = dict.fromkeys((503, 504), SHEDDING_LINES_PER_SECOND)
            self._renewal = now + 1
        left = self._lines_left.get(status, LINES_PER_SECOND)
        if not left:
            return
        self._lines_left[status] = left - 1
        facts: dict[str, object] = {"status": status, "reason": str(error)}
        if isinstance(error, InputError):  # its text may quote what was sent, and so may an unknown key
            location = error.location[:-1] if error.kind == "extra_forbidden" else error.location
            facts |= {"reason": error.kind, "loc": location}
        if request_id:
            facts["request_id"] = request_id[:200].decode("latin-1")
        log.warning("request failed", extra={"facts": facts})
