"""msgspec's errors as `InputError`s. It gives an error's place only within its English text.

This is the one file that reads that text. msgspec's version is bounded for it, and tests hold each form.
"""

import ast
import re
from collections.abc import Iterable

import msgspec

from fwfm.encoding import rule
from fwfm.encoding.values import FAULTS
from fwfm.encoding.vocabulary import LONGEST_QUOTE, unknown_field
from fwfm.errors import InputError, Location

DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def fault_in_body(error: Exception, fields: Iterable[str]) -> InputError:
    if not isinstance(error, msgspec.ValidationError):
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        return InputError((), f"the body is not valid JSON: {reason}", "json_invalid")
    reason, is_key, location = _taken_apart(error)
    if is_key and reason.startswith("Invalid enum value "):
        return unknown_field(location, ast.literal_eval(reason.split(" ", 3)[3]), fields)
    if reason.startswith("Object contains unknown field `"):
        key = reason.partition("`")[2].removesuffix("`")
        return InputError((*location, key[:LONGEST_QUOTE]), "unknown key", "extra_forbidden")
    return InputError(location, reason[: 2 * LONGEST_QUOTE])


def fault_in_value(error: msgspec.ValidationError, location: Location) -> InputError:
    """For a value, or a column of them, that was decoded by itself and lies at `location`."""
    reason, _, within = _taken_apart(error)
    expected = reason.partition(", got ")[0]
    if "str" in expected:
        return InputError((*location, *within), *FAULTS[rule.NOT_SCALAR])
    return InputError((*location, *within), reason)


def _taken_apart(error: msgspec.ValidationError) -> tuple[str, bool, Location]:
    """Its reason, whether it is about a key, and its place."""
    found = re.fullmatch(r"(.*?)(?: - at (`key` in )?`\$([^`]*)`)?", str(error), re.DOTALL)
    assert found
    reason, at_key, path = found.groups("")
    steps = re.findall(r"\.(\w+)|\[(\d{1,9})\]", path[:200])
    return reason, bool(at_key), tuple(name or int(index) for name, index in steps)
