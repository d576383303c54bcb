"""What the user, the file format or an earlier model has already settled about each column."""

from dataclasses import dataclass
from typing import Literal

from fwfm.bundle.manifest import MAX_FIELDS, Field, Manifest
from fwfm.errors import FwfmError
from fwfm_export.data import Table
from fwfm_export.data.labels import find_label
from fwfm_export.training.options import COLUMN_CHOICES, Options, flag


@dataclass(frozen=True)
class Plan:
    label: str
    time_column: str | None
    columns: dict[str, Field | Literal["numeric", "guess"]]
    left_out: dict[str, str]  # with the reason
    numeric: list[str]  # what the reader must read as numbers


def make_plan(table: Table, options: Options, like: Manifest | None) -> Plan:
    earlier = {field.name: field for field in like.fields} if like else {}
    # Requests must keep working, so an earlier model's spelling of a name wins over today's file's.
    spelling = {table.resolve(name): name for name in earlier if name in table}

    def resolve(name: str) -> str:
        return name if name in earlier else spelling.get(column := table.resolve(name), column)

    choices: dict[str, str] = {}
    for choice in COLUMN_CHOICES:
        for name in map(resolve, getattr(options, choice)):
            if choices.setdefault(name, choice) != choice:
                raise FwfmError(f"{name!r} is in both {flag(choices[name])} and {flag(choice)}; keep one")
    time_column = options.time_column and resolve(options.time_column)
    label = find_label(
        table, options.label, skip=[*choices, *earlier, *([time_column] if time_column else [])]
    )
    if label in choices or label == time_column or label in spelling:
        raise FwfmError(f"{label!r} is the label, so it can be nothing else; check --label")

    plan = Plan(label, time_column or None, {}, {}, [])
    for name in dict.fromkeys([*earlier, *(spelling.get(column, column) for column in table.columns)]):
        if name == label:
            continue
        if choices.get(name) == "ignore":
            plan.left_out[name] = "it is named in --ignore"
        elif name in choices:
            plan.columns[name] = "numeric" if choices[name] == "numeric" else Field(name=name)
        elif name in earlier:
            plan.columns[name] = _trainable(earlier[name])
        elif name == time_column:
            plan.left_out[name] = "it is the time column"
        elif like:
            plan.left_out[name] = "the model given by --like has no such field"
        else:
            plan.columns[name] = "numeric" if name in table.numeric else "guess"
    if len(plan.columns) > MAX_FIELDS:
        raise FwfmError(f"{table.name} has over {MAX_FIELDS} columns; leave some out with --ignore")
    guessed = [name for name, kind in plan.columns.items() if kind == "guess"]
    plan.columns.update(dict.fromkeys(table.with_decimal_commas(guessed) if guessed else (), "numeric"))
    for name, kind in plan.columns.items():
        if kind == "numeric" or (isinstance(kind, Field) and kind.kind == "numeric"):
            plan.numeric.append(name)
    return plan


def _trainable(field: Field) -> Field:
    if field.transform == "scale":
        raise FwfmError(
            f"in the model given by --like, {field.name!r} scales an embedding, which training does not do; "
            "name it in --numeric to bucket it"
        )
    return field
