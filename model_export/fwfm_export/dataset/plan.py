"""What the user, the file format or an earlier model has already settled about each column."""

import dataclasses
from dataclasses import dataclass
from itertools import islice

import polars as pl

from fwfm.bundle.manifest import MAX_FIELDS, Field, Manifest
from fwfm.errors import FwfmError
from fwfm.spelling import fold
from fwfm_export.data import Table
from fwfm_export.data.outcomes import OutcomeColumns, find_outcome_columns, remembered
from fwfm_export.dataset import kinds
from fwfm_export.dataset.profile import COMMONEST
from fwfm_export.options import flag
from fwfm_export.training.options import COLUMN_CHOICES, Options

MOST_OUTCOME_COLUMNS = 3


@dataclass(frozen=True)
class Plan:
    """`fields` says how each column is read at first. The sets name those whose values have a say too."""

    outcome_columns: OutcomeColumns
    time_column: str | None
    fields: dict[str, Field] = dataclasses.field(default_factory=dict)
    guessed: set[str] = dataclasses.field(default_factory=set)
    categorical: set[str] = dataclasses.field(default_factory=set)
    inherited: set[str] = dataclasses.field(default_factory=set)  # from --like, with their edges
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # with the reason


def make_plan(table: Table, options: Options, like: Manifest | None) -> Plan:
    earlier = {field.name: field for field in like.fields} if like else {}
    # Requests must keep working, so an earlier model's spelling of a name wins over today's file's.
    spelling = {table.resolve(name): name for name in earlier if name in table}
    names = list(dict.fromkeys([*earlier, *(spelling.get(column, column) for column in table.columns)]))

    def resolve(name: str) -> str:
        if name in earlier:
            return name
        column = table.resolve(name)
        return spelling.get(column, column)

    choices: dict[str, str] = {}
    for choice in COLUMN_CHOICES:
        for name in map(resolve, _with_nested(getattr(options, choice), table)):
            if choices.setdefault(name, choice) != choice:
                raise FwfmError(f"{name!r} is in both {flag(choices[name])} and {flag(choice)}; keep one")
    wanted = [name for name in names if choices.get(name) != "ignore"]
    if not like and len(wanted) > MAX_FIELDS + MOST_OUTCOME_COLUMNS:  # before any is searched for a label
        raise _too_many(table, len(wanted))

    time_column = resolve(options.time_column) if options.time_column else None
    taken = [*choices, *earlier, *([time_column] if time_column else [])]
    outcome_columns = find_outcome_columns(table, remembered(like), skip=taken)
    for role, name in outcome_columns.roles.items():
        if name in taken or name in spelling:
            raise FwfmError(f"{name!r} is the {role}, so it can be nothing else; check {flag(role)}")

    plan = Plan(outcome_columns, time_column)
    separators = {resolve(name): separator for name, separator in options.lists.items()}
    tokens = () if options.null_token is None else (options.null_token,)
    for name in names:
        named_in = choices.get(name)
        field = Field(name=name, null_tokens=tokens)
        if name in outcome_columns.names:
            continue
        if named_in == "ignore":
            plan.left_out[name] = "it is named in --ignore"
        elif named_in == "lists":
            plan.fields[name] = Field(name=name, null_tokens=tokens, is_list=True, separator=separators[name])
        elif named_in == "categorical":
            plan.fields[name] = field
            plan.categorical.add(name)
        elif named_in is None and name in earlier:
            plan.fields[name] = _trainable(earlier[name], tokens)
            plan.inherited.add(name)
        elif named_in is None and (reason := _why_no_field(name, table, time_column, like)):
            plan.left_out[name] = reason
        elif named_in == "numeric" or name in table.numeric:
            plan.fields[name] = Field(name=name, null_tokens=tokens, transform="buckets")
        else:
            plan.fields[name] = field
            plan.guessed.add(name)
    if len(plan.fields) > MAX_FIELDS:
        raise _too_many(table, len(plan.fields))
    _note_number_spellings(plan, table, [name for name, choice in choices.items() if choice == "numeric"])
    return plan


def _with_nested(names: tuple[str, ...], table: Table) -> list[str]:
    """`geo` stands for `geo.country` and all else within it."""
    found = []
    for name in names:
        nested = [column for column in table.columns if fold(column).startswith(fold(name) + ".")]
        found += nested if nested and name not in table else [name]
    return found


def _too_many(table: Table, columns: int) -> FwfmError:
    return FwfmError(
        f"{table.name} has {columns:,} columns or keys, and a model takes at most {MAX_FIELDS:,}; "
        "leave some out with --ignore, or write them as the members of a list"
    )


def _why_no_field(name: str, table: Table, time_column: str | None, like: Manifest | None) -> str | None:
    if name == time_column:
        return "it is the time column"
    if like:
        return "the model given by --like has no such field"
    if name in table.compound:
        return "it holds objects or lists within lists"
    if table.only_locates(name):
        return "it is only a folder on the way to the files"
    return None


def _trainable(field: Field, null_tokens: tuple[str, ...]) -> Field:
    if field.transform == "scale":
        raise FwfmError(
            f"in the model given by --like, {field.name!r} scales an embedding, which training does not do; "
            "name it in --numeric to bucket it"
        )
    tokens = tuple(dict.fromkeys([*field.null_tokens, *null_tokens]))
    return field.model_copy(update={"null_tokens": tokens, "spaces": "unicode"})


def _note_number_spellings(plan: Plan, table: Table, names: list[str]) -> None:
    """The first rows show the unit and the decimal mark of the columns in --numeric."""
    if not names or table.sources[0].sparse:
        return
    for batch in islice(table.batches(names), 1):
        for column in batch.frame:
            if column.dtype == pl.String:
                values = column.drop_nulls().unique(maintain_order=True).head(COMMONEST).to_list()
                plan.fields[column.name] = kinds.as_numeric(plan.fields[column.name], values)
