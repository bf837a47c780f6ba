"""The counters and the histogram add up to the calls sent."""

import asyncio
from collections import Counter

import pytest

from infercache.telemetry.durations import BOUNDS, Durations
from loadtest.testbed.process import Metrics, free_address, http_get
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream, until

DURATION = "infercache_request_duration_seconds"


async def scrape(harness):
    url = f"http://{harness.gateway.http_address}/metrics"
    return Metrics(await asyncio.to_thread(http_get, url))


@pytest.mark.parametrize("listener", ["nghttp2", "grpcio"])
@pytest.mark.with_workers
async def test_every_call_is_counted_once_under_its_status(listener):
    async with ScriptedUpstream() as upstream, Harness(upstream, listener=listener) as harness:
        gate = upstream.hold()
        calls = [harness.infer() for _ in range(5)]
        abandoned = harness.infer(request_for(b"other"))
        await until(lambda: harness.lookups() == 6)
        abandoned.cancel()
        await until(lambda: harness.counted("miss", "abandoned"))
        gate.open()
        await asyncio.gather(*calls)
        for _ in range(3):
            calls += [harness.infer() for _ in range(25)]
            calls += [harness.infer(control="no-store"), harness.infer(request_for(model="absent"))]
            sent = Counter(result.status for result in await asyncio.gather(*calls))
            sent["miss"] += 1
            metrics = await scrape(harness)
            for status, number in sent.items():
                assert metrics.total("infercache_requests_total", status=status) == number
                assert metrics.total(f"{DURATION}_count", status=status) == number
                assert metrics.total(f"{DURATION}_bucket", status=status, le="60.0") == number
                assert metrics.total(f"{DURATION}_sum", status=status) > 0
        assert sent == {"hit": 75, "coalesced": 4, "miss": 2, "bypass": 6}
        assert metrics.total(f"{DURATION}_count") == len(calls) + 1
        assert f"# TYPE {DURATION} histogram" in metrics.text
        assert metrics.total("infercache_saved_seconds_total", model="m") > 0


def test_untimed_calls_take_the_last_samples_time():
    durations = Durations()
    durations.sample(0.001, counted=1)
    durations.add(100.0)
    durations.sample(0.002, counted=11)
    durations.catch_up(12)
    counts, seconds = Durations.merged([durations])
    under = dict(zip((*BOUNDS, "all"), counts, strict=True))
    assert [under[bound] for bound in (0.0005, 0.001, 0.0025, 60.0, "all")] == [0, 9, 11, 11, 12]
    assert seconds == pytest.approx(100.013)


async def test_replicas_are_counted_by_state_even_with_the_sdk_disabled(monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    async with (
        ScriptedUpstream() as upstream,
        Harness(upstream, free_address(), free_address()) as harness,
    ):
        metrics = await scrape(harness)
    for state, number in (("reachable", 1), ("unreachable", 2)):
        assert metrics.total("infercache_upstream_replicas", state=state) == number
