"""Accepts connections, and passes each to the worker that has fewest.

Workers that accept from one socket leave most long-lived connections with whichever wakes first. And the
kernel's backlog is a queue that nobody sees, so connections that no worker can take yet wait here instead:
probes go ahead of them, the newest go first, and those that have waited too long are refused.
"""

import select
import socket
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from fwfm.engine.failures import FailureLog
from fwfm.engine.refusals import Overloaded
from fwfm.engine.shared import SharedServer
from fwfm.http.connections import most_connections
from fwfm.http.framing import closing_reply
from fwfm.settings import Settings

BACKLOG = 2**31 - 1  # the kernel lowers it to its own limit; Python's SOMAXCONN may be far less
ACCEPTS_PER_TURN = 1024
REFUSALS_PER_TURN = 32  # far fewer, so that a flood waits here, and not ahead of a probe in the backlog
MOST_IN_TRANSIT = 16  # to one worker; a probe waits behind no more than these
MOST_WAITING = 16_384
UNRESPONSIVE_SECONDS = 1
LINGER_SECONDS = 1  # that a refused client has to finish sending, so that it hears the refusal
BUSY_POLL_SECONDS = 0.001
PROBE, SCORING = b"GET ", b"POST"  # how their requests begin
NO_WORKER = Overloaded("no worker could take the connection in time; try another replica, or again shortly")
REFUSAL = closing_reply(NO_WORKER.status, str(NO_WORKER))


class Dealer:
    """Each of `channels` carries descriptors to one worker."""

    def __init__(
        self,
        listener: socket.socket,
        channels: Sequence[socket.socket],
        shared: SharedServer,
        settings: Settings,
    ) -> None:
        self._listener = listener
        self._channels = channels
        self._shared = shared
        self._longest_wait = settings.max_queue_ms / 1000
        self._is_plain = settings.ssl_certfile is None
        self._most_held = min(most_connections(), MOST_WAITING)
        self._failures = FailureLog()
        self._last_worker = 0
        # Each with when it came, oldest first.
        self._waiting: OrderedDict[socket.socket, float] = OrderedDict()
        self._refused: OrderedDict[socket.socket, float] = OrderedDict()
        self._watched: dict[int, socket.socket] = {}  # those that are silent so far, and the refused
        self._poller = select.epoll()
        self._discarded = bytearray(2**18)

    def wake_on(self, source: socket.socket) -> None:
        self._poller.register(source, select.EPOLLIN)

    def deal(self, timeout: float) -> None:
        """One turn. It waits for something to happen, for `timeout` at most."""
        for descriptor, _ in self._poller.poll(BUSY_POLL_SECONDS if self._waiting else timeout):
            client = self._watched.get(descriptor)
            if descriptor == self._listener.fileno():
                self._accept()
            elif client and client in self._refused:
                self._skip_input(client)
            elif client:
                self._unwatch(client)
                self._inspect(client)
        while self._waiting and self._hand_over(next(reversed(self._waiting)), MOST_IN_TRANSIT):
            pass
        self._expire()

    def start_listening(self) -> None:
        self._listener.listen(BACKLOG)
        self._poller.register(self._listener, select.EPOLLIN)

    def stop_listening(self) -> None:
        self._accept()
        self._poller.unregister(self._listener)
        self._listener.close()

    def close_in_child(self) -> None:
        self._poller.close()
        for held in (self._listener, *self._waiting, *self._refused):
            held.close()

    def _accept(self) -> None:
        for _ in range(ACCEPTS_PER_TURN):
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            self._waiting[client] = time.monotonic()
            if not self._hand_over(client, MOST_IN_TRANSIT):
                self._inspect(client)
                self._make_room()

    def _inspect(self, client: socket.socket) -> None:
        """Send a probe ahead, drop a client that has left, and watch one that is silent."""
        start = _peek(client)
        if start is None:
            self._watch(client)
        elif start == PROBE:
            self._hand_over(client, 4 * MOST_IN_TRANSIT)
        elif not start:
            self._close(client)

    def _hand_over(self, client: socket.socket, most_in_transit: int) -> bool:
        shared = self._shared
        workers = len(self._channels)
        choices = []
        for worker in range(workers):
            in_transit = int(shared.connections_dealt[worker] - shared.connections_taken[worker])
            is_responsive = not shared.loading[worker] and shared.silence(worker) < UNRESPONSIVE_SECONDS
            if is_responsive and in_transit < most_in_transit:
                load = in_transit + int(shared.connections_open[worker])
                choices.append((load, (worker - self._last_worker - 1) % workers, worker))
        if not choices:
            return False
        *_, worker = min(choices)
        try:
            socket.send_fds(self._channels[worker], [b"c"], [client.fileno()])
        except OSError:  # too many descriptors are in flight
            return False
        shared.connections_dealt[worker] += 1
        self._last_worker = worker
        self._close(client)
        return True

    def _expire(self) -> None:
        now = time.monotonic()
        while self._refused:
            client, since = next(iter(self._refused.items()))
            if now - since < LINGER_SECONDS:
                break
            self._close(client)
        for client, since in list(islice(self._waiting.items(), REFUSALS_PER_TURN)):
            if now - since <= self._longest_wait:
                break
            if _peek(client) is None:  # no request of its is waiting
                self._waiting[client] = now
                self._waiting.move_to_end(client)
            else:
                self._refuse(client)

    def _make_room(self) -> None:
        """When it can hold no more, the oldest that was refused goes, or else the oldest that waits."""
        if len(self._waiting) + len(self._refused) < self._most_held:
            return
        if not self._refused:
            self._refuse(next(iter(self._waiting)))
        if self._refused:  # unless that one had left already
            self._close(next(iter(self._refused)))

    def _refuse(self, client: socket.socket) -> None:
        shared = self._shared
        shared.connections_refused[shared.supervisor] += 1
        if _peek(client) == SCORING:
            shared.requests[shared.supervisor, NO_WORKER.status] += 1
        self._failures.record(NO_WORKER.status, NO_WORKER)
        with suppress(OSError):
            if self._is_plain:
                client.send(REFUSAL, socket.MSG_DONTWAIT)
            client.shutdown(socket.SHUT_WR)
        del self._waiting[client]
        self._refused[client] = time.monotonic()
        self._watch(client)
        self._skip_input(client)

    def _skip_input(self, client: socket.socket) -> None:
        try:
            has_left = not client.recv_into(self._discarded, 0, socket.MSG_DONTWAIT | socket.MSG_TRUNC)
        except BlockingIOError:
            has_left = False
        except OSError:
            has_left = True
        if has_left:
            self._close(client)

    def _watch(self, client: socket.socket) -> None:
        if client.fileno() not in self._watched:
            self._watched[client.fileno()] = client
            self._poller.register(client, select.EPOLLIN)

    def _unwatch(self, client: socket.socket) -> None:
        if self._watched.pop(client.fileno(), None):
            self._poller.unregister(client)

    def _close(self, client: socket.socket) -> None:
        self._unwatch(client)
        self._waiting.pop(client, None)
        self._refused.pop(client, None)
        client.close()


def _peek(client: socket.socket) -> bytes | None:
    """The first bytes that it has sent: None if it is silent, and empty if it has left."""
    try:
        return client.recv(len(PROBE), socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return None
    except OSError:
        return b""
