"""What a model's scores depend on, found by scoring rows that borrow some of their fields from others."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwfm.encoding.encoded import Encoded, Tails
from fwfm.metrics import entropy, loss_gap, losses
from fwfm.model.scorer import Scorer
from fwfm_export.examples import Examples
from fwfm_export.progress import progress

# Each field's importance scores every row again, so the work grows with rows × fields³.
BUDGET = 3_000_000_000
FEWEST_ROWS = 200
PAIR_EFFECT_ROWS = 50_000
NEGLIGIBLE_PAIR_EFFECT = 0.1  # in the logit; at click rates it is worth about 0.1% of the log loss


class Importance(NamedTuple):
    """How much normalised entropy rises when a field is shuffled among the rows, and its standard error."""

    rise: float | None  # None where the rows hold only one class
    error: float | None


def field_importances(scorer: Scorer, sample: Examples) -> list[Importance]:
    """`sample` is in random order."""
    n = sample.encoded.ids.shape[1]
    rows = next(sample.split(max(BUDGET // n**3, FEWEST_ROWS)))
    outcomes = rows.outcomes
    if not outcomes.clicks.any() or not outcomes.non_clicks.any():
        return [Importance(None, None)] * n
    base_loss = entropy(outcomes.click_rate)
    scores = scorer.probabilities(rows.encoded)
    donors = _drawn(rows, np.random.default_rng(0))
    importances = []
    with progress("measuring fields") as shown:
        for place in shown.through(range(n), n):
            borrowed = np.broadcast_to(np.arange(n) == place, donors.ids.shape)
            gap = loss_gap(outcomes, scorer.probabilities(_mixed(rows.encoded, donors, borrowed)), scores)
            importances.append(Importance(gap.difference / base_loss, gap.error / base_loss))
    return importances


def pair_effect(scorer: Scorer, sample: Examples) -> float:
    """The standard deviation of the part of the logit that is no sum of single fields' effects.

    The size of the pair terms would not do, since they can carry single fields' effects too. When two rows
    swap a random half of their fields, those effects cancel in the sum of their logits. Half of the pairs
    are parted, and each changes four terms, so the change in that sum has twice the variance sought.
    """
    random = np.random.default_rng(0)
    rows = next(sample.split(PAIR_EFFECT_ROWS))
    first = _drawn(rows, random)
    second = _drawn(rows, random)
    swapped = random.integers(2, size=first.ids.shape, dtype=np.bool_)

    def logits(encoded: Encoded) -> NDArray[np.float64]:
        if_clicked, if_not = losses(scorer.probabilities(encoded))
        return if_not - if_clicked

    before = logits(first) + logits(second)
    after = logits(_mixed(first, second, swapped)) + logits(_mixed(second, first, swapped))
    return math.sqrt(np.mean((after - before) ** 2) / 2)


def _drawn(rows: Examples, random: np.random.Generator) -> Encoded:
    """As many rows again, each drawn as often as the impressions that it stands for."""
    weights = rows.outcomes.weights.astype(np.float64)
    return rows.encoded.take(random.choice(len(rows), len(rows), p=weights / weights.sum()))


def _mixed(own: Encoded, donors: Encoded, borrowed: NDArray[np.bool_]) -> Encoded:
    """`own`, with the donors' cells where `borrowed` [rows, n] is true."""
    mixed = Encoded(own.fields, np.where(borrowed, donors.ids, own.ids))
    if own.weights is not None and donors.weights is not None:
        mixed.weights = np.where(borrowed, donors.weights, own.weights)
    if own.tails is not None and donors.tails is not None:
        lengths = np.where(borrowed, donors.tails.lengths, own.tails.lengths)
        is_borrowed = borrowed.ravel().repeat(lengths.ravel())
        ids = np.empty(len(is_borrowed), np.int32)
        ids[is_borrowed] = donors.tails.ids[borrowed.ravel().repeat(donors.tails.lengths.ravel())]
        ids[~is_borrowed] = own.tails.ids[~borrowed.ravel().repeat(own.tails.lengths.ravel())]
        mixed.tails = Tails(lengths, ids)
    return mixed
