"""Each of the trainer's mechanisms, on a log where it earns its place: with it, and switched off."""

import numpy as np
import polars as pl
import pytest

from fwfm_export.simulation import impressions
from fwfm_export.training import adagrad, schedule, search, step, stopping
from fwfm_export.updating import kalman


@pytest.fixture
def with_and_without(train, monkeypatch):
    def losses(log, test, switch, **options):
        first = train(log, test=test, **options)[0].test.log_loss
        monkeypatch.setattr(*switch)
        return first, train(log, test=test, **options)[0].test.log_loss

    return losses


def drawn(rows, sizes, logits, seed=0):
    """A log and test rows of fields with so many values each."""
    random = np.random.default_rng(seed)
    values = random.integers(sizes, size=(rows + 10_000, len(sizes))).T
    log = pl.DataFrame(values.T).with_columns(click=random.logistic(size=values.shape[1]) < logits(*values))
    return log[:rows], log[rows:]


def sign(values):
    return (-1.0) ** values


def test_noise_stops_ids_that_tell_nothing_from_being_memorised(with_and_without):
    log, test = drawn(4000, [6, 6, 800, 800, 800], lambda a, b, *_: sign(a + b) + sign(a))
    noisy, plain = with_and_without(log, test, (adagrad, "NOISE", 0), epochs=15, l2=5)
    assert noisy < plain - 0.002


def test_tightening_gives_common_features_their_whole_penalty(with_and_without):
    log, test = drawn(6000, [8] * 20, lambda a, *_: sign(a) - 4)
    tight, loose = with_and_without(
        log, test, (schedule, "LOOSE_STEPS", 10**9), epochs=12, l2=45, batch_size=64
    )
    assert tight < loose - 0.0005


def test_gains_let_a_strong_field_escape_the_l2_that_suits_weak_ones(with_and_without):
    log, test = drawn(5000, [250, 250, 250], lambda a, *_: 2 * sign(a))
    gained, plain = with_and_without(log, test, (step, "_gains", lambda network: {}), epochs=10, model="lr")
    assert gained < plain - 0.005


def test_the_search_finds_the_weaker_l2_that_strong_pairs_need(with_and_without):
    left, right = np.random.default_rng(1).normal(size=(2, 100, 3))
    log, test = drawn(3000, [40, 40], lambda a, b: 3 * (left[a] * right[b]).sum(1))
    searched, usual = with_and_without(
        log, test, (search, "SEARCHED_VALUES", 0), epochs=12, l2=None, dim=10, linear="ones"
    )
    assert searched < usual - 0.02


def test_a_few_validation_clicks_cannot_choose_an_early_epoch_by_luck(with_and_without):
    log, test = drawn(6000, [20] * 6, lambda a, *_: 0 * a - 4)
    later, luckiest = with_and_without(log, test, (stopping, "CHANCE_NATS", 0), epochs=15)
    assert later < luckiest - 0.0001


def test_two_fields_do_not_feed_each_others_growth_while_the_last_rows_are_learnt(with_and_without):
    log, test = drawn(4000, [6, 6, 800, 800, 800], lambda a, b, *_: sign(a + b))
    doubting, sure = with_and_without(log, test, (kalman, "DOUBT", 0), epochs=15, l2=1)
    assert doubting < 0.6 < sure


def test_the_validation_rows_are_learnt_too(train):
    log = pl.concat(impressions(3000)).with_columns(code=pl.int_range(3000) // 3)
    trained, model = train(log, categorical=["code"], min_count=3, epochs=1)
    assert model.manifest.sizes[-1] == 1001
    assert trained.valid.rows == 300
