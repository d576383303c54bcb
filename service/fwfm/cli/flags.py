"""Flags that several commands share. Those of reading and training are made from the options themselves."""

import argparse
from collections.abc import Collection
from typing import Any

from fwfm.spelling import comma_separated
from fwfm_export.options import FILES, DataOptions, Flag, flag

DATA_HELP = "CSV, TSV, Parquet, JSON Lines or libffm files, folders, or - for standard input"
OUT_FORMATS = ".csv, .tsv, .csv.gz or .parquet"


def add_options(parser: argparse.ArgumentParser, options: type[DataOptions], names: Collection[str]) -> None:
    """A flag that is not given stays absent, so that a bundle's own choice can stand."""
    groups = {}
    for name in names:
        about = _flag_of(options, name)
        if about.heading not in groups:
            groups[about.heading] = parser.add_argument_group(about.heading)
        action = groups[about.heading].add_argument(
            flag(name), *about.aliases, dest=name, default=argparse.SUPPRESS, **about.settings
        )
        default = options.model_fields[name].default
        if isinstance(default, str | int | float):
            action.help = f"{action.help} (default: {default})"


def _flag_of(options: type[DataOptions], name: str) -> Flag:
    return next(each for each in options.model_fields[name].metadata if isinstance(each, Flag))


def add_data_options(parser: argparse.ArgumentParser, *, labelled: bool = True) -> None:
    names = list(DataOptions.model_fields)
    if not labelled:
        names = [name for name in names if _flag_of(DataOptions, name).heading == FILES]
    add_options(parser, DataOptions, names)


def data_options(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as the Python functions' keywords."""
    return {name: value for name, value in vars(args).items() if name in DataOptions.model_fields}


def add_names(parser: argparse.ArgumentParser, name: str, meaning: str) -> None:
    """A flag that takes names with commas between them, and may be repeated."""
    parser.add_argument(name, type=comma_separated, action="extend", default=[], metavar="A,B", help=meaning)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
