"""How far a long job has got: a bar on a terminal, and a plain line now and then elsewhere."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10
BAR = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
LINE = "{desc}: {percentage:.0f}%, {remaining} left{postfix}"
USUAL_WIDTH = 80

Item = TypeVar("Item")


def _one(_item: object) -> int:
    return 1


class Progress:
    """One job's progress, as lines in the log. A quick job writes none."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._started = time.monotonic()
        self._noted = self._started

    def reach(self, done: float, note: str = "") -> None:
        """`done` is a share of the job. It may fall, if the job turns out to be longer."""
        now = time.monotonic()
        if now - self._noted < SECONDS_BETWEEN_LINES:
            return
        from tqdm import tqdm

        self._noted = now
        elapsed = now - self._started
        log.info(tqdm.format_meter(min(done, 1), 1, elapsed, prefix=self._job, bar_format=LINE, postfix=note))

    def through(
        self, items: Iterable[Item], total: int, size: Callable[[Item], int] = _one
    ) -> Iterator[Item]:
        """Passes on `items`, whose sizes add up to `total`."""
        passed = 0
        for item in items:
            yield item
            passed += size(item)
            self.reach(passed / total)


class ProgressBar(Progress):
    """The same, drawn by a tqdm bar."""

    def __init__(self, bar: Any) -> None:
        self._bar = bar

    def reach(self, done: float, note: str = "") -> None:
        self._bar.n = min(done, 1)
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(0)  # draws at most ten times a second


@contextmanager
def progress(job: str, *, bar: bool = True) -> Iterator[Progress]:
    """Shown only where INFO is logged, as the commands do. The bar is wiped when the block ends."""
    if not (bar and log.isEnabledFor(logging.INFO) and sys.stderr.isatty()):
        yield Progress(job)
        return
    # Imported here, as they would add to the start of every scripted run.
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    # A terminal that nobody has sized says 0 by 0, where tqdm would draw nothing.
    size = os.get_terminal_size(sys.stderr.fileno())
    drawn = tqdm(
        desc=job,
        total=1,
        bar_format=BAR,
        leave=False,
        miniters=0,
        smoothing=0,
        ncols=USUAL_WIDTH,
        nrows=2,
        dynamic_ncols=size.columns > 0 and size.lines > 2,
    )
    with drawn, logging_redirect_tqdm():
        yield ProgressBar(drawn)
