"""Tiers in every subset, through the gateway."""

import itertools

import grpc
import pytest
from structlog.testing import capture_logs

from infercache.errors import ConfigError
from tests.stores.patience import TIMEOUTS
from tests.support.harness import Harness
from tests.support.scripted import Gate, Step, until

NAMES = ("local", "disk", "redis")
SUBSETS = [subset for size in (1, 2, 3) for subset in itertools.combinations(NAMES, size)]


@pytest.fixture
def gateway(upstream, redis, tmp_path):
    def make(*tiers, folder="cache", clock=None, **rule):
        shared = redis.settings | TIMEOUTS
        caches = {"local": {}, "disk": {"path": tmp_path / folder}, "redis": shared}
        rule = {"ttl": "100s", "verify_every": "never", **rule}
        caches = {name: caches[name] for name in tiers}
        return Harness(upstream, caches=caches, tiers=tiers, rule=rule, clock=clock)

    return make


async def source(harness):
    """The tier and the age of the next answer, or its status if it has neither."""
    result = await harness.infer()
    assert result.output == b"w1:x"
    await harness.written()
    tier = result.trailers.get("infercache-tier")
    return (tier, int(result.trailers["infercache-age"])) if tier else result.status


@pytest.mark.parametrize("tiers", SUBSETS, ids=",".join)
@pytest.mark.with_workers
async def test_an_answer_is_read_through_and_promoted_with_its_times(gateway, upstream, tiers):
    async with gateway(*tiers) as first:
        assert [await source(first), await source(first)] == ["miss", (tiers[0], 0)]
    if tiers == ("local",):
        return
    first.clock.advance(60)
    folder = "empty" if "redis" in tiers else "cache"
    async with gateway(*tiers, folder=folder, clock=first.clock) as second:
        assert [await source(second), await source(second)] == [(tiers[-1], 60), (tiers[0], 60)]
        assert len(upstream.inferences) == 1
        second.clock.advance(40)
        assert await source(second) == "miss"


@pytest.mark.with_workers
async def test_an_answer_from_redis_reaches_the_disk_too(gateway):
    async with gateway("redis") as first, gateway(*NAMES, clock=first.clock) as second:
        await source(first)
        first.clock.advance(5)
        assert await source(second) == ("redis", 5)
        second.drop_from_memory()
        assert await source(second) == ("disk", 5)


@pytest.mark.with_workers
async def test_a_newer_answer_in_redis_wins_over_an_expired_one_nearer(gateway):
    async with (
        gateway(*NAMES, stale_if_error="1h") as first,
        gateway("redis", clock=first.clock, stale_if_error="1h") as second,
    ):
        await source(first)
        first.clock.advance(100)
        assert await source(second) == "miss"
        assert [await source(first), await source(first)] == [("redis", 0), ("local", 0)]


@pytest.mark.parametrize("tier", ["disk", "redis"])
async def test_no_reply_waits_for_a_write_but_draining_does(gateway, upstream, tier):
    async with gateway(tier) as harness:
        store, gate = harness.slow_store(), Gate()
        put_many = store.put_many

        async def held(*arguments):
            await gate.pass_through()
            await put_many(*arguments)

        store.put_many = held
        assert [(await harness.infer()).status for _ in range(2)] == ["miss", "hit"]
        await gate.reached()
        harness.before_flushing(gate.open)
    async with gateway(tier, clock=harness.clock) as harness:
        assert await source(harness) == (tier, 0)


@pytest.mark.parametrize("tier", ["disk", "redis"])
async def test_a_new_answer_that_is_too_large_still_displaces_the_old(gateway, upstream, tier):
    async with gateway(tier) as harness:
        await source(harness)
        harness.slow_store().max_entry_size = 1000
        upstream.weights = bytes(1000)
        newer = await harness.infer(control="no-cache")
        assert newer.reason == "too-large"
        await harness.written()
        assert (await harness.infer()).output == newer.output


@pytest.mark.usefixtures("no_generation_polls")
@pytest.mark.with_workers
async def test_without_memory_every_caller_gets_the_stale_answer_in_an_outage(gateway, upstream):
    async with gateway("disk", stale_if_error="1h") as harness:
        await source(harness)
        harness.clock.advance(100)
        gate = Gate()
        upstream.script(*[Step(gate, code=grpc.StatusCode.UNAVAILABLE)] * 8)
        first = harness.infer()
        await gate.reached()
        second = harness.infer()
        await until(lambda: harness.lookups() == 3)
        gate.open()
        assert [(await call).status for call in (first, second)] == ["stale", "stale"]


@pytest.mark.with_workers
async def test_a_purge_is_swept_from_the_file_and_outlasts_a_restart(gateway):
    async with gateway("disk") as harness:
        await source(harness)
        await harness.sweep_slow_tiers()
        assert harness.slow_store().occupancy.entries == 1
        harness.purge()
        await until(lambda: harness.slow_store().occupancy.entries == 0)
    async with gateway("disk") as harness:
        assert await source(harness) == "miss"


async def test_a_corrupt_file_costs_hits_and_is_logged(gateway, tmp_path):
    async with gateway("disk") as harness:
        await source(harness)
        with capture_logs() as logs:
            (tmp_path / "cache/entries.sqlite").write_bytes(b"\xff" * 50_000)
            assert [await source(harness), await source(harness)] == ["miss", ("disk", 0)]
        assert "store corrupt" in [line["event"] for line in logs]


async def test_a_folder_in_use_stops_start_up(gateway):
    async with gateway("disk") as first:
        with pytest.raises(ConfigError, match=r"caches\.disk: another gateway"):
            await gateway("disk").gateway.start()
        assert [await source(first), await source(first)] == ["miss", ("disk", 0)]


@pytest.mark.parametrize("folder", ["file/cache", "blocked"])
async def test_a_folder_that_cannot_be_written_stops_start_up(gateway, tmp_path, folder):
    """Not by permissions, which do not hold for root."""
    (tmp_path / "file").touch()
    (tmp_path / "blocked/entries.sqlite").mkdir(parents=True)
    with pytest.raises(ConfigError, match=rf"caches\.disk: .*{folder}"):
        await gateway("disk", folder=folder).gateway.start()
