"""The threads that `--workers` asks for. Only numpy, torch, Polars and `threaded_kernel`s gain from them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from fwfm.cpus import usable_cpus

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers(NamedTuple):
    """How many threads may be busy at once, and their pool. One thread needs none."""

    threads: int
    pool: ThreadPoolExecutor | None


ALONE = Workers(1, None)
# A pool's threads see the default, so work that they share out cannot wait for a free thread for ever.
_current = ContextVar("workers", default=ALONE)


def current_workers() -> Workers:
    return _current.get()


@contextmanager
def working(threads: int | None) -> Iterator[None]:
    """Gives the block so many workers, or one for each usable CPU. BLAS starts no threads of its own."""
    from threadpoolctl import threadpool_limits  # `score` starts sooner without it

    threads = threads or usable_cpus()
    pool = ThreadPoolExecutor(threads, "fwfm-worker")
    token = _current.set(Workers(threads, pool) if threads > 1 else ALONE)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        _current.reset(token)
        pool.shutdown(cancel_futures=True)


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], workers: Workers | None = None
) -> Iterator[Result]:
    """As `map`, on the workers. Results and errors come in order, and few items are drawn ahead of them."""
    threads, pool = workers or current_workers()
    if pool is None:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > threads:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
