"""Shedding, deadlines and the memory budget, on a clock of the test's own."""

import pytest

from fwfm.engine.admission import LARGE_BYTES

BODY = {"instances": [{"ad": 1}]}


def offer(bench, load, seconds, cost=0.001, **options):
    """Requests arrive evenly at `load` times the capacity. Gives each one's status and time to its reply."""
    bench.seconds_per_encoding, due, end = cost, bench.now, bench.now + seconds
    outcomes, pending = [], []
    while due < end or bench.callbacks:
        while due <= bench.now and due < end:
            pending.append((due, bench.send(options.get("body", BODY), timeout=options["timeout"])))
            due += cost / load
        if bench.callbacks:
            bench.turn()
        else:
            bench.now = due
        outcomes += [(reply[0].status, bench.now - sent) for sent, reply in pending if reply]
        pending = [each for each in pending if not each[1]]
    return outcomes


@pytest.mark.parametrize("load", [2, 5])
@pytest.mark.parametrize("padding", [0, LARGE_BYTES])
def test_in_overload_the_capacity_goes_to_requests_that_are_answered_in_time(bench, load, padding):
    body = b'{"instances": [{"ad": 1}]}' + b" " * padding
    outcomes = offer(bench, load, 0.5, timeout=0.03, body=body)
    assert sum(status == 200 and seconds <= 0.03 for status, seconds in outcomes) > 0.85 * 500
    refused = [seconds for status, seconds in outcomes[len(outcomes) // 2 :] if status != 200]
    assert max(refused) < 0.015  # at once, and not after a wait in the queue


def test_a_burst_is_not_shed(bench):
    assert {status for status, _ in offer(bench, 0.5, 0.2, timeout=0.1)} == {200}
    replies = [bench.send(BODY, timeout=0.1) for _ in range(80)]
    bench.finish()
    assert {reply.status for (reply,) in replies} == {200}


def test_without_deadlines_nothing_waits_much_past_max_queue_ms(bench_for):
    outcomes = offer(bench_for(max_queue_ms=100), 3, 1, timeout=float("inf"))
    assert {status for status, _ in outcomes} == {200, 503}
    assert max(seconds for _, seconds in outcomes) < 0.12
    assert sum(status == 503 and seconds < 0.015 for status, seconds in outcomes) > 1500


def test_work_that_has_waited_too_long_is_not_decoded(bench_for):
    bench = bench_for(max_queue_ms=100)
    late, patient = bench.send(b"{", timeout=0.05), bench.send(BODY, timeout=0.5)
    stale = bench.send(b"{", unread=0.05)
    bench.now += 0.06
    bench.finish()
    assert [reply[0].status for reply in (late, patient, stale)] == [504, 200, 503]
    assert dict(stale[0].headers)[b"retry-after"] == b"1"


def test_large_bodies_leave_half_of_the_budget_to_small_ones(bench_for):
    bench = bench_for(max_queue_bytes=8 * LARGE_BYTES)
    large = [bench.send(b'{"instances": []}'.ljust(LARGE_BYTES + 1)) for _ in range(8)]
    small = [bench.send(b'{"instances": []}'.ljust(LARGE_BYTES // 2)) for _ in range(12)]
    bench.finish()
    assert [reply.status for (reply,) in large] == [200] * 3 + [503] * 5
    assert [reply.status for (reply,) in small] == [200] * 9 + [503] * 3
    assert bench.engine.memory.held == 0
    assert bench.ask(b'{"instances": []}'.ljust(9 * LARGE_BYTES)).status == 200  # alone, it fits
