"""Computes one version's rows for a catalogue, once, into a file that every worker maps.

Distinct cells are numbered through all of the c fields that the catalogue has. The file's arrays are:

    fields  [c]          which of the model's fields those are
    cells   [ads, c]     each ad's cells
    states  [cells]      whether each is known to the vocabulary, at NULL or missing

and, for Poly2 and FFM, each cell's `ids` and `weights`. For the other models:

    v       [cells, K]   each cell's embedding, with lists pooled; `padded`
    own     [ads]        each ad's linear terms, and the pairs among its own fields
    coarse  [ads, c, K]  each ad's embeddings as bytes, in multiples of `units` [c, K]

with `context_fields`, `pairs` and `field_vectors`, as `factors.split_context` takes them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from fwfm.catalogue.catalogue import Catalogue
from fwfm.catalogue.cells import AdCoverage, columns_by_field, coverage_of, encoded_parts
from fwfm.catalogue.factors import own_terms_of_ads, padded
from fwfm.catalogue.field_weights import EMBEDDINGS, LINEAR, is_factorised, read_field_weights
from fwfm.catalogue.packed_arrays import ArrayWriter
from fwfm.catalogue.shortlist import LARGEST_BYTE
from fwfm.encoding.encoded import Encoded, Floats, Ids
from fwfm.model.model import Model
from fwfm.model.pooling import pooled_by_row
from fwfm.rest import Rest, no_rest

NUMBERS_PER_STEP = 2**18  # about a millisecond's work


class Prepared(msgspec.Struct, frozen=True):
    """What a file of rows says besides its arrays."""

    coverage: AdCoverage
    bias: float = 0.0
    w_is_vector: bool = False


@dataclass(frozen=True)
class _Cells:
    """A catalogue's cells, encoded."""

    fields: Ids
    parts: list[Encoded]  # the distinct ones, in order; each part has one field
    of_ads: Ids  # [ads, c]

    def spans(self) -> Iterator[tuple[Encoded, slice]]:
        """Each part, with its cells' numbers."""
        first = 0
        for part in self.parts:
            yield part, slice(first, first + len(part))
            first += len(part)


def prepare(catalogue: Catalogue, model: Model, path: Path, rest: Rest = no_rest) -> AdCoverage:
    """Raises CatalogueError if the model cannot encode some cell. It must have no required fields."""
    with path.open("wb") as file:
        writer = ArrayWriter(file, rest)
        cells, coverage = _write_cells(writer, catalogue, model, rest)
        if is_factorised(model):
            writer.finish(_write_factors(writer, cells, model, coverage, rest))
        else:
            _write_ids(writer, cells)
            writer.finish(Prepared(coverage))
    return coverage


def _steps(rows: int, numbers_per_row: int, rest: Rest) -> Iterator[slice]:
    size = max(NUMBERS_PER_STEP // max(numbers_per_row, 1), 1)
    for first in range(0, rows, size):
        yield slice(first, first + size)
        rest()


def _write_cells(
    writer: ArrayWriter, catalogue: Catalogue, model: Model, rest: Rest
) -> tuple[_Cells, AdCoverage]:
    columns = columns_by_field(catalogue, model.manifest.fields)
    parts = []
    states = [np.empty(0, np.uint8)]
    firsts = []
    ad_states = {}
    for place, column in columns.items():
        firsts.append(sum(map(len, states)))
        column_states = []
        for encoded, part_states in encoded_parts(catalogue, column, model.vocabulary, place):
            parts.append(encoded)
            column_states.append(part_states)
            rest()
        states.append(np.concatenate(column_states))
        ad_states[model.manifest.fields[place].name] = states[-1][column.codes]
    of_ads = np.empty((len(catalogue), len(columns)), np.int32)
    for ads in _steps(len(catalogue), len(columns), rest):
        for j, column in enumerate(columns.values()):
            of_ads[ads, j] = column.codes[ads] + firsts[j]
    cells = _Cells(np.array(list(columns), np.int32), parts, of_ads)
    writer.add("fields", cells.fields)
    writer.add("cells", of_ads)
    writer.add_parts("states", states)
    return cells, coverage_of(ad_states)


def _write_ids(writer: ArrayWriter, cells: _Cells) -> None:
    writer.add_parts("ids", [np.empty(0, np.int32), *(part.ids[:, 0] for part in cells.parts)])
    weights = (
        np.ones(len(part), np.float32) if part.weights is None else part.weights[:, 0] for part in cells.parts
    )
    writer.add_parts("weights", [np.empty(0, np.float32), *weights])


def _pooled(cells: _Cells, table: Floats | None, rest: Rest) -> Floats:
    """[cells, the table's width], or [cells, 0] for an absent table."""
    out = np.empty((sum(map(len, cells.parts)), 0 if table is None else table.shape[1]), np.float32)
    if table is not None:
        for part, span in cells.spans():
            out[span] = pooled_by_row(part, table)[:, 0]
            rest()
    return out


def _write_factors(
    writer: ArrayWriter, cells: _Cells, model: Model, coverage: AdCoverage, rest: Rest
) -> Prepared:
    weights = read_field_weights(model)
    dim = weights.field_vectors.shape[1]
    v = _pooled(cells, model.scorer.tables.get(EMBEDDINGS), rest)
    w = _pooled(cells, model.scorer.tables.get(LINEAR), rest)
    writer.add_parts("v", (padded(v[step]) for step in _steps(max(len(v), 1), dim, rest)))

    ads, c = cells.of_ads.shape
    own = np.empty(ads)
    pairs = padded(weights.among(cells.fields))
    field_vectors = weights.field_vectors[cells.fields]
    for step in _steps(ads, c * c * dim // 8 + c, rest):
        own_terms_of_ads(v, w, cells.of_ads[step], pairs, field_vectors, weights.w_is_vector, own[step])
    writer.add("own", own)

    others = np.setdiff1d(np.arange(len(weights.pairs), dtype=np.int32), cells.fields)
    with_ads = weights.pairs[np.ix_(cells.fields, others)]
    writer.add("context_fields", others)
    writer.add("pairs", padded(np.vstack([weights.among(others), with_ads])))
    writer.add("field_vectors", weights.field_vectors[others])

    units, rounded = _as_bytes(cells, v, rest)
    writer.add("units", units)
    writer.add_parts("coarse", (rounded.take(cells.of_ads[step], 0) for step in _steps(ads, c * dim, rest)))
    return Prepared(coverage, weights.bias, weights.w_is_vector)


def _as_bytes(cells: _Cells, v: Floats, rest: Rest) -> tuple[NDArray[np.float64], NDArray[np.int8]]:
    """The unit of each dimension of each field, and `v` in those units."""
    spans = [(np.searchsorted(cells.fields, part.fields[0]), span) for part, span in cells.spans()]
    units = np.full((len(cells.fields), v.shape[1]), np.finfo(np.float32).tiny, np.float64)
    for j, span in spans:
        units[j] = np.maximum(units[j], np.abs(v[span]).max(0) / LARGEST_BYTE)
        rest()
    rounded = np.empty(v.shape, np.int8)
    for j, span in spans:
        rounded[span] = np.rint(v[span] / units[j])
        rest()
    return units, rounded
