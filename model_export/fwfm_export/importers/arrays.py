"""Plain arrays: `vocabulary.json` and `weights.npz`, which any framework can write."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from fwfm.bundle.manifest import Field
from fwfm.encoding.values import features
from fwfm.errors import BadValue, FwfmError
from fwfm_export.importers.source import ImportedModel, read_json
from fwfm_export.importers.weights import Array

FILES = VOCABULARY, WEIGHTS = "vocabulary.json", "weights.npz"
USUAL_SEPARATOR = "|"


def read_arrays(folder: Path) -> ImportedModel:
    for name in FILES:
        if not (folder / name).is_file():
            raise FwfmError(f"{folder} has no {name}; plain arrays are {VOCABULARY} and {WEIGHTS} together")
    entries = read_json(folder / VOCABULARY)
    # Each list is let go once it is respelt, so that memory never holds the vocabulary twice.
    fields, listed = read_vocabulary((name, entries.pop(name)) for name in list(entries))
    return ImportedModel(fields, listed, _read_weights(folder / WEIGHTS))


def read_vocabulary(entries: Iterable[tuple[str, Any]]) -> tuple[list[Field], list[list[str]]]:
    """Each field, and its features in row order."""
    read = [_field(name, entry) for name, entry in entries]
    return [field for field, _ in read], [listed for _, listed in read]


def _field(name: str, entry: Any) -> tuple[Field, list[str]]:
    if not isinstance(entry, Mapping):
        return _categorical(name, entry)
    if list(entry) == ["edges"]:
        return _numeric(name, entry["edges"])
    if entry.keys() - {"separator"} == {"list"}:
        return _list(name, entry)
    raise _not_a_field(name)


def _list(name: str, entry: Mapping[str, Any]) -> tuple[Field, list[str]]:
    _, listed = _categorical(name, entry["list"])
    separator = entry.get("separator", USUAL_SEPARATOR)
    if separator is not None and not (isinstance(separator, str) and separator):
        raise FwfmError(f"the separator of field {name!r} must be some text, or null for none")
    holder = next((feature for feature in listed if separator and separator in feature), None)
    if holder is None:
        return Field(name=name, is_list=True, separator=separator), listed
    if "separator" in entry:
        raise FwfmError(f"{holder!r} in field {name!r} holds its separator, {separator!r}; choose another")
    return Field(name=name, is_list=True), listed


def _categorical(name: str, values: Any) -> tuple[Field, list[str]]:
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if isinstance(values, str | set | frozenset | Mapping) or not hasattr(values, "__len__"):
        raise _not_a_field(name)
    field = Field(name=name)
    try:
        return field, features(field, values if isinstance(values, list) else list(values))
    except BadValue as error:
        raise FwfmError(f"field {name!r} of the vocabulary, at index {error.row}: {error.reason}") from None


def _numeric(name: str, edges: Any) -> tuple[Field, list[str]]:
    try:
        field = Field(name=name, transform="buckets", edges=edges)
    except ValidationError:
        raise FwfmError(f"the edges of field {name!r} must be a list of finite, rising numbers") from None
    return field, [*map(str, range(len(field.edges) + 1)), ""]


def _not_a_field(name: str) -> FwfmError:
    return FwfmError(
        f"field {name!r} of the vocabulary must be a list of values in row order, "
        '{"list": [...]} or {"edges": [...]}'
    )


def _read_weights(path: Path) -> dict[str, Array]:
    if not zipfile.is_zipfile(path):
        raise FwfmError(f"{path} is cut short or not an .npz archive; write it with numpy.savez")
    weights = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in archive.files:
            try:
                weights[name] = np.asarray(archive[name])
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                raise FwfmError(f"{name} in {path} is not a whole array of numbers: {error}") from None
    return weights
