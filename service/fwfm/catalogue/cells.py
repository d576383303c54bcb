"""A catalogue's distinct cells, encoded by one version's vocabulary."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fwfm.bundle.manifest import Field
from fwfm.catalogue.catalogue import Catalogue, StoredColumn, match_fields
from fwfm.encoding.candidates import Candidates
from fwfm.encoding.encoded import Encoded
from fwfm.encoding.values import are_missing
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.errors import BadValue, CatalogueError

AT_NULL, IS_MISSING, IS_KNOWN = range(3)  # the first two are the rows of a vocabulary's `counts`

States = NDArray[np.uint8]


class AdCoverage(msgspec.Struct, frozen=True):
    """For each field that a catalogue has: the share of ads outside the vocabulary, and the share missing."""

    null: dict[str, float]
    missing: dict[str, float]


def columns_by_field(catalogue: Catalogue, fields: Sequence[Field]) -> dict[int, StoredColumn]:
    """By each field's number in the model, rising."""
    names = [field.name for field in fields]
    matched = match_fields(names, list(catalogue.columns))
    return {names.index(name): catalogue.columns[column] for name, column in matched.items()}


def checked_parts(
    catalogue: Catalogue, column: StoredColumn, field: Field
) -> Iterator[tuple[list[Any], NDArray[np.bool_]]]:
    """The column's `cell_parts`, each with which are missing. Raises CatalogueError for a refused cell."""
    first = 0
    for cells in column.cell_parts():
        try:
            missing = are_missing(field, cells)
        except BadValue as error:
            holder = np.flatnonzero(column.codes == first + (error.row or 0))[:1].astype(np.int32)
            raise CatalogueError(
                f"the field {field.name!r} cannot take the catalogue's cell for the ad "
                f"{catalogue.keys_of(holder)[0]!r} ({error.reason}); correct it, and run `fwfm catalogue`"
            ) from None
        yield cells, missing
        first += len(cells)


def require_encodable(catalogue: Catalogue, fields: Sequence[Field]) -> None:
    for place, column in columns_by_field(catalogue, fields).items():
        for _ in checked_parts(catalogue, column, fields[place]):
            pass


def encoded_parts(
    catalogue: Catalogue, column: StoredColumn, vocabulary: Vocabulary, place: int
) -> Iterator[tuple[Encoded, States]]:
    """The column's distinct cells as rows of the one field number `place`, some thousands at a time."""
    field = vocabulary.fields[place]
    for cells, missing in checked_parts(catalogue, column, field):
        encoded = vocabulary.look_up(Candidates((field.name,), (cells,), len(cells), True, {}), True)
        states = np.full(len(cells), IS_KNOWN, np.uint8)
        states[vocabulary.at_null(encoded)[:, 0]] = AT_NULL
        states[missing] = IS_MISSING
        yield encoded, states


def coverage_of(ad_states: Mapping[str, States]) -> AdCoverage:
    """From the state of each ad's cell, by field."""
    null = {name: float(np.mean(states == AT_NULL)) for name, states in ad_states.items()}
    missing = {name: float(np.mean(states == IS_MISSING)) for name, states in ad_states.items()}
    return AdCoverage(null, missing)


def measure_coverage(catalogue: Catalogue, vocabulary: Vocabulary) -> AdCoverage:
    ad_states = {}
    for place, column in columns_by_field(catalogue, vocabulary.fields).items():
        parts = [states for _, states in encoded_parts(catalogue, column, vocabulary, place)]
        ad_states[vocabulary.fields[place].name] = np.concatenate(parts)[column.codes]
    return coverage_of(ad_states)
