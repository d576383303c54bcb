import threading

import pytest

from fwfm_export.workers import in_parallel, working


def test_workers_run_at_once_and_give_results_in_order():
    all_three = threading.Barrier(3, timeout=30)

    def doubled(number):
        all_three.wait()
        return sum(in_parallel(abs, [number, number]))

    with working(3):
        assert list(in_parallel(doubled, range(12))) == list(range(0, 24, 2))


@pytest.mark.parametrize("threads", [1, 2])
def test_an_error_comes_in_its_turn_and_few_items_are_drawn_ahead(threads):
    numbers = iter(range(-1, 100))
    with working(threads):
        results = in_parallel(lambda number: 1 / number, numbers)
        assert next(results) == -1
        with pytest.raises(ZeroDivisionError):
            next(results)
    assert next(numbers) <= 3
