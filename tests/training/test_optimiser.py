import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fwfm.encoding.encoded import Encoded, Tails
from fwfm.outcomes import Outcomes
from fwfm_export.dataset import rows
from fwfm_export.dataset.scratch import open_scratch
from fwfm_export.examples import Examples
from fwfm_export.training import search, step
from fwfm_export.training.adagrad import LOOSE_PENALTY, PENALTY, CompiledRowAdagrad, RowAdagrad


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 12), st.sampled_from([0.0, 15.0]))
def test_the_compiled_update_equals_the_one_for_other_devices_and_leaves_other_rows_alone(seed, width, l2):
    torch.manual_seed(seed)
    start, counts = torch.randn(40, width), torch.randint(0, 200, (40,))
    both = [
        kind(start.clone(), counts, l2, np.random.default_rng(0)) for kind in (RowAdagrad, CompiledRowAdagrad)
    ]
    for passes, penalty in enumerate([LOOSE_PENALTY, LOOSE_PENALTY, PENALTY, PENALTY], 1):
        at, gradients = torch.randint(0, 30, (3, 25), dtype=torch.int32), torch.randn(3, 25, width)
        torch.testing.assert_close(*(each.read(at, 4050, 1 / passes) for each in both))
        for each in both:
            each.step(at, gradients.clone(), 0.2, penalty)
    torch.testing.assert_close(both[0].table, both[1].table)
    assert torch.equal(both[1].table[30:], start[30:])
    assert not torch.equal(both[1].table[:30], start[:30])


def test_the_update_for_other_devices_trains_the_same_model(clicks, train, monkeypatch):
    _, compiled = train(clicks, epochs=1)
    monkeypatch.setattr(search, "QuickLearner", step.Learner)
    monkeypatch.setattr(step, "CompiledRowAdagrad", RowAdagrad)
    _, plain = train(clicks, epochs=1)
    assert plain.predict(clicks) == pytest.approx(compiled.predict(clicks), rel=1e-3)


@settings(max_examples=30)
@given(st.integers(1, 300), st.integers(1, 50), st.integers(1, 100))
def test_an_epoch_gives_each_row_once_with_its_own_list_and_label_however_they_came(count, size, chunk):
    numbers = np.arange(count, dtype=np.int32)
    lengths = np.stack([0 * numbers, numbers % 4], 1)
    tails = Tails(lengths, numbers.repeat(numbers % 4))
    encoded = Encoded(
        np.int32([0, 1]), np.stack([numbers, -numbers], 1), np.float32(1 / (lengths + 1)), tails
    )
    examples = Examples(encoded, Outcomes.of(numbers % 3 == 0))

    def epoch(chunks):
        stored = rows.StoredExamples(scratch, chunks, count, np.random.default_rng(0))
        batches = list(stored.batches(size, np.random.default_rng(0)))
        assert len(batches) == stored.batch_count(size)
        for batch in batches:
            own = batch.encoded.ids[:, 0]
            assert (batch.outcomes.clicks == (own % 3 == 0)).all()
            assert (batch.encoded.tails.ids == own.repeat(own % 4)).all()
            assert (batch.encoded.weights[:, 1] == np.float32(1 / (own % 4 + 1))).all()
        return [number for batch in batches for number in batch.encoded.ids[:, 0]]

    with open_scratch() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "BLOCK_VALUES", 128)
        patch.setattr(rows, "JUDGED_ROWS", 8)
        order = epoch(examples.split(chunk))
        assert order == epoch([examples])
    assert sorted(order) == list(numbers)
