"""What a user can say about DATA, to any command that reads it. Light to import, for `--help`."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from fwfm.errors import FwfmError
from fwfm.spelling import comma_separated

BAR = "|"
SINGULAR_FLAGS = {"groups": "--group", "lists": "--list"}  # each is given once for every entry
FILES, OUTCOMES = "reading DATA", "its clicks"  # headings in a command's help


class Flag:
    """How an option is given on the command line. `settings` are those of argparse's `add_argument`."""

    def __init__(self, heading: str, *aliases: str, **settings: Any) -> None:
        self.heading = heading
        self.aliases = aliases
        self.settings = settings


def flag(option: str) -> str:
    return SINGULAR_FLAGS.get(option, "--" + option.replace("_", "-"))


def split_names(names: Any) -> Any:
    return comma_separated(names) if isinstance(names, str) else names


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
        separators |= dict.fromkeys(comma_separated(names), separator or BAR)
    return separators


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"--encoding takes a name such as cp1252 or shift_jis, not {name!r}") from None
    return name


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
Rate = Annotated[float, pydantic.Field(gt=0, le=1)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Separators = Annotated[dict[str, Annotated[str, pydantic.Field(min_length=1)]], BeforeValidator(_separators)]


class DataOptions(BaseModel):
    """How to read DATA."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    columns: Annotated[Names, Flag(FILES, metavar="A,B,C", help="the names, for text with no header")] = ()
    encoding: Annotated[
        Encoding | None,
        Flag(FILES, metavar="NAME", help="for text that is neither UTF-8 nor marked as UTF-16"),
    ] = None
    null_token: Annotated[
        str | None, Flag(FILES, metavar="TEXT", help=r"a cell that means missing, such as '\N'")
    ] = None
    lists: Annotated[
        Separators,  # by column
        Flag(FILES, action="append", metavar="NAME[=SEP]", help="a column of values joined by SEP, or by |"),
    ] = {}

    label: Annotated[
        str | None, Flag(OUTCOMES, metavar="COLUMN", help="default: the model's, or found by name or values")
    ] = None
    weight: Annotated[
        str | None, Flag(OUTCOMES, metavar="COLUMN", help="each row stands for so many impressions")
    ] = None
    impressions: Annotated[
        str | None, Flag(OUTCOMES, metavar="COLUMN", help="the label is a count of clicks among so many")
    ] = None
    sampled_at: Annotated[
        Rate, Flag(OUTCOMES, type=float, metavar="RATE", help="DATA holds only this share of its non-clicks")
    ] = 1.0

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
