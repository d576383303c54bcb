"""The queue that every scoring request goes through: raw bytes → candidates → ids → scores → bytes.

Work runs on the event loop, in short slices. Small requests that are waiting together share a model run;
none ever waits for company.
"""

import asyncio
from bisect import bisect_left
from collections import deque
from time import monotonic
from typing import Any

import msgspec
import numpy as np

from fwfm.errors import InputError
from fwfm.model.kernels import Floats, Ids
from fwfm.server.board import ROWS, SECONDS
from fwfm.server.logs import log
from fwfm.server.metrics import PROBABILITY_BOUNDS, observe_all
from fwfm.server.refusals import Abandoned, Failed, Overloaded, Refusal, TimedOut
from fwfm.server.versions import Version, Versions
from fwfm.server.wire import Explain, Reply, Request, Wire

SLICE_SECONDS = 0.001  # then replies go out, and arrivals and health checks come in
STANDING_SECONDS = 0.1  # a queue that has not emptied for this long is overload, not a burst
SHARED_RUN_ROWS = 32  # a larger request gains nothing from company


class Job(msgspec.Struct, gc=False):
    wire: type[Wire]
    body: bytes
    json_length: bytes | None  # of a body that goes on with binary tensors
    arrived: float
    timeout: float
    routing_key: bytes | None
    version: str | None
    transport: asyncio.BaseTransport
    # A refusal is a result here: raising it through the future would leave a cycle for the collector.
    outcome: asyncio.Future[Reply | Exception]


Ready = tuple[Job, Request, Ids, Floats]


class Batcher:
    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._longest_wait = versions.settings.max_queue_ms / 1000
        self._queue: deque[Job] = deque()
        self._busy_since = 0.0  # zero while nothing is queued
        self._queue_seconds: Any = versions.board.queue_seconds[versions.worker].data
        self._batch_rows: Any = versions.board.batch_rows[versions.worker].data
        self.loop = asyncio.get_running_loop()

    def submit(self, job: Job) -> None:
        self._queue.append(job)
        if not self._busy_since:
            self._busy_since = monotonic()
            self.loop.call_soon(self._work)

    def _work(self) -> None:
        queue, queue_seconds = self._queue, self._queue_seconds
        batches: dict[Version, list[Ready]] = {}
        now = monotonic()
        stop = now + SLICE_SECONDS
        while queue and now < stop:
            job = queue.popleft()
            waited = now - job.arrived
            queue_seconds[bisect_left(SECONDS, waited)] += 1
            queue_seconds[-1] += waited
            try:
                if waited > SLICE_SECONDS or waited >= job.timeout:
                    self._refuse_if_late(job, waited, now)
                self._start(job, batches)
            except Exception as error:
                self._fail(job, error)
            now = monotonic()
        for version, batch in batches.items():
            self._run(version, batch)
        if queue:
            # Two turns of the loop: one for the replies to leave, one for the arrivals to join the queue.
            self.loop.call_soon(self.loop.call_soon, self._work)
        else:
            self._busy_since = 0.0

    def _refuse_if_late(self, job: Job, waited: float, now: float) -> None:
        if job.transport.is_closing():
            raise Abandoned("the client has gone")
        if waited >= job.timeout:
            raise TimedOut("X-Timeout-Ms ran out before the request was scored")
        # In overload, first come first served would answer everybody just too late.
        standing = self._queue and now - self._busy_since > STANDING_SECONDS
        if waited > min(job.timeout, self._longest_wait) / (2 if standing else 1):
            raise Overloaded("the server is overloaded; try another replica, or again shortly")

    def _start(self, job: Job, batches: dict[Version, list[Ready]]) -> None:
        version = self._versions.choose(job.routing_key, job.version)
        wire, model = version.wires[job.wire], version.model
        request = wire.read(job.body, job.json_length)
        if isinstance(wire, Explain):
            ids, scales, _ = model.encode(request.candidates, factor=False)
            self._settle(job, wire.write_explanations(request, model.explanations(ids, scales)))
            return
        ids, scales, shared = model.encode(request.candidates, version.field_counts)
        if shared.size or len(ids) > SHARED_RUN_ROWS:
            self._run(version, [(job, request, ids, scales)], shared)
        else:
            batches.setdefault(version, []).append((job, request, ids, scales))

    def _run(self, version: Version, batch: list[Ready], shared: Ids | None = None) -> None:
        try:
            _, _, ids, scales = batch[0]
            if len(batch) > 1:
                ids = np.concatenate([ready[2] for ready in batch])
                scales = (
                    np.concatenate([ready[3] for ready in batch])
                    if version.model.vocabulary.scaled
                    else scales
                )
            probabilities = version.model.scorer.probabilities(ids, scales, shared)
            if rows := len(ids):
                observe_all(probabilities, PROBABILITY_BOUNDS, version.probabilities)
                self._batch_rows[bisect_left(ROWS, rows)] += 1
                self._batch_rows[-1] += rows
            end = 0
            for job, request, _, _ in batch:
                start, end = end, end + request.candidates.rows
                self._settle(job, version.wires[job.wire].write(request, probabilities[start:end]))
        except Exception as error:  # no input can cause this, and no job may be left waiting
            for ready in batch:
                self._fail(ready[0], error)

    def _fail(self, job: Job, error: Exception) -> None:
        if not isinstance(error, InputError | Refusal):
            log.error("scoring failed", exc_info=error)
            error = Failed("scoring failed; the server's log says why")
        error.__traceback__ = error.__context__ = error.__cause__ = None  # they would keep the body alive
        self._settle(job, error)

    @staticmethod
    def _settle(job: Job, outcome: Reply | Exception) -> None:
        if not job.outcome.done():
            job.outcome.set_result(outcome)
