"""What training chooses by itself: the size of the vectors, and when to stop."""

import logging
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from fwfm.outcomes import Outcomes
from fwfm_export.training.stopping import Judge


def pairs_of_rank(rank):
    """A log, and test rows, whose clicks follow the product of two fields' hidden vectors."""
    random = np.random.default_rng(0)
    left, right = random.normal(size=(2, 40, rank))
    a, b = random.integers(40, size=(2, 30_000))
    logits = 5 * (left[a] * right[b]).sum(1) / rank**0.5
    log = pl.DataFrame({"a": a, "b": b, "click": random.logistic(size=len(a)) < logits})
    return log[:20_000], log[20_000:]


def test_larger_vectors_are_taken_where_they_are_clearly_better(train):
    log, test = pairs_of_rank(30)
    chosen, model = train(log, test=test, epochs=15)
    given, _ = train(log, test=test, epochs=15, dim=10)
    assert model.manifest.training.options["dim"] == 32
    assert chosen.test.log_loss < 0.9 * given.test.log_loss


def test_larger_vectors_that_gain_little_are_tried_and_dropped(train, caplog):
    caplog.set_level(logging.DEBUG, "fwfm_export")
    _, model = train(pairs_of_rank(2)[0], epochs=15)
    assert "training with --l2 15 --dim 32" in caplog.text
    assert model.manifest.training.options["dim"] == 10


def test_larger_vectors_are_not_tried_where_clicks_are_mostly_luck(clicks, train, caplog):
    caplog.set_level(logging.DEBUG, "fwfm_export")
    train(clicks)
    assert "--dim 10" in caplog.text and "--dim 32" not in caplog.text


def test_fwfm_keeps_up_with_lr_where_there_are_no_pairs_to_find(train):
    random = np.random.default_rng(0)
    sizes = np.array([5, 10, 20, 50, 100, 200, 500, 1000])
    values = (sizes ** random.random((30_000, len(sizes)))).astype(int)
    logits = sum(random.normal(0, 0.4, size)[column] for size, column in zip(sizes, values.T, strict=True))
    log = pl.DataFrame(values).with_columns(click=random.logistic(size=len(values)) < logits - 2)
    fwfm, lr = (
        train(log[:10_000], test=log[10_000:], model=model, epochs=None, l2=None)[0].test.log_loss
        for model in ("fwfm", "lr")
    )
    assert fwfm < 1.01 * lr


@pytest.mark.parametrize(
    ("check_steps", "epoch_steps", "checks"),
    [(100, 100, 6), (1000, 1000, 4), (1000, 10_000, 13)],
    ids=["a short epoch", "a long one", "one that is checked ten times"],
)
def test_training_stops_three_short_epochs_or_one_long_one_after_its_best(check_steps, epoch_steps, checks):
    rows = SimpleNamespace(outcomes=Outcomes.of([0, 1]))
    judge = Judge(SimpleNamespace(train=rows, valid=rows))
    losses = [0.6, 0.5] + [0.4] * 20
    stalled = [judge.has_stalled(losses[:count], check_steps, epoch_steps) for count in range(len(losses))]
    assert stalled.index(True) == checks
