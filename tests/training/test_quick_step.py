"""The compiled step, against torch's autograd on the network's own definition."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fwfm_export
from fwfm.bundle.manifest import Field
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.outcomes import Outcomes
from fwfm_export.dataset.rows import StoredExamples
from fwfm_export.dataset.scratch import open_scratch
from fwfm_export.examples import Examples
from fwfm_export.training import schedule, step
from fwfm_export.training.adagrad import RowAdagrad
from fwfm_export.training.feed import Feed
from fwfm_export.training.models import build_network
from fwfm_export.training.nulls import NullRows
from fwfm_export.training.options import Options
from fwfm_export.training.quick import learner as quick
from fwfm_export.training.threads import training_threads

ROWS = 300


def random_log(random, kinds, counted):
    fields = [
        Field(name=f"f{place}", kind="categorical", is_list=kind == "list", linear_only=kind == "linear")
        for place, kind in enumerate(kinds)
    ]
    vocabulary = Vocabulary.build(fields, [[str(number) for number in range(20)] for _ in fields])

    def cell(field):
        values = [str(number) for number in random.geometric(0.15, random.integers(1, 5))]
        return values if field.is_list else values[0]

    encoded = vocabulary.encode({field.name: [cell(field) for _ in range(ROWS)] for field in fields})
    impressions = random.integers(1, 6, ROWS) if counted else None
    clicks = random.binomial(impressions if counted else np.ones(ROWS, int), 0.3)
    return vocabulary, Examples(encoded, Outcomes.of(clicks, impressions, sampled_at=0.5 if counted else 1))


def learnt(kind, vocabulary, examples, options, steps, workers=1):
    """The loss of some steps, and the weights after them."""
    with open_scratch() as scratch, training_threads(workers):
        train = StoredExamples(scratch, [examples], ROWS, np.random.default_rng(0))
        nulls = NullRows(vocabulary.offsets, train)
        learner = kind(build_network(vocabulary, options), vocabulary, train, nulls, options, 2.0)
        feed = Feed(train, learner.batch_size, 0)
        loss = learner.learn(feed.spans(3)) + learner.learn(feed.spans(steps - 3))
    return loss, {name: each.detach() for name, each in learner.network.weights().items()}


@settings(max_examples=25, deadline=None)
@given(
    seed=st.integers(0, 1000),
    kinds=st.lists(st.sampled_from(["plain", "plain", "list", "linear"]), min_size=1, max_size=7),
    counted=st.booleans(),
    dim=st.sampled_from([1, 2, 3, 8, 10, 13, 32]),
    batch_size=st.sampled_from([1, 37, 128, 2**31 - 1]),
)
def test_the_quick_step_equals_autograds(seed, kinds, counted, dim, batch_size):
    vocabulary, examples = random_log(np.random.default_rng(seed), kinds, counted)
    options = Options(dim=dim, batch_size=batch_size, seed=seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(step, "CompiledRowAdagrad", RowAdagrad)
        patch.setattr(schedule, "WARM_UP_STEPS", 3)
        patch.setattr(schedule, "LOOSE_STEPS", 5)
        patch.setattr(quick, "TILE_VALUES", 200)
        loss, weights = learnt(quick.QuickLearner, vocabulary, examples, options, 12, workers=2)
        plain_loss, plain_weights = learnt(step.Learner, vocabulary, examples, options, 12)
    assert loss == pytest.approx(plain_loss, rel=1e-4)
    torch.testing.assert_close(weights, plain_weights, rtol=1e-3, atol=1e-4)


def test_any_number_of_workers_gives_the_same_weights(monkeypatch):
    monkeypatch.setattr(quick, "TILE_VALUES", 200)
    vocabulary, examples = random_log(np.random.default_rng(0), ["plain"] * 10 + ["list"] * 2, False)
    options = Options(batch_size=256)
    alone = learnt(quick.QuickLearner, vocabulary, examples, options, 300)
    for workers in (2, 5):
        shared = learnt(quick.QuickLearner, vocabulary, examples, options, 300, workers)
        torch.testing.assert_close(shared, alone, rtol=0, atol=0)


def test_workers_change_no_score_and_are_not_passed_on(clicks, train, tmp_path):
    _, alone = train(clicks, workers=1, batch_size=1024)
    _, shared = train(clicks, workers=3, batch_size=1024)
    assert (alone.predict(clicks) == shared.predict(clicks)).all()
    assert "workers" not in shared.manifest.training.options
    clicks[:1000].write_csv(new := tmp_path / "new.csv")
    updates = [fwfm_export.update(shared.path, new, tmp_path / f"by{n}", workers=n) for n in (1, 3)]
    assert updates[0].manifest.training.valid == updates[1].manifest.training.valid
