"""Auctions among a catalogue's ads. `offers` has one request's context for each model that takes part.

Each auction is a generator that pauses after about a millisecond's work, and returns its decision.
"""

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from fwfm.catalogue import ads, factors, filters, shortlist
from fwfm.catalogue.ads import Offer
from fwfm.catalogue.catalogue import UNKNOWN, Catalogue
from fwfm.catalogue.decision import Decision, checked_bids, decide
from fwfm.catalogue.filters import Passing, Where
from fwfm.encoding.encoded import Floats, Ids

FILTERED_ADS_PER_STEP = 2**19
NO_ROWS = np.empty(0, np.int32)
NO_SCORES = np.empty(0, np.float32)

Auction = Generator[None, None, Decision]


def finish(auction: Auction) -> Decision:
    try:
        while True:
            next(auction)
    except StopIteration as end:
        decision: Decision = end.value
        return decision


def score_ids(
    catalogue: Catalogue,
    offers: Sequence[Offer],
    ids: Sequence[Any],
    bids: Sequence[float] | None = None,
    top_k: int | None = None,
) -> Auction:
    """The request's `bids`, else the catalogue's, decide the order."""
    rows = catalogue.rows_of(ids, ("ids",))
    amounts = None
    if bids is not None:
        amounts = checked_bids(bids, len(rows))
    elif catalogue.bids is not None:
        amounts = catalogue.bids.take(rows)
    size = min([offer.ads.scoring.rows_per_step for offer in offers])
    if len(rows) <= size:
        by_model = [offer.probabilities(rows) for offer in offers]
    else:
        by_model = [np.empty(len(rows), np.float32) for _ in offers]
        for first in range(0, len(rows), size):
            for offer, probabilities in zip(offers, by_model, strict=True):
                yield
                probabilities[first : first + size] = offer.probabilities(rows[first : first + size])
    for offer in offers:
        offer.count(rows)
    decision = decide(by_model, amounts, top_k)
    decision.unknown_ids = [ids[place] for place in (rows == UNKNOWN).nonzero()[0].tolist()]
    return decision


def rank(
    catalogue: Catalogue,
    offers: Sequence[Offer],
    top_k: int,
    where: Where | None = None,
    exclude: Sequence[Any] | None = None,
) -> Auction:
    """Exactly the best `top_k` of the ads that pass, best first, and equal ones in the catalogue's order."""
    passing = Passing(catalogue)
    filtered = 0
    for name, given in (where or {}).items():
        passing.require(name, given)
        filtered += len(catalogue)
        if filtered >= FILTERED_ADS_PER_STEP:
            filtered = 0
            yield
    if exclude:
        passing.exclude(exclude)

    leaders = _Leaders(catalogue, offers, top_k)
    best_estimates = np.empty(min(top_k, len(catalogue)), np.float32)
    best_estimates.fill(-np.inf)
    size = min([offer.ads.scoring.rows_per_step for offer in offers])
    estimates_per_step = min([offer.ads.scoring.estimates_per_step for offer in offers])
    for step, rows in enumerate(passing.rows(estimates_per_step)):
        if step:
            yield
        estimates = np.zeros(len(rows), np.float32)
        error = 0.0
        for offer in offers:
            error += offer.add_estimates(rows, estimates)
        contenders = shortlist.keep_contenders(rows, estimates, catalogue.log_bids, error, best_estimates)
        for first in range(0, contenders, size):
            if first:
                yield
            leaders.admit(rows[first : min(first + size, contenders)])
    return leaders.decision()


class _Leaders:
    """The best ads so far, best first, with their exact probabilities."""

    def __init__(self, catalogue: Catalogue, offers: Sequence[Offer], top_k: int) -> None:
        self._catalogue = catalogue
        self._offers = offers
        self._top_k = top_k
        self._rows: Ids = NO_ROWS
        self._by_model: list[Floats] = [NO_SCORES] * len(offers)

    def admit(self, rows: Ids) -> None:
        """`rows` come after all that came before, so they lose every tie with those."""
        by_model = [offer.probabilities(rows) for offer in self._offers]
        if len(self._rows):
            rows = np.concatenate([self._rows, rows])
            by_model = [np.concatenate(both) for both in zip(self._by_model, by_model, strict=True)]
        top = self._decide(rows, by_model, self._top_k).top
        assert top is not None
        self._rows = rows.take(top)
        self._by_model = [probabilities.take(top) for probabilities in by_model]

    def decision(self) -> Decision:
        for offer in self._offers:
            offer.count(self._rows)
        decision = self._decide(self._rows, self._by_model, None)
        decision.ids = self._catalogue.keys_of(self._rows)
        return decision

    def _decide(self, rows: Ids, by_model: Sequence[Floats], top_k: int | None) -> Decision:
        bids = self._catalogue.bids
        return decide(by_model, None if bids is None else bids.take(rows), top_k)


def _mapped(dtype: type, *shape: int) -> Any:
    """Zeros that are read-only, like a mapped file's arrays, for which numba compiles apart."""
    array: Any = np.zeros(shape, dtype)
    array.flags.writeable = False
    return array


def compile_kernels() -> None:
    """Compile, or load from the cache, every kernel that `prepare` or an auction can reach."""
    rows = np.zeros(0, np.int32)
    floats = np.zeros(0, np.float32)
    words = np.zeros(1, np.int64)
    counts = np.zeros((2, 0), np.int64)
    no_rows = np.zeros((0, 0), np.float32)
    ids = np.zeros((0, 0), np.int32)
    u = np.zeros((0, 0))
    table = _mapped(np.float32, 0, 0)
    fields = _mapped(np.int32, 0)
    cells = _mapped(np.int32, 0, 0)
    own = _mapped(np.float64, 0)
    matrix = _mapped(np.float64, 0, 0)
    factors.own_terms_of_ads(no_rows, no_rows, ids, u, u, False, np.zeros(0))
    factors.split_context(table, table, ids, fields, matrix, matrix, False, u)
    factors.probabilities_of_ads(rows, cells, table, own, u, 0.0, floats)
    shortlist.add_estimates(rows, _mapped(np.int8, 0, 0, 0), matrix, own, u, 0.0, floats)
    shortlist.keep_contenders(rows, floats, _mapped(np.float32, 0), 0.0, np.zeros(1, np.float32))
    ads.count_candidates(rows, cells, _mapped(np.uint8, 0), fields, counts, counts)
    filters.keep_holders(rows, fields, _mapped(np.int64, 0), words)
    filters.drop_rows(rows, words)
    filters.take_rows(words, 0, rows)
