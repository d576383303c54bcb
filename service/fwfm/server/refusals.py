"""Reasons not to score a request, each with its HTTP status. Bad input is `InputError`, a 422."""


class Refusal(Exception):
    status: int
    headers: tuple[tuple[bytes, bytes], ...] = ()


class Unauthorized(Refusal):
    status = 401
    headers = ((b"www-authenticate", b"Bearer"),)


class NotFound(Refusal):
    status = 404


class TooLarge(Refusal):
    status = 413


class Abandoned(Refusal):
    status = 499  # nobody hears it; nginx's code, for the metrics


class Failed(Refusal):
    status = 500


class Overloaded(Refusal):
    status = 503
    headers = ((b"retry-after", b"1"),)


class TimedOut(Refusal):
    status = 504


STATUSES = (200, 400, 422, *(each.status for each in Refusal.__subclasses__()))
