"""From a job's first byte to its reply. `Engine._life` tells the story; the rest is what it calls."""

import logging
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from fwfm.catalogue.decision import Decision
from fwfm.engine.admission import LARGE_BYTES, QUEUE_FULL, TIMED_OUT, MemoryBudget, Queue
from fwfm.engine.auction import run_auction
from fwfm.engine.batcher import PAUSE, Batcher, Life
from fwfm.engine.failures import FailureLog
from fwfm.engine.job import Codec, Job, Reply
from fwfm.engine.refusals import Failed, OverLimit, Refusal, TimedOut
from fwfm.engine.registry import Registry
from fwfm.engine.shared import SECONDS
from fwfm.errors import InputError

log = logging.getLogger(__name__)

JOB_BYTES = 2048  # what a waiting job holds besides its body
UNDISTURBED_SCALE = 8  # with no short jobs about, long ones take larger steps, which is quicker


class TakesLong(Exception):
    """A job that looked short is not, and starts again among the long ones."""


class Engine:
    """Answers jobs on one event loop. A way in calls `admit`, then `receive` for each chunk, then `submit`.

    Any of them may answer the job at once, after which the others do nothing.
    """

    def __init__(
        self,
        registry: Registry,
        call_soon: Callable[[Callable[[], None]], object],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.settings = registry.settings
        self.memory = MemoryBudget(self.settings.max_queue_bytes)
        self._registry = registry
        self._clock = clock
        self._batcher = Batcher(self._life, self.settings.max_queue_ms / 1000, clock, call_soon)
        self._failures = FailureLog()
        shared = registry.shared
        worker = registry.worker
        # Views of this worker's rows, which are several times quicker to add to than numpy's arrays.
        self._requests: Any = shared.requests[worker].data
        self._unknown_ids: Any = shared.unknown_ids[worker : worker + 1].data
        self._request_seconds: Any = shared.request_seconds[worker].data
        self._queue_seconds: Any = shared.queue_seconds[worker].data

    def admit(self, job: Job, now: float) -> None:
        """Refuse what is hopeless before any of its body is read."""
        if job.announced_bytes > self.settings.max_body_bytes:
            return self.refuse(job, self._too_large())
        job.is_long = job.announced_bytes > LARGE_BYTES or job.codec in self._registry.lineup.long_codecs
        queue = self._batcher.long if job.is_long else self._batcher.short
        refusal = queue.refusal_in_advance(job.timeout, now)
        if refusal:
            self.refuse(job, refusal)
        return None

    def receive(self, job: Job, chunk: bytes) -> None:
        if job.answered:
            return
        message = job.message
        if not message.body:
            message.body = chunk
        elif isinstance(message.body, bytes):
            message.body = bytearray(message.body) + chunk
        else:
            message.body += chunk
        held = len(message.body) + JOB_BYTES
        self.memory.held += held - job.held_bytes
        job.held_bytes = held
        if len(message.body) > self.settings.max_body_bytes:
            self.refuse(job, self._too_large())
        elif self.memory.is_exceeded_by(held):
            self.refuse(job, QUEUE_FULL)

    def submit(self, job: Job, unread_seconds: float = 0.0) -> None:
        """The body is whole. `unread_seconds` is how long the job waited before this process saw it."""
        if job.answered:
            return
        now = self._clock()
        job.waiting_since = now - unread_seconds
        if len(job.message.body) > LARGE_BYTES:  # it came in chunks
            job.is_long = True
        self._batcher.submit(job, now)

    def refuse(self, job: Job, error: Refusal | InputError) -> None:
        if job.answered:
            return
        if isinstance(error, Refusal):
            reply = _written_refusal(job.codec, type(error), str(error))  # type: ignore[arg-type]
        else:
            reply = job.codec.write_error(error)
        self._failures.record(reply.status, error, job.request_id)
        self._answer(job, reply)

    def _life(self, job: Job, queue: Queue) -> Life:
        """A job's turn has come: it is judged, decoded, encoded, scored along with others, and answered."""
        if job.answered:
            return  # its client left while it waited
        now = self._clock()
        waited = now - job.waiting_since
        self._queue_seconds[bisect_left(SECONDS, waited)] += 1
        self._queue_seconds[-1] += waited
        refusal = queue.refusal_at_its_turn(job, now)
        if refusal:
            self.refuse(job, refusal)
            return
        try:
            lineup = self._registry.lineup
            version = lineup.choose(job)
            codec = version.codecs[job.codec]
            if job.is_long:
                scale = 1 if self._batcher.has_short_traffic() else UNDISTURBED_SCALE
                parts = codec.read_in_parts(job.message, scale)
                query, decision = yield from run_auction(job, lineup, version, parts, self._pause)
            else:
                query = codec.read(job.message)
                if query.candidates.rows > codec.rows_at_once:
                    raise TakesLong
                if query.terms:
                    query, decision = yield from run_auction(job, lineup, version, [query], self._pause)
                else:
                    probabilities = yield version, version.encode(query.candidates)
                    decision = Decision(probabilities, ())
            if decision.unknown_ids:
                self._unknown_ids[0] += len(decision.unknown_ids)
            self._answer(job, codec.write(query, decision))
        except TakesLong:
            job.is_long = True
            self._batcher.submit(job, now)
        except (InputError, Refusal) as error:
            self.refuse(job, error)
        except Exception:
            log.exception("scoring failed")
            self.refuse(job, Failed("scoring failed; the server's log says why"))

    def _pause(self, job: Job) -> Iterator[None]:
        """Let short jobs pass, and go on only if somebody still waits for this one."""
        if not job.is_long:
            raise TakesLong
        yield PAUSE
        if job.answered or self._clock() - job.arrived >= job.timeout:
            raise TimedOut(str(TIMED_OUT))

    def _answer(self, job: Job, reply: Reply) -> None:
        if job.answered:
            return
        job.answered = True
        job.message.body = b""
        self.memory.held -= job.held_bytes
        seconds = self._clock() - job.arrived
        self._requests[reply.status] += 1
        self._request_seconds[bisect_left(SECONDS, seconds)] += 1
        self._request_seconds[-1] += seconds
        job.deliver(reply)

    def _too_large(self) -> OverLimit:
        limit = self.settings.max_body_bytes
        return OverLimit(f"a request's body may have at most {limit} bytes (--max-body-bytes)")


@lru_cache(64)
def _written_refusal(codec: type[Codec], kind: type[Refusal], reason: str) -> Reply:
    """Refusals repeat, and in overload each must cost a small part of what scoring does."""
    return codec.write_error(kind(reason))
