"""Computes one version's rows for a catalogue, once, into a file that every worker maps.

Distinct cells are numbered through all of the c fields that the catalogue has. The file's arrays are:

    fields  [c]          which of the model's fields those are
    cells   [ads, c]     each ad's cells
    states  [cells]      whether each is known to the vocabulary, at NULL or missing

and, for Poly2 and FFM, each cell's `ids` and `weights`. For the other models:

    v       [cells, K]   each cell's embedding, with lists pooled
    own     [ads]        each ad's linear terms, and the pairs among its own fields
    coarse  [ads, c × K] each ad's embeddings as bytes, in multiples of `units` [c, K], and padded
    pairs, field_vectors the model's `DenseWeights`
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fwfm.catalogue.catalogue import Catalogue
from fwfm.catalogue.cells import Coverage, columns_by_field, coverage_of, encoded_parts
from fwfm.catalogue.dense_weights import EMBEDDINGS, LINEAR, is_factorised, read_dense_weights
from fwfm.catalogue.factors import own_terms_of_ads
from fwfm.catalogue.packed_arrays import ArrayWriter
from fwfm.catalogue.shortlist import LARGEST_BYTE
from fwfm.compiled.intrinsics import LANES
from fwfm.encoding.encoded import Encoded, Floats, Ids
from fwfm.model.model import Model
from fwfm.model.pooling import pooled_by_row
from fwfm.rest import Rest, no_rest

NUMBERS_PER_STEP = 2**18  # about a millisecond's work


class Prepared(msgspec.Struct, frozen=True):
    """What a file of rows says besides its arrays."""

    coverage: Coverage
    bias: float = 0.0
    w_is_vector: bool = False


@dataclass(frozen=True)
class _Cells:
    """A catalogue's cells, encoded."""

    fields: Ids
    parts: list[Encoded]  # the distinct ones, in order; each part has one field
    of_ads: Ids  # [ads, c]


def prepare(catalogue: Catalogue, model: Model, path: Path, rest: Rest = no_rest) -> Coverage:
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
) -> tuple[_Cells, Coverage]:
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
    """[cells, width], where an absent table has width 0."""
    out = np.empty((sum(map(len, cells.parts)), 0 if table is None else table.shape[1]), np.float32)
    if table is not None:
        first = 0
        for part in cells.parts:
            out[first : first + len(part)] = pooled_by_row(part, table)[:, 0]
            first += len(part)
            rest()
    return out


def _write_factors(
    writer: ArrayWriter, cells: _Cells, model: Model, coverage: Coverage, rest: Rest
) -> Prepared:
    weights = read_dense_weights(model)
    v = _pooled(cells, model.scorer.tables.get(EMBEDDINGS), rest)
    w = _pooled(cells, model.scorer.tables.get(LINEAR), rest)
    ads, c = cells.of_ads.shape
    own = np.empty(ads)
    for step in _steps(ads, c * c * v.shape[1] // 8 + c, rest):
        own_terms_of_ads(v, w, cells.of_ads[step], cells.fields, *weights[1:], own[step])
    writer.add("v", v)
    writer.add("own", own)
    writer.add("pairs", weights.pairs)
    writer.add("field_vectors", weights.field_vectors)
    units, rounded = _as_bytes(cells, v, rest)
    writer.add("units", units)
    writer.add_parts(
        "coarse", (_padded(rounded.take(cells.of_ads[step], 0)) for step in _steps(ads, units.size, rest))
    )
    return Prepared(coverage, weights.bias, weights.w_is_vector)


def _as_bytes(cells: _Cells, v: Floats, rest: Rest) -> tuple[NDArray[np.float64], NDArray[np.int8]]:
    """The unit of each dimension of each field, and `v` in those units."""
    spans = []
    first = 0
    for part in cells.parts:
        spans.append((int(np.searchsorted(cells.fields, part.fields[0])), slice(first, first + len(part))))
        first += len(part)
    units = np.full((len(cells.fields), v.shape[1]), np.finfo(np.float32).tiny, np.float64)
    for j, span in spans:
        units[j] = np.maximum(units[j], np.abs(v[span]).max(0) / LARGEST_BYTE)
        rest()
    rounded = np.empty(v.shape, np.int8)
    for j, span in spans:
        rounded[span] = np.rint(v[span] / units[j])
        rest()
    return units, rounded


def _padded(rows: NDArray[Any]) -> NDArray[np.int8]:
    flat = rows.reshape(len(rows), rows[0].size)
    return np.pad(flat, ((0, 0), (0, -flat.shape[1] % LANES)))
