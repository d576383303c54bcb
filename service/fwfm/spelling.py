"""How people write numbers, lists and the names of columns."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"  # a plain one, as the value rule reads it


def comma_separated(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


@lru_cache(maxsize=1 << 14)
def fold(name: str) -> str:
    """What is left of a column's name without letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def matching(name: str, columns: Sequence[str]) -> list[str]:
    if name in columns:
        return [name] * columns.count(name)
    return [column for column in columns if fold(column) == fold(name)]
