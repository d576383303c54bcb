"""A catalogue's ads as one version scores them."""

from pathlib import Path

import msgspec
import numpy as np

from fwfm.catalogue import factors, shortlist
from fwfm.catalogue.cells import AT_NULL, IS_KNOWN, IS_MISSING, States
from fwfm.catalogue.factors import Doubles
from fwfm.catalogue.field_weights import EMBEDDINGS, LINEAR
from fwfm.catalogue.packed_arrays import MappedArrays
from fwfm.catalogue.preparing import Prepared
from fwfm.compiled import kernel
from fwfm.compiled.intrinsics import as_index
from fwfm.encoding.candidates import Candidates, Values
from fwfm.encoding.encoded import Encoded, Floats, Ids, Integers
from fwfm.errors import InputError
from fwfm.model.model import Model, map_in
from fwfm.model.pooling import pooled_by_row
from fwfm.rest import Rest, no_rest

# Each is about a millisecond's work.
EXACT_NUMBERS_PER_STEP = 2**21
GRAPH_PAIRS_PER_STEP = 2**17

ABSENT_TABLE = np.frombuffer(b"", np.float32).reshape(0, 0)


class Ads:
    """Maps the file that `prepare` wrote for this model."""

    def __init__(self, model: Model, path: Path) -> None:
        self.model = model
        self.arrays = arrays = MappedArrays(path)
        prepared = msgspec.json.decode(arrays.about, type=Prepared)
        self.coverage = prepared.coverage
        self.fields: Ids = arrays["fields"]
        self.cells: Ids = arrays["cells"]
        self.states: States = arrays["states"]
        self.names = tuple(model.manifest.fields[field].name for field in self.fields)
        self._name_set = frozenset(self.names)
        self._blank_ad = ([None] * len(self.names),)
        self.scoring = _ByFactors(self, prepared) if "v" in arrays else _ByGraph(self)

    def warm(self, rest: Rest = no_rest) -> None:
        """Map in the pages, which the first requests would otherwise wait for."""
        map_in(self.arrays.bytes, rest)

    def in_context(self, context: Values, counts: Integers | None = None) -> "Offer":
        """`counts`, as `Model.encode` takes it, will gain one candidate for each score that is given out."""
        if not self._name_set.isdisjoint(context):
            name = next(name for name in self.names if name in context)
            raise InputError(("context", name), "this field is in the catalogue too; leave it out here")
        own_counts = np.zeros((2, len(self.model.manifest.fields)), np.int64)
        # The blank ad meets the demand for required fields that the catalogue has.
        candidates = Candidates(self.names, self._blank_ad, 1, False, context)
        try:
            encoded = self.model.vocabulary.look_up(candidates, False, own_counts)
        except InputError as error:
            if error.location[0] == "instances":  # a required field, which only the context could bring
                error.location = ("context", *error.location[2:])
            raise
        if encoded.context is not None:
            encoded = encoded.context
        offer = Offer(self, encoded, own_counts, counts)
        if isinstance(self.scoring, _ByFactors):
            self.scoring.split(offer)
        return offer


class Offer(msgspec.Struct, gc=False):
    """One request's context, ready to meet one version's ads."""

    ads: Ads
    context: Encoded  # one row of all fields, in which those of the ads mean nothing
    context_counts: Integers
    counts: Integers | None
    u: Doubles = np.empty((0, 0))  # these two are described in `factors`
    shared: float = 0.0

    def probabilities(self, rows: Ids) -> Floats:
        """NaN for a row that is UNKNOWN."""
        return self.ads.scoring.probabilities(self, rows)

    def add_estimates(self, rows: Ids, estimates: Floats) -> float:
        """As `shortlist.add_estimates`."""
        return self.ads.scoring.add_estimates(self, rows, estimates)

    def count(self, rows: Ids) -> None:
        if self.counts is not None:
            ads = self.ads
            count_candidates(rows, ads.cells, ads.states, ads.fields, self.context_counts, self.counts)


class _ByFactors:
    """Scores an ad by one dot product."""

    def __init__(self, ads: Ads, prepared: Prepared) -> None:
        arrays = ads.arrays
        n = len(ads.model.manifest.fields)
        self._cells = ads.cells
        tables = ads.model.scorer.tables
        self._tables = [tables.get(name, ABSENT_TABLE) for name in (EMBEDDINGS, LINEAR)]
        self._every_row = np.arange(n, dtype=np.int32)[None]
        self._bias = prepared.bias
        self._weights = (
            arrays["context_fields"],
            arrays["pairs"],
            arrays["field_vectors"],
            prepared.w_is_vector,
        )
        self._v = arrays["v"]
        self._own = arrays["own"]
        self._coarse = arrays["coarse"]
        self._units = arrays["units"]
        self.rows_per_step = max(EXACT_NUMBERS_PER_STEP // max(self._units.size, 64), 1)
        self.estimates_per_step = 8 * self.rows_per_step

    def split(self, offer: Offer) -> None:
        tables = self._tables
        cells = offer.context.ids
        if offer.context.weights is not None:
            tables = [_pooled_context(offer.context, table) for table in tables]
            cells = self._every_row
        offer.u = np.empty((len(self._units), self._v.shape[1]))
        v, w = tables
        offer.shared = self._bias + factors.split_context(v, w, cells, *self._weights, offer.u)

    def probabilities(self, offer: Offer, rows: Ids) -> Floats:
        out = np.empty(len(rows), np.float32)
        factors.probabilities_of_ads(rows, self._cells, self._v, self._own, offer.u, offer.shared, out)
        return out

    def add_estimates(self, offer: Offer, rows: Ids, estimates: Floats) -> float:
        return shortlist.add_estimates(
            rows, self._coarse, self._units, self._own, offer.u, offer.shared, estimates
        )


def _pooled_context(context: Encoded, table: Floats) -> Floats:
    """A row for each field. It is read-only like a mapped table, so that one compiled kernel takes both."""
    if table is ABSENT_TABLE:
        return table
    rows: Floats = pooled_by_row(context, table)[0]
    rows.flags.writeable = False
    return rows


class _ByGraph:
    """Merges each ad with the context and runs the model's graph, as Poly2 and FFM must."""

    def __init__(self, ads: Ads) -> None:
        self._scorer = ads.model.scorer
        self._fields = ads.fields
        self._cells = ads.cells
        self._ids = ads.arrays["ids"]
        self._weights = ads.arrays["weights"]
        self.rows_per_step = max(GRAPH_PAIRS_PER_STEP // max(len(ads.model.manifest.fields), 4) ** 2, 1)
        self.estimates_per_step = self.rows_per_step

    def probabilities(self, offer: Offer, rows: Ids) -> Floats:
        cells = self._cells[rows]
        merged = offer.context.take(np.zeros(len(rows), np.int32))
        merged.ids[:, self._fields] = self._ids[cells]
        if merged.weights is not None:
            merged.weights[:, self._fields] = self._weights[cells]
        probabilities = self._scorer.probabilities(merged)
        probabilities[rows < 0] = np.nan
        return probabilities

    def add_estimates(self, offer: Offer, rows: Ids, estimates: Floats) -> float:
        with np.errstate(divide="ignore"):
            estimates += np.log(self.probabilities(offer, rows))
        return shortlist.LOG_SIGMOID_ERROR


@kernel
def count_candidates(
    rows: Ids, cells: Ids, states: States, fields: Ids, context_counts: Integers, counts: Integers
) -> None:
    """Add the NULL and missing values of each known row, merged with the context."""
    totals = np.zeros((len(fields), IS_KNOWN + 1), np.int64)
    known = 0
    for row in rows:
        if row >= 0:
            known += 1
            for j in range(len(fields)):
                totals[j, states[as_index(cells[as_index(row), j])]] += 1
    for state in (AT_NULL, IS_MISSING):
        for j in range(len(fields)):
            context_counts[state, fields[j]] = 0  # the blank ad's
            counts[state, fields[j]] += totals[j, state]
        for field in range(counts.shape[1]):
            counts[state, field] += known * context_counts[state, field]
