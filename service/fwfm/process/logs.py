"""One JSON object per line on standard error, from processes that must never wait for it."""

import logging
import os
import queue
import threading
from collections.abc import Callable
from datetime import UTC, datetime

import orjson

STANDARD_ERROR = 2
MOST_WAITING_LINES = 32
WRITE_SECONDS = 0.005  # how long a line is waited for, so that it is usually out before what it tells of


class JsonFormatter(logging.Formatter):
    """A record's `facts` become keys of its line."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage().encode(errors="replace").decode(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return orjson.dumps(line).decode()


class DroppingHandler(logging.Handler):
    """Writes from a thread. If nobody reads standard error, that thread waits and further lines are dropped.

    The thread takes no lock of Python's streams, so its process may fork.
    """

    def __init__(self, on_drop: Callable[[], None]) -> None:
        super().__init__()
        self._on_drop = on_drop
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._is_idle = threading.Event()
        self._is_idle.set()
        threading.Thread(target=self._write_lines, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() >= MOST_WAITING_LINES:
            self._on_drop()
            return
        try:
            line = f"{self.format(record)}\n".encode()
        except Exception:  # logging's own answer is to write to standard error
            self._on_drop()
            return
        was_idle = self._is_idle.is_set()
        self._is_idle.clear()
        self._lines.put(line)
        if was_idle:
            self._is_idle.wait(WRITE_SECONDS)

    def flush(self) -> None:
        self._is_idle.wait(0.5)

    def _write_lines(self) -> None:
        while True:
            line = self._lines.get()
            try:
                while line:
                    line = line[os.write(STANDARD_ERROR, line) :]
            except OSError:
                self._on_drop()
            if self._lines.empty():
                self._is_idle.set()


def configure(on_drop: Callable[[], None]) -> None:
    """Call it again in a forked child, which has no threads."""
    handler = DroppingHandler(on_drop)
    handler.setFormatter(JsonFormatter())
    logging.getLogger().handlers = [handler]
    logging.getLogger("fwfm").setLevel(logging.INFO)
    logging.captureWarnings(True)
