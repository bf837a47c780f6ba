"""A model's cost, from the upstream's statistics or from the replies alone."""

import pytest

from infercache.models.timing import Timing
from infercache.telemetry.savings import Savings
from infercache.upstream.spending import Spending, Spent
from infercache_protos import inference

COST, COLD = 0.01, 3.0


def serve(timing, calls, concurrency, start=100.0, first=COST, replica="a", rows=1):
    """A server that does one call at a time, for callers who send another at each reply."""
    sent, now = [start] * concurrency, start
    for number in range(calls):
        now += COST if number else first
        timing.note_call(replica, sent[number], now, rows)
        sent.append(now)


@pytest.mark.parametrize("concurrency", [1, 32])
@pytest.mark.parametrize("calls", [2, 40, 1000])
def test_neither_a_cold_start_nor_a_queue_counts(calls, concurrency):
    serve(timing := Timing(), calls, concurrency, first=COLD)
    assert timing.cost == pytest.approx(COST)


def test_a_row_costs_its_share_and_replicas_work_side_by_side():
    timing = Timing()
    for replica in "ab":
        serve(timing, 40, 8, replica=replica, rows=4)
    assert timing.cost == pytest.approx(COST / 4)


def test_statistics_come_first_until_a_reload():
    serve(timing := Timing(), 20, 1)
    timing.note_statistics(Spent(0.04, 20, 80, False), by_rows=False)
    assert timing.cost == pytest.approx(0.002)
    timing.start_cold()
    serve(timing, 3, 1, start=200.0, first=COLD)
    assert timing.cost == pytest.approx(COST)


def test_statistics_that_hold_the_cold_call_are_corrected():
    serve(timing := Timing(), 11, 1, first=COLD)
    timing.note_statistics(Spent(COLD + 10 * COST, 11, 11, True), by_rows=False)
    assert timing.cost == pytest.approx(COST)


def statistics(calls, executions, seconds):
    times = {"compute_infer": {"count": calls, "ns": int(seconds * 1e9)}, "queue": {"ns": 10**12}}
    counts = {"inference_count": calls, "execution_count": executions}
    return [inference.ModelStatistics(name="m", inference_stats=times, **counts)]


def test_a_dynamic_batch_is_charged_once_and_a_reload_starts_again():
    spending = Spending()
    assert spending.since_last(statistics(100, 100, 50)) == []
    assert spending.since_last(statistics(108, 101, 58)) == [("m", Spent(1.0, 8, 8, False))]
    assert spending.since_last(statistics(108, 101, 58)) == []
    assert spending.since_last(statistics(2, 2, 3)) == [("m", Spent(3.0, 2, 2, True))]


def test_a_first_guess_is_corrected_but_what_is_settled_stays():
    savings = Savings()
    savings.price(10, 0.0, COLD, is_final=False)
    savings.price(100, 0.0, COST, is_final=True)
    savings.price(110, 0.0, 2 * COST, is_final=True)
    assert (savings.seconds, savings.most_seconds) == pytest.approx((1.2, 30.0))
