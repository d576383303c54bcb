"""Long work beside a server calls `rest` between its steps, so that requests never wait long for the core."""

from collections.abc import Callable

Rest = Callable[[], None]


def no_rest() -> None:
    """For work that nothing is waiting behind."""
