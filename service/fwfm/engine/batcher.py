"""Takes jobs in turn on the event loop, in short slices, and runs the model for those that wait together.

No job ever waits for company. A long one is worked on in steps, between which short ones pass it.
"""

from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

from fwfm.encoding.encoded import Encoded, Floats
from fwfm.engine.admission import Queue
from fwfm.engine.job import Job
from fwfm.engine.versions import Version

SLICE_SECONDS = 0.001  # then arrivals and health checks get their turn
SHEDDING_SLICE_SECONDS = 0.005  # longer runs of scoring, and of refusing, make both cheaper
LONG_JOB_REST_SECONDS = 0.004  # between a long job's steps, while short jobs are waiting
RECENT_SECONDS = 1.0
MOST_IN_STEP = 16  # most of their work comes after the slice, so this bounds it


class InStep:
    """Lets the slice's other jobs get as far. The same Python run in a row is a quarter quicker."""


# A job's life is a generator. It yields PAUSE or IN_STEP, or yields candidates and is sent their scores.
Step = tuple[Version, Encoded] | InStep | None
Life = Generator[Step, Any, None]
PAUSE = None
IN_STEP = InStep()


class Batcher:
    """Drives each job's `life`. `call_soon` is the event loop's."""

    def __init__(
        self,
        life: Callable[[Job, Queue], Life],
        longest_wait: float,
        clock: Callable[[], float],
        call_soon: Callable[[Callable[[], None]], object],
    ) -> None:
        self.short = Queue(longest_wait)
        self.long = Queue(longest_wait)
        self._life = life
        self._clock = clock
        self._call_soon = call_soon
        self._is_working = False
        self._paused: Life | None = None  # the long job in hand
        self._last_short_work = self._last_long_work = float("-inf")
        self._in_step: deque[Life] = deque()
        self._batches: dict[tuple[Version, bytes], tuple[list[Life], list[Encoded]]] = {}

    def submit(self, job: Job, now: float) -> None:
        (self.long if job.is_long else self.short).add(job, now)
        if not self._is_working:
            self._is_working = True
            self._call_soon(self._work)

    def has_short_traffic(self) -> bool:
        return self._clock() - self._last_short_work < RECENT_SECONDS

    def _work(self) -> None:
        if self.short.jobs:
            self._work_on_short_jobs()
        if (self._paused or self.long.jobs) and self._may_work_on_long_job():
            self._work_on_long_job()
        if self.short.jobs or self.long.jobs or self._paused:
            self._call_soon(self._work)
        else:
            self._is_working = False

    def _work_on_short_jobs(self) -> None:
        queue = self.short
        clock = self._clock
        now = clock()
        stop = now + (SHEDDING_SLICE_SECONDS if now < queue.shedding_until else SLICE_SECONDS)
        taken = 0
        while queue.jobs and now < stop and len(self._in_step) < MOST_IN_STEP:
            self._resume(self._life(queue.jobs.popleft(), queue), None)
            taken += 1
            now = clock()
        self._score_batches()
        self._last_short_work = clock()
        queue.record_work(taken, self._last_short_work)

    def _may_work_on_long_job(self) -> bool:
        return not self.short.jobs or self._clock() - self._last_long_work >= LONG_JOB_REST_SECONDS

    def _work_on_long_job(self) -> None:
        life = self._paused or self._life(self.long.jobs.popleft(), self.long)
        self._paused = None
        self._resume(life, None)
        self._score_batches()
        self._last_long_work = self._clock()
        if self._paused is None:
            self.long.record_work(1, self._last_long_work)

    def _resume(self, life: Life, probabilities: Floats | None) -> None:
        """Let a job go on until it needs scores, pauses or ends."""
        try:
            needed = life.send(probabilities)
        except StopIteration:
            return
        if needed is PAUSE:
            self._paused = life
            return
        if isinstance(needed, InStep):
            self._in_step.append(life)
            return
        version, encoded = needed
        key = version, encoded.batch_key
        if key in self._batches:
            lives, batch = self._batches[key]
            lives.append(life)
            batch.append(encoded)
        else:
            self._batches[key] = [life], [encoded]

    def _score_batches(self) -> None:
        while self._in_step:
            self._resume(self._in_step.popleft(), None)
        while self._batches:
            (version, _), (lives, batch) = self._batches.popitem()
            try:
                probabilities = version.score(batch)
            except Exception as error:  # no input can cause this, and no job may be left waiting
                for life in lives:
                    with suppress(StopIteration):
                        life.throw(error)
                continue
            end = 0
            for life, encoded in zip(lives, batch, strict=True):
                start = end
                end += len(encoded.ids)
                self._resume(life, probabilities[start:end])
