"""The first process. It forks the workers and the loader, replaces any that dies, and deals out connections.

Workers that accept from one socket leave most long-lived connections with whichever wakes first,
so this process accepts them, and passes each to the worker that has fewest. It starts no threads,
which keeps forking safe, and its children share the libraries and kernels that it has loaded.
"""

import gc
import os
import resource
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from fwfm.encoding.vocabulary import unknown_field
from fwfm.errors import FwfmError
from fwfm.model.model import compile_kernels
from fwfm.server import logs
from fwfm.server.board import Board
from fwfm.server.loader import Loader
from fwfm.server.logs import log
from fwfm.server.metrics import PROBABILITY_BOUNDS, observe_all
from fwfm.server.scratch import scratch_folder
from fwfm.server.settings import Settings, usable_cpus
from fwfm.server.versions import Versions
from fwfm.server.worker import FINISH_SECONDS, Worker, uvicorn_config

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD)
RESTART_SECONDS = 1  # between starts of a child that keeps dying
LOADER_NICENESS = 5


def serve(settings: Settings, on_ready: Callable[[str], None] | None = None) -> None:
    """Serve until SIGINT, or drain at SIGTERM or SIGHUP. `on_ready` gets the server's URL."""
    logs.configure()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until there is anything to drain
    with suppress(ValueError, OSError):  # one descriptor per connection, and the usual soft limit is 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with bind(settings) as listener, scratch_folder() as scratch:
        supervisor = Supervisor(settings, listener, scratch)
        listener.listen(socket.SOMAXCONN)
        host, port = listener.getsockname()[:2]
        url = (
            f"{'https' if settings.ssl_certfile else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        )
        log.info("listening", extra={"facts": {"url": url, "workers": supervisor.workers}})
        if on_ready:
            on_ready(url)
        supervisor.run()


def bind(settings: Settings) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setblocking(False)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        where = f"{settings.host}:{settings.port}"
        raise FwfmError(
            f"cannot listen on {where} ({error.strerror}); choose another --port or --host"
        ) from None
    return listener


def prepare_once() -> None:
    """What would otherwise be compiled or built by each worker, while a request waits."""
    observe_all(np.zeros(0, np.float32), PROBABILITY_BOUNDS, np.zeros(len(PROBABILITY_BOUNDS) + 2))
    compile_kernels()
    gc.freeze()  # so that the children's collections do not copy these pages


class Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket, scratch: Path) -> None:
        self._settings, self._listener, self._scratch = settings, listener, scratch
        self.workers = settings.workers or usable_cpus()
        self._config = uvicorn_config(settings)
        self._board = Board(self.workers)
        self._loader = Loader(settings.path.absolute(), scratch, self._board)
        plan = self._loader.start()
        for name in set(settings.require_field) - plan.known_fields - {"all"}:
            raise FwfmError(f"--require-field: {unknown_field((), name, plan.live.fields).reason}")
        prepare_once()

        # Both ends stay open here, so connections on their way to a worker that dies reach its replacement.
        self._channels = [socket.socketpair() for _ in range(self.workers)]
        self._dealt = [0] * self.workers
        self._next = 0
        self._waiting: socket.socket | None = None  # accepted while every worker's channel was full
        self._lifeline = os.pipe()  # its end tells the children that this process is gone
        self._signals = socket.socketpair()
        self._roles: list[Callable[[], None]] = [partial(self._work, each) for each in range(self.workers)]
        self._roles.append(self._watch)
        self._children: dict[int, int] = {}  # role by process id
        self._started = [float("-inf")] * len(self._roles)

    def run(self) -> None:
        for each in (*self._signals, *(ours for ours, _ in self._channels)):
            each.setblocking(False)
        signal.set_wakeup_fd(self._signals[1].fileno())
        for number in SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # respect nohup
                signal.signal(number, lambda *_: None)
        try:
            if self._serve_until(None) != signal.SIGINT:
                self._drain()
        finally:
            for pid in self._children:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

    def _drain(self) -> None:
        log.info("draining", extra={"facts": {"grace_seconds": self._settings.grace_seconds}})
        for pid in self._children:
            os.kill(pid, signal.SIGTERM)
        if self._serve_until(time.monotonic() + self._settings.grace_seconds) is None:
            self._deal()
            self._listener.close()
            self._serve_until(time.monotonic() + FINISH_SECONDS + 1)

    def _serve_until(self, deadline: float | None) -> int | None:
        """Gives the signal that ended it. With a deadline the server is draining, and replaces no child."""
        while deadline is None or (self._children and time.monotonic() < deadline):
            if deadline is None:
                self._start_missing()
            pause = 0.001 if self._waiting else 0.5 if deadline is None else 0.02
            listening = self._listener.fileno() >= 0
            sources = (
                [self._signals[0], self._listener] if listening and not self._waiting else [self._signals[0]]
            )
            if self._signals[0] in select.select(sources, [], [], pause)[0]:
                for number in self._signals[0].recv(256):
                    if number == signal.SIGINT or (number != signal.SIGCHLD and deadline is None):
                        return number
                self._reap(expected=deadline is not None)
            if listening:
                self._deal()
        return None

    def _deal(self) -> None:
        for _ in range(256):  # then signals get their turn
            try:
                client = self._waiting or self._listener.accept()[0]
            except OSError:
                return
            self._waiting = client
            loads = [
                max(dealt - taken, 0) + now
                for dealt, (taken, now) in zip(self._dealt, self._board.connections.tolist(), strict=True)
            ]
            for worker in sorted(
                range(self.workers), key=lambda each: (loads[each], (each - self._next) % self.workers)
            ):
                with suppress(OSError):
                    socket.send_fds(self._channels[worker][0], [b"c"], [client.fileno()])
                    self._dealt[worker] += 1
                    self._next, self._waiting = worker + 1, None
                    client.close()
                    break
            else:
                return

    def _reap(self, expected: bool) -> None:
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            # As a container's first process, this one also inherits orphans.
            if self._children.pop(ended[0], None) is not None and not expected:
                facts = {"child": ended[0], "exit_code": os.waitstatus_to_exitcode(ended[1])}
                log.error("a process died and will be replaced", extra={"facts": facts})

    def _start_missing(self) -> None:
        for role in set(range(len(self._roles))).difference(self._children.values()):
            if time.monotonic() - self._started[role] >= RESTART_SECONDS:
                self._started[role] = time.monotonic()
                signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until the child has its own handlers
                if not (pid := os.fork()):
                    self._become(self._roles[role])
                self._children[pid] = role
                signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def _become(self, role: Callable[[], None]) -> None:
        def exit_with_parent() -> None:
            os.read(self._lifeline[0], 1)
            os._exit(1)

        try:
            signal.set_wakeup_fd(-1)
            for number in SIGNALS:
                signal.signal(
                    number, signal.SIG_IGN if number in (signal.SIGINT, signal.SIGHUP) else signal.SIG_DFL
                )
            for inherited in filter(None, (self._listener, self._waiting)):
                inherited.close()
            os.close(self._lifeline[1])
            threading.Thread(target=exit_with_parent, daemon=True).start()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            role()
            os._exit(0)
        except BaseException:
            log.exception("a process failed")
        finally:
            os._exit(1)  # never unwind into the supervisor's clean-up

    def _work(self, worker: int) -> None:
        versions = Versions(self._settings, self._scratch, self._board, worker)
        Worker(self._config, versions, self._channels[worker][1]).work()

    def _watch(self) -> None:
        os.nice(LOADER_NICENESS)
        self._loader.watch()
