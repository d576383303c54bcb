"""Errors that a user can cause. Each message names the cause and, where there is one, the cure."""

Location = tuple[str | int, ...]


class FwfmError(Exception):
    """A user's mistake: shown as a message, never as a traceback."""


class BundleError(FwfmError):
    """A bundle is absent, damaged or mismatched."""


class CatalogueError(FwfmError):
    """A catalogue is absent or damaged, or holds a cell that a version cannot encode."""


class InputError(FwfmError, ValueError):
    """Candidates that cannot be scored. `location` is the path to the fault within them."""

    def __init__(self, location: Location, reason: str, kind: str = "value_error") -> None:
        super().__init__(location, reason, kind)
        self.location = location
        self.reason = reason
        self.kind = kind

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.location))}: {self.reason}" if self.location else self.reason


class BadValue(InputError):
    """One value of one field is refused. `row` is None for a value of the context."""

    def __init__(self, field: str, row: int | None, reason: str, kind: str = "value_error") -> None:
        super().__init__(("context", field) if row is None else ("instances", row, field), reason, kind)
        self.args = field, row, reason, kind  # what pickling passes back in
        self.field = field
        self.row = row
