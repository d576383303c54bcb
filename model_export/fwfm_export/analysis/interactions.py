"""How much each pair of fields matters, in the data and to a model, in `numpy.triu_indices` order."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import onnx

from fwfm.bundle import files
from fwfm.bundle.manifest import Field
from fwfm.encoding.encoded import Encoded, Integers
from fwfm.metrics import entropy, losses
from fwfm.model.model import Model
from fwfm.outcomes import Outcomes
from fwfm_export.examples import Examples
from fwfm_export.progress import progress
from fwfm_export.training.loss import Figures, Loss

SCALE_BUCKETS = 10
TERMS_AT_ONCE = 1 << 22


def mutual_information(sample: Examples, fields: Sequence[Field]) -> tuple[Figures, Figures]:
    """MI((F_k, F_l), Y) in nats, and the same for random labels, which is what chance alone yields."""
    random = np.random.default_rng(0)
    real = sample.outcomes
    by_chance = _relabelled(real, random)
    codes = [_codes(sample.encoded, place, field, random) for place, field in enumerate(fields)]
    measures = [_information_in(real), _information_in(by_chance)]
    figures = []
    with progress("measuring pairs") as shown:
        for (first, _), (second, size) in shown.through(combinations(codes, 2), math.comb(len(codes), 2)):
            cells = _compacted(first * size + second)
            figures.append([measure(cells) for measure in measures])
    information, chance = np.reshape(figures, (-1, 2)).T
    return information, chance


def _relabelled(outcomes: Outcomes, random: np.random.Generator) -> Outcomes:
    """As many impressions were logged in each row, and weigh as much, but their clicks fall at random."""
    loss = Loss.of(outcomes)
    logged_clicks = random.binomial(
        outcomes.logged.astype(np.int64), outcomes.logged_clicks.sum() / outcomes.logged.sum()
    )
    clicks = logged_clicks / loss.per_click
    non_clicks = (outcomes.logged - logged_clicks) / loss.per_non_click
    return Outcomes(clicks, clicks + non_clicks, logged_clicks, outcomes.logged)


def _information_in(outcomes: Outcomes) -> Callable[[Integers], float]:
    """H(Y) − H(Y | X), for each row's cell X. Only cells with both classes add to the second."""
    weights = outcomes.weights.astype(np.float64)
    clicked = np.flatnonzero(outcomes.clicks)
    click_weights = outcomes.clicks[clicked].astype(np.float64)
    whole = entropy(outcomes.click_rate)
    total = weights.sum()

    def information(cells: Integers) -> float:
        clicks = np.bincount(cells[clicked], click_weights)
        having = np.flatnonzero(clicks)
        impressions = np.bincount(cells, weights)[having]
        rates = clicks[having] / impressions
        if_clicked, if_not = losses(rates)
        return max(whole - float(impressions @ (rates * if_clicked + (1 - rates) * if_not) / total), 0.0)

    return information


def _codes(encoded: Encoded, place: int, field: Field, random: np.random.Generator) -> tuple[Integers, int]:
    """A field's features numbered from 0, and their count.

    A number that scales an embedding is bucketed, and a list stands for one of its members, drawn at random.
    """
    if field.transform == "scale" and encoded.weights is not None:
        scales = encoded.weights[:, place]
        edges = np.quantile(scales, np.arange(1, SCALE_BUCKETS) / SCALE_BUCKETS)
        return np.searchsorted(edges, scales) + np.searchsorted(edges, scales, "right"), 2 * SCALE_BUCKETS
    ids = encoded.ids[:, place].copy()
    if field.is_list and encoded.tails is not None:
        lengths = encoded.tails.lengths
        starts = encoded.tails.row_starts()[:-1] + lengths[:, :place].sum(1)
        members = random.integers(-1, lengths[:, place])
        ids[members >= 0] = encoded.tails.ids[(starts + members)[members >= 0]]
    distinct, codes = np.unique(ids, return_inverse=True)
    return codes, len(distinct)


def _compacted(cells: Integers) -> Integers:
    """If most cells are empty, the others are numbered afresh. Sorting packed keys does it quickest."""
    if cells.max() < len(cells):
        return cells
    bits = len(cells).bit_length()
    keys = np.sort(cells << bits | np.arange(len(cells)))
    numbers = np.empty_like(cells)
    numbers[keys & (1 << bits) - 1] = np.cumsum(np.diff(keys >> bits, prepend=keys[0] >> bits) > 0)
    return numbers


def learned_strength(model: Model, sample: Examples) -> Figures:
    """The mean size of each pair's term in the logit; for FwFM, of r_kl ⟨v_i, v_j⟩."""
    n = len(model.manifest.fields)
    total = np.zeros(n * (n - 1) // 2)
    with progress("measuring the model's pairs") as shown:
        for batch in shown.through(sample.split(TERMS_AT_ONCE // n**2), len(sample), len):
            terms = model.scorer.terms(batch.encoded).pairs
            total += batch.outcomes.weights.astype(np.float32) @ np.abs(terms)
    return np.asarray(total / sample.outcomes.weights.sum())


def pair_weights(folder: Path) -> Figures | None:
    """|r|, for a model that has learnt it."""
    graph = onnx.load(folder / files.EXPLAIN_GRAPH, load_external_data=False).graph
    for tensor in graph.initializer:
        if tensor.name == "network.pair_weights":
            r = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            return None if (r == 1).all() else np.abs(r)  # an FM is kept as an FwFM whose r is all ones
    return None


def pearson(first: Figures, second: Figures | None) -> float | None:
    """None where either side is absent or constant."""
    if second is None or len(first) < 2 or not np.ptp(first) or not np.ptp(second):
        return None
    return float(np.corrcoef(first, second)[0, 1])
