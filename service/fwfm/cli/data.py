"""The flags of every command that reads DATA. They fill `fwfm_export.data.DataOptions`."""

import argparse
from typing import Any

DATA_HELP = "CSV, TSV, Parquet, JSON Lines or libffm files, folders, or - for standard input"

FILE_FLAGS: dict[str, dict[str, Any]] = {
    "--columns": {"metavar": "A,B,C", "help": "the columns' names, for text with no header"},
    "--encoding": {"metavar": "NAME", "help": "for text that is neither UTF-8 nor marked as UTF-16"},
    "--null-token": {"metavar": "TEXT", "help": r"a cell that means missing, such as '\N'"},
    "--list": {
        "dest": "lists",
        "action": "append",
        "metavar": "NAME[=SEP]",
        "help": "a column of several values, joined by SEP (default: |)",
    },
}
OUTCOME_FLAGS: dict[str, dict[str, Any]] = {
    "--label": {"metavar": "COLUMN", "help": "the clicks (default: the model's, or found by name or values)"},
    "--weight": {"metavar": "COLUMN", "help": "each row stands for so many impressions"},
    "--impressions": {"metavar": "COLUMN", "help": "the label is a count of clicks among so many"},
    "--sampled-at": {
        "type": float,
        "metavar": "RATE",
        "help": "DATA holds only this share of its non-clicks",
    },
}


def add_data_options(parser: argparse.ArgumentParser, *, labelled: bool = True) -> None:
    """A flag that is not given stays absent, so that a bundle's own choice can stand."""
    group = parser.add_argument_group("reading DATA")
    for flag, settings in (FILE_FLAGS | OUTCOME_FLAGS if labelled else FILE_FLAGS).items():
        group.add_argument(flag, default=argparse.SUPPRESS, **settings)


def data_options(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as the Python functions' keywords."""
    flags = FILE_FLAGS | OUTCOME_FLAGS
    names = {settings.get("dest", flag[2:].replace("-", "_")) for flag, settings in flags.items()}
    return {name: value for name, value in vars(args).items() if name in names}


def comma_separated(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
