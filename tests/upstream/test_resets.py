"""Which runs of statistics show a reload."""

import pytest

from infercache.upstream.resets import Reading, ResetDetector

KEY = ("m", "1")


@pytest.mark.parametrize(
    ("polls", "resets"),
    [
        pytest.param([(5, 0), (9, 4), (9, 0)], [], id="steady"),
        pytest.param([(5, 0), (0, 0), (0, 0)], [1], id="went-down"),
        pytest.param([(5, 0), (7, 4), (9, 0), (9, 0)], [], id="lagging"),
        pytest.param([(0, 0), (0, 1), (0, 0), (0, 0)], [2], id="miss-then-reload"),
        pytest.param([(5, 0), (8, 10), (8, 0)], [2], id="overtook-its-old-count"),
        pytest.param([(0, 0), (0, 1), (1, 1), (1, 0)], [3], id="shortfall-hidden-by-a-new-miss"),
    ],
)
def test_polls_of_count_and_replies_seen(polls, resets):
    detector = ResetDetector()
    found = [detector.observe({KEY: Reading(n, n)}, {KEY: seen}) for n, seen in polls]
    assert [index for index, models in enumerate(found) if models] == resets


@pytest.mark.parametrize(("low", "flapping"), [(40, True), (0, False)])
def test_a_balancer_flaps_and_repeated_reloads_do_not(low, flapping):
    detector = ResetDetector()
    for turn in range(8):
        detector.observe({KEY: Reading(100, 1000 + turn)}, {})
        detector.observe({KEY: Reading(low, low)}, {})
    assert detector.flapping == flapping
