"""Which requests to take on: by how long they would wait, and by the memory that they would hold.

Nothing here reads a clock; callers say what time it is.
"""

from collections import deque

from fwfm.engine.job import Job
from fwfm.engine.refusals import Overloaded, Refusal, TimedOut

STANDING_SECONDS = 0.05  # a queue that has not emptied for this long is overload, not a burst
SHEDDING_SECONDS = 0.5  # and shedding goes on for this long, though the queue may empty in between
SHARE_OF_TIMEOUT = 1 / 3  # that a request may spend in the queue while shedding
LARGE_BYTES = 2**17  # a body that smaller requests should not wait for

# These are never raised, so one of each serves for all.
OVERLOADED = Overloaded("the server is overloaded; try another replica, or again shortly")
QUEUE_FULL = Overloaded("the server's queue is full; try another replica, or again shortly")
WOULD_TIME_OUT = TimedOut("X-Timeout-Ms would run out in the queue")
TIMED_OUT = TimedOut("X-Timeout-Ms ran out before the request was scored")


class Queue:
    """Jobs that wait their turn, and an estimate of how long one more would.

    In overload, serving all in turn would answer everybody just too late. So the queue is kept short, and
    the rest are refused before their bodies are read.
    """

    def __init__(self, longest_wait: float) -> None:
        self.jobs: deque[Job] = deque()
        self.shedding_until = 0.0
        self._longest_wait = longest_wait
        self._busy_since: float | None = None
        self._worked_until = 0.0
        self._seconds_each = 0.0

    def refusal_in_advance(self, timeout: float, now: float) -> Refusal | None:
        if self._busy_since is None:
            return None
        if now - self._busy_since > STANDING_SECONDS:
            self.shedding_until = now + SHEDDING_SECONDS
        elif now > self.shedding_until:
            return None
        wait = len(self.jobs) * self._seconds_each
        if wait >= timeout:
            return WOULD_TIME_OUT
        if wait <= SHARE_OF_TIMEOUT * timeout and wait <= self._longest_wait:
            return None
        self.shedding_until = now + SHEDDING_SECONDS
        return OVERLOADED

    def refusal_at_its_turn(self, job: Job, now: float) -> Refusal | None:
        if now - job.arrived >= job.timeout:
            return TIMED_OUT
        if now - job.waiting_since > self._longest_wait:
            return OVERLOADED
        return None

    def add(self, job: Job, now: float) -> None:
        self.jobs.append(job)
        if self._busy_since is None:
            self._busy_since = self._worked_until = now

    def record_work(self, jobs_done: int, now: float) -> None:
        """The pace includes the process's other work. A stall, which will not repeat, counts for little."""
        seconds = min((now - self._worked_until) / jobs_done, 2 * self._seconds_each + 0.001)
        self._seconds_each += (seconds - self._seconds_each) / 8
        self._worked_until = now
        if not self.jobs:
            self._busy_since = None


class MemoryBudget:
    """Bytes held for clients: bodies, requests sent ahead of their turn, and replies that lie unread."""

    def __init__(self, most_bytes: int) -> None:
        self._most = most_bytes
        self.held = 0

    def is_exceeded_by(self, own_bytes: int) -> bool:
        """Whether a holder of so many must let go. Large ones leave half for the small; a lone one fits."""
        most = self._most // 2 if own_bytes > LARGE_BYTES else self._most
        return self.held > most and self.held > own_bytes
