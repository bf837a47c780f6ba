"""The history of hit ratios, and the lines drawn from it."""

import math

import pytest

from infercache.protocol.outcome import Reason
from infercache.services.status.chart import trace
from infercache.services.status.history import SAMPLES, History
from infercache.services.status.words import explained
from infercache.telemetry.counters import Counters


async def test_each_sample_is_the_ratio_of_its_own_interval():
    counters = Counters()
    history = History(counters)
    for interval in (
        {"bypass": 9},
        {"hit": 1, "miss": 3},
        {"bypass": 5},
        {"coalesced": 1, "similar": 2, "partial": 1},
    ):
        for status, count in interval.items():
            counters.model("m").calls[status, ""] += count
        await history.sample()
    assert list(history.of("m")) == pytest.approx([0.25, math.nan, 0.75], nan_ok=True)


async def test_old_samples_are_dropped():
    counters = Counters()
    history = History(counters)
    for status in ["miss"] * 5 + ["hit"] * SAMPLES:
        counters.model("m").calls[status, ""] += 1
        await history.sample()
    assert list(history.of("m")) == [1] * SAMPLES


def test_a_line_ends_at_the_right_and_breaks_where_there_were_no_lookups():
    assert trace([0, 0.5, math.nan, 1], slots=5).line == "M25.0 100.0L50.0 50.0h0M100.0 0.0h0"
    assert trace([math.nan], slots=5) == ("", "")


def test_every_reason_has_plain_words():
    assert [reason for reason in Reason if explained(reason) == reason] == []
