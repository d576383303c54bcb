"""What a user can say about DATA, to any command that reads it."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from fwfm.errors import FwfmError

BAR = "|"
FLAGS = {"groups": "--group", "lists": "--list"}  # each is given once for every entry


def flag(option: str) -> str:
    return FLAGS.get(option, "--" + option.replace("_", "-"))


def split_names(names: Any) -> Any:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return names


def _separators(lists: Any) -> Any:
    """Takes the command line's `genres,actors` and `tags=,` as well as a dict."""
    if isinstance(lists, str):
        lists = [lists]
    if not isinstance(lists, list | tuple):
        return lists
    separators: dict[str, str] = {}
    for entry in lists:
        names, equals, separator = str(entry).partition("=")
        if equals and not separator:
            raise ValueError(f"--list takes NAME or NAME=SEPARATOR, not {entry!r}")
        separators |= dict.fromkeys(split_names(names), separator or BAR)
    return separators


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"--encoding takes a name such as cp1252 or shift_jis, not {name!r}") from None
    return name


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
Share = Annotated[float, pydantic.Field(gt=0, le=1)]
Separator = Annotated[str, pydantic.Field(min_length=1)]


class DataOptions(BaseModel):
    """How to read DATA. `fwfm.cli.data` defines the flags, and docs/files.md their meaning."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    columns: Names = ()  # for text with no header
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    null_token: str | None = None
    lists: Annotated[dict[str, Separator], BeforeValidator(_separators)] = {}  # each column's separator

    label: str | None = None
    weight: str | None = None
    impressions: str | None = None
    sampled_at: Share = 1.0

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """From a caller's keywords, where None means the default. A fault is named by its flag."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
        if fault["type"] == "value_error":
            raise FwfmError(str(fault["ctx"]["error"]))
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            raise FwfmError(f"there is no option {name!r}; there are {', '.join(cls.model_fields)}")
        raise FwfmError(f"{flag(name)} {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}")
