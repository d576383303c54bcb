"""The processes that `torchrun` starts for one training run. Without it there is one, which is the first.

Every process must make the same exchanges in the same order, so any choice that leads to one is the first's.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch.distributed as distributed
from torch import Tensor

from fwfm.cpus import usable_cpus
from fwfm.errors import FwfmError

Value = TypeVar("Value")

_joined = ContextVar("joined", default=False)


def launched_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def launched_rank() -> int:
    return int(os.environ.get("RANK", 0)) if launched_count() > 1 else 0


def cpus_per_process() -> int:
    """Those on one machine divide its CPUs among them."""
    return max(usable_cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


@contextmanager
def joining() -> Iterator[None]:
    """Within the block, the functions below reach the other processes. Only the first says what it does."""
    if launched_count() == 1:
        yield
        return
    logger = logging.getLogger("fwfm_export")
    level = logger.level
    try:
        with _exchanging():
            distributed.init_process_group("gloo")
    except ValueError as error:
        raise FwfmError(f"WORLD_SIZE is set, but not by torchrun ({error}); unset it") from None
    token = _joined.set(True)
    if not is_first():
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
        _joined.reset(token)
        distributed.destroy_process_group()


def count() -> int:
    return launched_count() if _joined.get() else 1


def rank() -> int:
    return launched_rank() if _joined.get() else 0


def is_first() -> bool:
    return rank() == 0


def from_each(value: Value) -> list[Value]:
    """Every process's `value`, by rank."""
    values = [value] * count()
    if count() > 1:
        with _exchanging():
            distributed.all_gather_object(values, value)
    return values


def from_first(value: Value | None) -> Value:
    """The first process's `value`. The others' are not used."""
    values: list[Any] = [value]
    if count() > 1:
        with _exchanging():
            distributed.broadcast_object_list(values, 0)
    first: Value = values[0]
    return first


def to_first(value: Value) -> list[Value]:
    """As `from_each` for the first process. The others get nothing."""
    values = [value] * count() if is_first() else []
    if count() > 1:
        with _exchanging():
            distributed.gather_object(value, values or None, 0)
    return values


def wait_for_all() -> None:
    from_each(None)


def total(number: float) -> float:
    return float(sum(from_each(number)))


def add_up(tensor: Tensor) -> Tensor:
    """Makes it the sum of every process's, in place."""
    if count() > 1:
        with _exchanging():
            distributed.all_reduce(tensor)
    return tensor


@contextmanager
def _exchanging() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise FwfmError(
            "training stops, because another of its processes has ended or cannot be reached; "
            f"see that one's log, and start the job again ({reason})"
        ) from None
