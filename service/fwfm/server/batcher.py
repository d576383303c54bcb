"""The queue that every scoring request goes through: raw bytes → candidates → ids → scores → bytes.

Work runs on the event loop, in short slices. Requests that are waiting together share a model run;
none ever waits for company.
"""

import asyncio
from bisect import bisect_left
from collections import deque
from math import inf
from time import monotonic
from typing import Any

import msgspec

from fwfm.encoding.encoded import Encoded
from fwfm.errors import InputError
from fwfm.server.board import ROWS, SECONDS
from fwfm.server.exchange import Exchange
from fwfm.server.logs import log
from fwfm.server.metrics import PROBABILITY_BOUNDS, observe_all
from fwfm.server.refusals import Abandoned, Failed, Overloaded, Refusal, TimedOut
from fwfm.server.versions import Version, Versions
from fwfm.server.wire import Explain, Request

SLICE_SECONDS = 0.001  # then arrivals and health checks get their turn
SHEDDING_SLICE_SECONDS = 0.005  # longer runs of scoring, and of refusing, make both cheaper
STANDING_SECONDS = 0.05  # a queue that has not emptied for this long is overload, not a burst
SHEDDING_SECONDS = 0.5  # and shedding goes on for this long, though the queue may empty in between
LARGE_BYTES = 2**17  # a body that smaller requests should not wait for

OVERLOADED = "the server is overloaded; try another replica, or again shortly"
TURNED_AWAY = Overloaded(OVERLOADED)  # never raised, so one serves for all


class Batch(msgspec.Struct, gc=False):
    requests: list[tuple[Exchange, Request]] = []
    lookups: list[Encoded] = []


Batches = dict[tuple[Version, bytes], Batch]


class Batcher:
    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._longest_wait = versions.settings.max_queue_ms / 1000
        self._queue: deque[Exchange] = deque()
        self._busy_since = 0.0  # zero while nothing is queued
        self._worked_until = self._seconds_each = self._overloaded_until = 0.0
        self._queue_seconds: Any = versions.board.queue_seconds[versions.worker].data
        self._batch_rows: Any = versions.board.batch_rows[versions.worker].data
        self._loop = asyncio.get_running_loop()

    def refusal_in_advance(self, exchange: Exchange) -> Refusal | None:
        """In overload, serving all in turn would answer everybody just too late.

        So the queue is held to a third of a request's time, and the rest are refused as cheaply as can be.
        """
        if not self._busy_since:
            return None
        if exchange.arrived - self._busy_since > STANDING_SECONDS:
            self._overloaded_until = exchange.arrived + SHEDDING_SECONDS
        elif exchange.arrived > self._overloaded_until:
            return None
        wait = len(self._queue) * self._seconds_each
        if wait >= exchange.timeout:
            return TimedOut("X-Timeout-Ms would run out in the queue")
        if 3 * wait <= exchange.timeout and wait <= self._longest_wait:
            return None
        self._overloaded_until = exchange.arrived + SHEDDING_SECONDS
        return TURNED_AWAY

    def submit(self, exchange: Exchange) -> None:
        self._queue.append(exchange)
        if not self._busy_since:
            self._busy_since = self._worked_until = monotonic()
            self._loop.call_soon(self._work)

    def _work(self) -> None:
        queue, queue_seconds = self._queue, self._queue_seconds
        batches: Batches = {}
        now = monotonic()
        taken = len(queue)
        stop = now + (SHEDDING_SLICE_SECONDS if now < self._overloaded_until else SLICE_SECONDS)
        while queue and now < stop and not (batches and queue[0].size > LARGE_BYTES):
            exchange = queue.popleft()
            waited = now - exchange.queued
            queue_seconds[bisect_left(SECONDS, waited)] += 1
            queue_seconds[-1] += waited
            try:
                if waited > SLICE_SECONDS or exchange.timeout < inf:
                    self._refuse_if_late(exchange, waited, now)
                self._encode(exchange, batches)
            except Exception as error:
                self._fail(exchange, error)
            now = monotonic()
        for (version, _), batch in batches.items():
            self._run(version, batch)
        # The pace includes the loop's other work, but a stall, which will not repeat, counts for little.
        now, taken = monotonic(), taken - len(queue)
        seconds = min((now - self._worked_until) / taken, 2 * self._seconds_each + SLICE_SECONDS)
        self._seconds_each += (seconds - self._seconds_each) / 8
        self._worked_until = now
        if queue:
            self._loop.call_soon(self._work)
        else:
            self._busy_since = 0.0

    def _refuse_if_late(self, exchange: Exchange, waited: float, now: float) -> None:
        if exchange.client.transport.is_closing():
            raise Abandoned("the client has gone")
        if now - exchange.arrived >= exchange.timeout:
            raise TimedOut("X-Timeout-Ms ran out before the request was scored")
        if waited > self._longest_wait:
            raise Overloaded(OVERLOADED)

    def _encode(self, exchange: Exchange, batches: Batches) -> None:
        version = self._versions.choose(exchange.headers, exchange.version)
        wire, model = version.wires[exchange.wire], version.model
        request = wire.read(exchange.take_body(), exchange.headers)
        if isinstance(wire, Explain):
            exchange.reply(*wire.write_explanations(request, model.explanations(request.candidates)))
            return
        lookup = model.encode(request.candidates, version.field_counts)
        key = version, lookup.batch_key
        batch = batches.get(key) or batches.setdefault(key, Batch())
        batch.requests.append((exchange, request))
        batch.lookups.append(lookup)
        request.candidates.cells = ()  # freed while they are still in the cache

    def _run(self, version: Version, batch: Batch) -> None:
        try:
            probabilities = version.model.score(batch.lookups)
            if rows := len(probabilities):
                observe_all(probabilities, PROBABILITY_BOUNDS, version.probabilities)
                self._batch_rows[bisect_left(ROWS, rows)] += 1
                self._batch_rows[-1] += rows
            end = 0
            for exchange, request in batch.requests:
                start, end = end, end + request.candidates.rows
                exchange.reply(*version.wires[exchange.wire].write(request, probabilities[start:end]))
        except Exception as error:  # no input can cause this, and no request may be left waiting
            for exchange, _ in batch.requests:
                self._fail(exchange, error)

    @staticmethod
    def _fail(exchange: Exchange, error: Exception) -> None:
        if isinstance(error, InputError | Refusal):
            return exchange.fail(error)
        log.error("scoring failed", exc_info=error)
        return exchange.fail(Failed("scoring failed; the server's log says why"))
