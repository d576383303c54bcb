"""Matches the names of columns as people retype them."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache


@lru_cache(maxsize=1 << 14)
def fold(name: str) -> str:
    """What is left of a column's name without letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def matching(name: str, columns: Sequence[str]) -> list[str]:
    if name in columns:
        return [name] * columns.count(name)
    return [column for column in columns if fold(column) == fold(name)]
