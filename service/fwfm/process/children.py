"""Forks the workers and the loader, and replaces any that dies or is stuck."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fwfm.engine.shared import RESTART_REASONS, SharedServer

log = logging.getLogger(__name__)

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD)
RESTART_SECONDS = 1  # between starts of a child that keeps dying
STUCK_SECONDS = 5
STUCK_LOADING_SECONDS = 120  # a network volume may fetch a whole file as it is opened


@dataclass
class Child:
    """The process that has a number in shared memory, or had it last."""

    number: int
    run: Callable[[], None]
    pid: int | None = None
    started: float = float("-inf")


class Children:
    """`prepare` runs first in each child, with its number."""

    def __init__(
        self, roles: Sequence[Callable[[], None]], shared: SharedServer, prepare: Callable[[int], None]
    ) -> None:
        self._children = [Child(number, run) for number, run in enumerate(roles)]
        self._shared = shared
        self._prepare = prepare
        self._lifeline = os.pipe()  # its end tells the children that this process is gone
        self._last_check = self._awake_since = time.monotonic()

    def have_started(self) -> bool:
        """Whether each worker is serving, or has at least failed to."""
        shared = self._shared
        return all(
            shared.restarts[child.number].any() or (child.pid and not shared.loading[child.number])
            for child in self._children[: shared.workers]
        )

    def any_worker_runs(self) -> bool:
        return any(child.pid for child in self._children[: self._shared.workers])

    def keep_alive(self) -> None:
        """Call it a few times a second."""
        now = time.monotonic()
        if now - self._last_check > 2:  # the whole server was frozen, so no child's silence means anything
            self._awake_since = now
        self._last_check = now
        for child in self._children:
            if (
                child.pid
                and now - self._awake_since > STUCK_SECONDS
                and self._is_stuck(child.number, child.pid)
            ):
                os.kill(child.pid, signal.SIGKILL)  # and not waited for, as a hung disk can delay its end
                self._note_loss(child, "stuck")
            if child.pid is None and now - child.started >= RESTART_SECONDS:
                self._start(child)

    def reap(self, is_expected: bool) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)  # a container's first process inherits orphans too
            except ChildProcessError:
                return
            if not pid:
                return
            for child in self._children:
                if child.pid == pid and is_expected:
                    child.pid = None
                elif child.pid == pid:
                    self._note_loss(child, "died", exit_code=os.waitstatus_to_exitcode(status))

    def kill_all(self) -> None:
        for child in self._children:
            if child.pid:
                os.kill(child.pid, signal.SIGKILL)
                os.waitpid(child.pid, 0)

    def _is_stuck(self, number: int, pid: int) -> bool:
        silence = self._shared.silence(number)
        if silence < STUCK_SECONDS:
            return False
        if not self._shared.loading[number] or silence > STUCK_LOADING_SECONDS:
            return True
        return os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def _note_loss(self, child: Child, reason: str, **facts: int) -> None:
        role = "loader" if child.number == self._shared.loader else "worker"
        message = {
            "died": f"a {role} died and will be replaced",
            "stuck": f"a {role} is stuck and will be replaced",
        }
        log.error(message[reason], extra={"facts": {"child": child.pid, **facts}})
        self._shared.restarts[child.number, RESTART_REASONS.index(reason)] += 1
        self._shared.loading[child.number] = True  # so that it is dealt nothing meanwhile
        child.pid = None

    def _start(self, child: Child) -> None:
        child.started = time.monotonic()
        self._shared.beat(child.number, loading=True)
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until the child has its own handlers
        try:
            child.pid = os.fork()
            if child.pid == 0:
                self._become(child)
        except OSError as error:
            log.error("a process could not be started", extra={"facts": {"reason": str(error)}})
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def _become(self, child: Child) -> None:
        def exit_with_parent() -> None:
            os.read(self._lifeline[0], 1)
            os._exit(1)

        try:
            signal.set_wakeup_fd(-1)
            for number in SIGNALS:  # they are the supervisor's to act on, even if sent to the whole group
                signal.signal(number, signal.SIG_DFL if number == signal.SIGCHLD else signal.SIG_IGN)
            os.close(self._lifeline[1])
            self._prepare(child.number)
            threading.Thread(target=exit_with_parent, daemon=True).start()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            child.run()
            os._exit(0)
        except BaseException:
            log.exception("a process failed")
            logging.getLogger().handlers[0].flush()
        finally:
            os._exit(1)  # never unwind into the supervisor's clean-up
