import math

import numpy as np
import pytest

from fwfm.errors import FwfmError
from fwfm.metrics import log_loss, loss_gap, measure
from fwfm.outcomes import Outcomes


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_their_definitions(seed):
    random = np.random.default_rng(seed)
    scores = random.integers(1, 10, 600) / 10  # many ties
    labels = random.random(600) < scores
    metrics = measure(Outcomes.of(labels), scores)
    wins = np.sign(scores[labels, None] - scores[~labels]) / 2 + 0.5
    assert metrics.auc == pytest.approx(wins.mean())
    assert metrics.log_loss == pytest.approx(-np.log(np.where(labels, scores, 1 - scores)).mean())
    assert metrics.calibration == pytest.approx(scores.sum() / labels.sum())
    base = log_loss(Outcomes.of(labels), np.full(600, labels.mean()))
    assert metrics.normalized_entropy == pytest.approx(metrics.log_loss / base)
    assert metrics.rows == 600


@pytest.mark.parametrize(
    ("outcomes", "scores"),
    [
        (Outcomes.of([1, 1, 0], sampled_at=0.25), [0.3, 0.2, 0.2]),
        (Outcomes.of([1, 1, 0], weights=[1, 1, 4]), [0.3, 0.2, 0.2]),
        (Outcomes.of([1, 1, 0], impressions=[1, 5, 0]), [0.3, 0.2, 0.9]),
        (Outcomes.of([1, 1, 0], impressions=[1, 3, 0], sampled_at=0.5), [0.3, 0.2, 0.9]),
    ],
)
def test_sampling_weights_and_counts_stand_for_repeated_rows(outcomes, scores):
    whole = measure(Outcomes.of([1, 1, 0, 0, 0, 0]), [0.3, 0.2, 0.2, 0.2, 0.2, 0.2])
    assert measure(outcomes, scores).model_dump() == pytest.approx(whole.model_dump() | {"rows": 3})


def test_edge_cases():
    assert math.isfinite(measure(Outcomes.of([1, 0]), np.float32([0, 1])).log_loss)
    no_clicks = measure(Outcomes.of([0, 0]), [0.1, 0.2])
    assert (no_clicks.auc, no_clicks.calibration, no_clicks.normalized_entropy) == (None, None, None)
    with pytest.raises(FwfmError, match="no rows"):
        measure(Outcomes.of([]), [])


@pytest.mark.parametrize("form", ["plain", "thinned", "counted"])
def test_the_error_of_a_gap_is_its_spread_over_logs(form):
    random = np.random.default_rng(0)
    new, old = random.uniform(0.1, 0.3, (2, 50))
    gaps = []
    for _ in range(300):
        cells = random.integers(50, size=2000)
        labels = random.random(2000) < new[cells]
        outcomes = Outcomes.of(labels)
        if form == "thinned":
            outcomes = outcomes.thinned(0.1, random)
        if form == "counted":
            outcomes = Outcomes.of(np.bincount(cells, labels), np.bincount(cells))
            cells = np.arange(50)
        gaps.append(loss_gap(outcomes, new[cells], old[cells]))
    differences, errors = np.transpose(gaps)
    assert errors.mean() == pytest.approx(differences.std(), rel=0.15)


@pytest.mark.parametrize(
    ("non_click_weights", "counts"),
    [
        ([10] * 100, False),
        ([1, 10] * 50, False),
        ([2.5] * 100, False),
        ([1, 1, 2, 3] * 25, True),
        (range(50, 150), True),
        ([1] * 97 + [500] * 3, True),
    ],
)
def test_counts_are_told_from_sampling_weights(non_click_weights, counts):
    weights = np.array([1] * 10 + list(non_click_weights))
    outcomes = Outcomes.of(np.arange(110) < 10, weights=weights)
    assert (outcomes.weights == weights).all()
    assert (outcomes.logged == (weights if counts else 1)).all()


@pytest.mark.parametrize("most", [1, 5, 5000])
def test_a_split_divides_every_rows_impressions(most):
    random = np.random.default_rng(0)
    impressions = random.integers(1, most + 1, 3000)
    whole = Outcomes.of(random.binomial(impressions, 0.2), impressions, sampled_at=0.5)
    rest, held = whole.split(0.1, random)
    for name in ("clicks", "non_clicks", "logged", "logged_clicks"):
        assert getattr(rest, name) + getattr(held, name) == pytest.approx(getattr(whole, name))
        assert getattr(held, name).sum() == pytest.approx(getattr(whole, name).sum() / 10, rel=0.01)
        assert getattr(rest, name).min() >= 0
