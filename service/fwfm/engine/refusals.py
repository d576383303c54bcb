"""Reasons not to score a request, each with the status that it is answered and counted by.

Bad input is `fwfm.InputError`, whose status depends on the protocol.
"""

Headers = tuple[tuple[bytes, bytes], ...]


class Refusal(Exception):
    """A request that is not scored, though its candidates may be valid."""

    status: int
    headers: Headers = ()


class Unauthorized(Refusal):
    """The API key is absent or wrong."""

    status = 401
    headers = ((b"www-authenticate", b"Bearer"),)


class NotFound(Refusal):
    """No such model or version is being served."""

    status = 404


class OverLimit(Refusal):
    """Too many bytes or candidates."""

    status = 413


class Abandoned(Refusal):
    """The client has gone, so nobody hears this. The status is nginx's."""

    status = 499


class Failed(Refusal):
    """A fault in the server."""

    status = 500


class Overloaded(Refusal):
    """The request would wait, or has waited, too long."""

    status = 503
    headers = ((b"retry-after", b"1"),)


class TimedOut(Refusal):
    """The caller's own deadline has passed, or would."""

    status = 504


STATUSES = (200, 400, 422, *(each.status for each in Refusal.__subclasses__()))
