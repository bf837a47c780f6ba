"""What a model may hold, and what survives a flood."""

import pytest

from tests.capacity.calls import cached, pin, requests, send
from tests.support.harness import Harness

pytestmark = pytest.mark.with_workers


async def test_pins_and_a_reserve_survive_a_flood_of_ten_times_the_capacity(upstream):
    capacity, rules = 128 << 10, [{"match": "n", "reserve": "16KiB"}, {"match": "*"}]
    async with Harness(upstream, caches={"local": {"size": capacity}}, models=rules) as harness:
        *pinned, plain = requests("m", 4)
        reserved = requests("n", 8)
        for request in pinned:
            assert (await pin(harness, request)).details == ""
        await send(harness, [plain, *reserved])
        # Dear enough to outrank everything that is there.
        harness.set_cost(1e6, "flood")
        await send(harness, requests("flood", 80, capacity // 8))
        assert await cached(harness, [plain, *pinned, *reserved]) == [False] + [True] * 11
        assert harness.memory_used() <= capacity


@pytest.mark.parametrize("limit", [{"max_entries": 3}, {"max_size": "4KiB"}])
@pytest.mark.parametrize("when_full", ["evict", "keep"])
async def test_a_model_stays_within_its_limit(upstream, limit, when_full):
    rules = [{"match": "m", "when_full": when_full, **limit}, {"match": "*"}]
    async with Harness(upstream, models=rules) as harness:
        batch, others = requests("m", 6), requests("n", 4)
        results = await send(harness, others + batch)
        held = await cached(harness, batch)
        assert sum(held) == 3
        assert all(await cached(harness, others))
        if when_full == "keep":
            assert (held[:3], results[-1].reason) == ([True] * 3, "full")
        else:
            assert held[-1]
