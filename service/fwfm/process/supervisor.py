"""The first process. It keeps the others alive and deals out connections.

Its children are forked, so they share the libraries and kernels that it has loaded.
"""

import gc
import logging
import os
import resource
import signal
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from fwfm.cpus import usable_cpus
from fwfm.engine.loader import POLL_SECONDS, Loader
from fwfm.engine.shared import SharedServer
from fwfm.errors import FwfmError
from fwfm.heap import trim_heap
from fwfm.http.uvicorn_bridge import tls_context
from fwfm.process import logs
from fwfm.process.children import SIGNALS, Children
from fwfm.process.dealer import Dealer
from fwfm.process.worker import FINISH_SECONDS, work
from fwfm.protocols import compile_all_kernels
from fwfm.settings import Settings

log = logging.getLogger(__name__)

EVERY_ADDRESS = "::"
CHECK_SECONDS = 0.25
LOADER_NICENESS = 5


def serve(settings: Settings, on_ready: Callable[[str], None] | None = None) -> None:
    """Serve until SIGINT, or drain at SIGTERM or SIGHUP. `on_ready` gets the server's URL."""
    shared = SharedServer(settings.workers or usable_cpus(), settings.paths)
    _configure_logs(shared, shared.supervisor)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until there is anything to drain
    with suppress(ValueError, OSError):  # one descriptor per connection, and the usual soft limit is 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with bind(settings) as listener, closing(Loader(settings, shared)) as loader:
        compile_all_kernels()
        supervisor = Supervisor(settings, shared, listener, loader)
        supervisor.run(partial(_announce, listener, settings, shared.workers, on_ready))


def bind(settings: Settings) -> socket.socket:
    host = settings.host
    if host == EVERY_ADDRESS and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    if host == EVERY_ADDRESS:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setblocking(False)
    try:
        listener.bind((host, settings.port))
    except OSError as error:
        listener.close()
        cure = "choose another --port or --host"
        raise FwfmError(f"cannot listen on {host}:{settings.port} ({error.strerror}); {cure}") from None
    return listener


def _announce(
    listener: socket.socket, settings: Settings, workers: int, on_ready: Callable[[str], None] | None
) -> None:
    host, port = listener.getsockname()[:2]
    scheme = "https" if settings.ssl_certfile else "http"
    url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
    log.info("listening", extra={"facts": {"url": url, "workers": workers}})
    if on_ready:
        on_ready(url)


def _configure_logs(shared: SharedServer, process: int) -> None:
    def count_dropped_line() -> None:
        shared.lines_dropped[process] += 1

    logs.configure(count_dropped_line)


def _follow_paths(loader: Loader) -> None:
    os.nice(LOADER_NICENESS)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # as it wakes, it preempts no worker
    while True:
        loader.poll()
        trim_heap()
        time.sleep(POLL_SECONDS)


class Supervisor:
    """Listens once the workers have started, so that the first connections spread over all of them."""

    def __init__(
        self, settings: Settings, shared: SharedServer, listener: socket.socket, loader: Loader
    ) -> None:
        self._settings = settings
        self._shared = shared
        tls = tls_context(settings)
        # Both ends stay open here, so connections on their way to a worker that dies reach its replacement.
        self._channels = [socket.socketpair() for _ in range(shared.workers)]
        self._signals = socket.socketpair()
        for end in (*self._signals, *(ours for ours, _ in self._channels)):
            end.setblocking(False)
        roles = [
            partial(work, settings, shared, worker, theirs, tls)
            for worker, (_, theirs) in enumerate(self._channels)
        ]
        self._children = Children([*roles, partial(_follow_paths, loader)], shared, self._prepare_child)
        self._dealer = Dealer(listener, [ours for ours, _ in self._channels], shared, settings)
        self._dealer.wake_on(self._signals[0])

    def run(self, on_listening: Callable[[], None]) -> None:
        gc.freeze()  # so that the children's collections do not copy these pages
        signal.set_wakeup_fd(self._signals[1].fileno())
        for number in SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # respect nohup
                signal.signal(number, lambda *_: None)
        try:
            if self._serve_until(self._children.have_started, 0.01):
                return
            self._dealer.start_listening()
            on_listening()
            if self._serve_until(lambda: False, CHECK_SECONDS) != signal.SIGINT:
                self._drain()
        finally:
            self._children.kill_all()

    def _serve_until(self, is_done: Callable[[], bool], pause: float) -> int | None:
        """Gives the signal that ended it early."""
        next_check = 0.0
        while not is_done():
            if time.monotonic() >= next_check:
                self._children.keep_alive()
                next_check = time.monotonic() + CHECK_SECONDS
            self._dealer.deal(pause)
            for number in self._received_signals():
                if number != signal.SIGCHLD:
                    return number
                self._children.reap(is_expected=False)
                next_check = 0.0
        return None

    def _drain(self) -> None:
        """The workers see the flag, serve out the grace period, finish their requests and exit."""
        self._shared.draining[0] = True
        log.info("draining", extra={"facts": {"grace_seconds": self._settings.grace_seconds}})
        if self._deal_for(self._settings.grace_seconds):
            self._dealer.stop_listening()
            self._deal_for(FINISH_SECONDS + 1)

    def _deal_for(self, seconds: float) -> bool:
        """False if Ctrl-C, or the end of the last worker, cut it short."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._dealer.deal(0.02)
            self._children.reap(is_expected=True)
            if signal.SIGINT in self._received_signals() or not self._children.any_worker_runs():
                return False
        return True

    def _received_signals(self) -> bytes:
        try:
            return self._signals[0].recv(256)
        except BlockingIOError:
            return b""

    def _prepare_child(self, number: int) -> None:
        self._dealer.close_in_child()
        for worker, (ours, theirs) in enumerate(self._channels):
            ours.close()
            if worker != number:
                theirs.close()
        _configure_logs(self._shared, number)
