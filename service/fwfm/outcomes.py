"""What became of a log's impressions: labels, counts, weights and sampling as one thing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Amounts = NDArray[Any]  # one for each row: uint8 for a plain log, which saves memory, else float64

MOST_SAMPLING_RATES = 8  # a column with more distinct whole weights holds counts
SAMPLED_SHARE = 0.1  # a sampling rate applies to many rows


@dataclass(frozen=True)
class Outcomes:
    """Each row stands for `weights` impressions, of which `clicks` were clicked.

    Rates and losses follow from those two. How far they can be trusted follows from `logged` and
    `logged_clicks`, the impressions that were really seen: a row that counts 50 impressions has logged 50,
    and one that was sampled from among 50 has logged 1.
    """

    clicks: Amounts
    weights: Amounts
    logged_clicks: Amounts
    logged: Amounts

    @classmethod
    def of(
        cls,
        labels: ArrayLike,
        impressions: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        sampled_at: float = 1.0,
    ) -> Self:
        """From a log's whole columns, which hold the share `sampled_at` of its non-clicks.

        `labels` are 0 or 1, or with `impressions` the clicks among that many.
        """
        if impressions is None:
            clicks = (np.asarray(labels) > 0).astype(np.uint8)
            logged: Amounts = np.ones_like(clicks)
        else:
            clicks = np.asarray(labels, np.float64)
            logged = np.asarray(impressions, np.float64)
        if weights is None and sampled_at == 1:
            return cls(clicks, logged, clicks, logged)

        weights = np.ones(len(clicks)) if weights is None else np.asarray(weights, np.float64)
        repeats = (weights > 0).astype(np.float64)
        if _are_counts(weights, clicks == logged):
            repeats = weights
        stood_for = weights * (clicks + (logged - clicks) / sampled_at)
        return cls(weights * clicks, stood_for, repeats * clicks, repeats * logged)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(part._columns() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.clicks)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(*(column[rows] for column in self._columns()))

    def _columns(self) -> tuple[Amounts, Amounts, Amounts, Amounts]:
        return self.clicks, self.weights, self.logged_clicks, self.logged

    @property
    def non_clicks(self) -> Amounts:
        return self.weights - self.clicks

    @property
    def logged_non_clicks(self) -> Amounts:
        return self.logged - self.logged_clicks

    @property
    def click_rate(self) -> float:
        return float(self.clicks.sum() / self.weights.sum())

    def split(self, share: float, random: np.random.Generator) -> tuple[Self, Self]:
        """The rest, and a random `share` of the clicks and of the non-clicks, with at least one of each.

        Both keep every row, though some are left with no impression. A row of counts is divided, as its
        impressions would be in the log that it sums up.
        """
        clicks = _draw(self.logged_clicks, share, random)
        non_clicks = _draw(self.logged_non_clicks, share, random)
        rest = self._part(self.logged_clicks - clicks, self.logged_non_clicks - non_clicks)
        return rest, self._part(clicks, non_clicks)

    def thinned(self, rate: float, random: np.random.Generator) -> Self:
        """With only the share `rate` of the non-clicks, which stand for the others too. Rows may be empty."""
        kept = (self.logged != 1) | (self.logged_clicks > 0) | (random.random(len(self)) < rate)
        # Dropping some of a row's counts would lose evidence and save no time.
        factors = np.where((self.logged == 1) & (self.logged_clicks == 0), kept / rate, 1)
        return type(self)(self.clicks, self.weights * factors, self.logged_clicks, self.logged * kept)

    def scaled(self, factors: NDArray[Any]) -> Self:
        """Each row counting for so much of itself."""
        return type(self)(*(column * factors for column in self._columns()))

    def summed(self, groups: NDArray[np.integer]) -> Self:
        """One row for each group, given each row's."""
        return type(self)(*(np.bincount(groups, column) for column in self._columns()))

    def _part(self, logged_clicks: Amounts, logged_non_clicks: Amounts) -> Self:
        logged = logged_clicks + logged_non_clicks
        if self.weights.dtype == np.uint8:
            return type(self)(logged_clicks, logged, logged_clicks, logged)
        clicks = logged_clicks * _each(self.clicks, self.logged_clicks)
        non_clicks = logged_non_clicks * _each(self.non_clicks, self.logged_non_clicks)
        return type(self)(clicks, clicks + non_clicks, logged_clicks, logged)

    def sampling_weights(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """How many each row's logged clicks stand for apiece, and likewise its logged non-clicks."""
        return _each(self.clicks, self.logged_clicks), _each(self.non_clicks, self.logged_non_clicks)


def _each(amounts: Amounts, among: Amounts) -> NDArray[np.float64]:
    return np.divide(amounts, among, out=np.zeros(len(amounts)), where=among > 0)


def _are_counts(weights: NDArray[np.float64], clicked: NDArray[np.bool_]) -> bool:
    """Whether weights count repeated rows. If not, they are the inverses of sampling rates.

    Sampling gives fractions, or a few values that many rows share. Counts of few values run 1, 2, 3.
    """
    if (weights % 1).any():
        return False
    weights = weights[~clicked & (weights > 0)]  # logs are thinned of non-clicks
    distinct = np.unique(weights)
    if len(distinct) > MOST_SAMPLING_RATES or len(weights) <= 2 * len(distinct):
        return True
    without_gaps = distinct[-1] == len(distinct)
    return bool(without_gaps or np.mean(weights > 1) < SAMPLED_SHARE)


def _draw(counts: Amounts, share: float, random: np.random.Generator) -> Amounts:
    """How many of each row's `counts` are among a random `share` of them all."""
    whole = counts.astype(np.int64)
    total = int(whole.sum())
    if total > 10 * len(counts):  # too many to draw one by one, and so many that chance evens out
        return np.asarray(random.binomial(whole, share), counts.dtype)
    drawn = random.choice(total, min(max(round(share * total), 1), total), replace=False)
    rows = np.searchsorted(np.cumsum(whole), np.sort(drawn), "right")
    return np.bincount(rows, minlength=len(counts)).astype(counts.dtype)
