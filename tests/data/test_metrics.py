import math

import numpy as np
import pytest

from fwfm.errors import FwfmError
from fwfm_export.metrics import measure


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_their_definitions(seed):
    random = np.random.default_rng(seed)
    scores = random.integers(1, 10, 200) / 10  # many ties
    labels = random.random(200) < scores
    metrics = measure(labels, scores)
    wins = [(a > b) + (a == b) / 2 for a in scores[labels] for b in scores[~labels]]
    assert metrics.auc == pytest.approx(np.mean(wins))
    assert metrics.log_loss == pytest.approx(-np.log(np.where(labels, scores, 1 - scores)).mean())
    assert metrics.calibration == pytest.approx(scores.sum() / labels.sum())
    assert metrics.rows == 200


def test_a_sampled_non_click_stands_for_several():
    sampled = measure([1, 1, 0], [0.3, 0.1, 0.2], sampled_at=0.25)
    whole = measure([1, 1, 0, 0, 0, 0], [0.3, 0.1, 0.2, 0.2, 0.2, 0.2])
    assert sampled.model_dump() == pytest.approx(whole.model_dump() | {"rows": 3})


def test_edge_cases():
    assert math.isfinite(measure([1, 0], np.float32([0, 1])).log_loss)
    no_clicks = measure([0, 0], [0.1, 0.2])
    assert (no_clicks.auc, no_clicks.calibration) == (None, None)
    with pytest.raises(FwfmError, match="no rows"):
        measure([], [])
