"""What the names of columns suggest, and which column a name means."""

import difflib
import re
from collections.abc import Sequence

from fwfm.errors import FwfmError
from fwfm.spelling import matching

# Both are for folded names.
LABEL_NAMES = frozenset(
    ["label", "labels", "click", "clicks", "clicked", "isclick", "isclicked", "clk", "target", "y"]
)
WEIGHT_NAME = re.compile(
    r"((row|sample|sampling|instance|example|importance)?(weight|wt|wgt)s?|w|(row)?(count|cnt)s?"
    r"|(n|num)?(impressions|imps|impr)(count)?|impression(count|cnt))"
)


def words(name: str) -> list[str]:
    """`eventTime_ms` is event, time and ms."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def resolve(name: str, columns: Sequence[str], where: str) -> str:
    matches = matching(name, columns)
    if len(matches) > 1:
        raise FwfmError(f"{where} has {len(matches)} columns named {name!r}; rename all but one")
    if not matches:
        listed = ", ".join(repr(column[:40]) for column in columns[:12]) + (", ..." if columns[12:] else "")
        near = difflib.get_close_matches(name, columns, n=1, cutoff=0.75)
        hint = f"the nearest is {near[0]!r}" if near else f"its columns are {listed}"
        raise FwfmError(f"{where} has no column {name!r}; {hint}")
    return matches[0]
