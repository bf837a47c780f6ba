"""The history of hit ratios, and the columns drawn from it."""

from infercache.protocol.outcome import Reason
from infercache.services.status.chart import columns
from infercache.services.status.history import COLUMNS, SAMPLES, History, Tally
from infercache.services.status.words import explained
from infercache.telemetry.counters import Counters

IDLE = Tally(0, 0)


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
    assert history.columns_of("m") == [IDLE] * (COLUMNS - 3) + [(1, 4), IDLE, (3, 4)]
    assert history.columns_of("never called") == [IDLE] * COLUMNS


async def test_old_samples_are_dropped():
    counters = Counters()
    history = History(counters)
    for status in ["miss"] * 24 + ["hit"] * SAMPLES:
        counters.model("m").calls[status, ""] += 1
        await history.sample()
    assert history.columns_of("m") == [(12, 12)] * COLUMNS


async def test_calls_that_share_a_column_stay_together_as_time_passes():
    counters = Counters()
    history = History(counters)
    for _ in range(SAMPLES):
        await history.sample()
    for status in ("miss", "hit"):
        counters.model("m").calls[status, ""] += 1
        await history.sample()
    for _ in range(SAMPLES - 12):
        await history.sample()
        assert [each for each in history.columns_of("m") if each != IDLE] == [(1, 2)]


def test_a_lone_call_fills_its_column_and_an_idle_column_is_empty():
    drawn = columns([Tally(0, 1), IDLE, Tally(1, 1), Tally(750, 1000)])
    assert drawn.hits == "M52.5 100V0.0h20.0V100Z" + "M77.5 100V25.0h20.0V100Z"
    assert drawn.misses == "M2.5 0V100.0h20.0V0Z" + "M77.5 0V25.0h20.0V0Z"
    assert columns([IDLE]) == ("", "")


def test_every_reason_has_plain_words():
    assert [reason for reason in Reason if explained(reason, False) == reason] == []
