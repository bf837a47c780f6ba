"""Gateways on one real Redis, or on Memcached, share answers and purges, whatever happens to it.

The upstream's weights change with no sign, so an old answer shows that a purge was undone.
"""

import asyncio

import grpc
import pytest

from tests.support.internals import GENERATION_POLL_SECONDS
from tests.support.scripted import until

OLD, NEW = b"w1:x", b"w2:x"
OK, UNAVAILABLE = grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE
TOKENS = "infercache:generations"


async def warm_pair(fleet, **options_of_b):
    a, b = await fleet.join(), await fleet.join(**options_of_b)
    assert await a.ask() == ("miss", OLD)
    assert await b.ask() == ("hit", OLD)
    return a, b


async def purge(fleet, member, expected=OK):
    fleet.upstream.weights = b"w2:"
    fleet.clock.advance(0.01)
    result = await member.admin_purge()
    assert result.code == expected, result.details
    return result


async def token_after_the_next_poll(member):
    """Of those that the gateway begins by itself."""
    tokens = []
    member.after_each_sync(lambda: tokens.append(member.token))
    return (await until(lambda: tokens))[0]


async def answers(*members):
    return {(await member.ask())[1] for member in members}


@pytest.mark.parametrize("upstream", ["triton", "kserve"], indirect=True)
@pytest.mark.with_workers
@pytest.mark.either_store
async def test_a_miss_on_one_is_a_hit_on_the_other_until_a_purge_reaches_it(polling_fleet):
    a, b = await polling_fleet.join(), await polling_fleet.join()
    assert await a.ask() == ("miss", OLD)
    assert [(await b.infer()).trailers["infercache-tier"] for _ in "12"] == [
        polling_fleet.tier,
        "local",
    ]
    await purge(polling_fleet, a)
    assert await token_after_the_next_poll(b) == a.token
    assert GENERATION_POLL_SECONDS <= 1, "a purge must reach every gateway within 2 s"
    assert [await b.ask(), await a.ask()] == [("miss", NEW), ("hit", NEW)]


@pytest.mark.parametrize("loss", [("FLUSHALL",), ("HDEL", TOKENS, "m"), ("HSET", TOKENS, "m", "?")])
async def test_a_purge_holds_though_its_token_is_lost_before_the_other_hears(fleet, loss):
    a, b = await warm_pair(fleet)
    await purge(fleet, a)
    assert fleet.command("HEXISTS", TOKENS, "m")
    fleet.command(*loss)
    await b.sync()
    assert await answers(b, a, await fleet.join()) == {NEW}
    await fleet.settle()


@pytest.mark.parametrize("who", ["the same", "one started since", "all restarted"])
async def test_a_snapshot_from_before_a_purge_does_not_undo_it(fleet, who):
    a, b = await warm_pair(fleet)
    fleet.command("SAVE")
    retired = a.token
    await purge(fleet, a)
    await b.sync()
    if who != "the same":
        await a.stop()
        await b.stop()
    if who == "one started since":
        await fleet.join()
    await fleet.restart_redis()
    if who == "all restarted":
        await fleet.join()
    await fleet.settle()
    running = [member for member in fleet.members if member.running]
    assert retired not in {member.token for member in running}
    assert await running[-1].ask() == ("miss", NEW)
    assert await answers(*running) == {NEW}


async def test_a_gateway_that_missed_two_purges_does_not_adopt_the_first_from_a_snapshot(fleet):
    a, b = await warm_pair(fleet)
    await a.admin_purge()
    assert await a.ask() == ("miss", OLD)
    fleet.command("SAVE")
    await purge(fleet, a)
    await fleet.restart_redis()
    await b.sync()
    assert await b.sync() == ""
    assert await b.ask() == ("miss", NEW)


async def test_a_restart_that_loses_nothing_keeps_the_cache(fleet):
    a, b = await warm_pair(fleet)
    fleet.command("SAVE")
    await fleet.restart_redis()
    await fleet.settle()
    assert {await each.ask() for each in (a, b, await fleet.join())} == {("hit", OLD)}


async def test_a_purge_that_cannot_reach_redis_says_so_and_is_written_later(fleet):
    a, b = await warm_pair(fleet)
    fleet.command("SAVE")
    await asyncio.to_thread(fleet.redis.kill)
    try:
        assert "on this gateway only" in (await purge(fleet, a, UNAVAILABLE)).details
        assert await a.ask() == ("miss", NEW)
    finally:
        await asyncio.to_thread(fleet.redis.start)
    await fleet.restart_redis()
    await fleet.settle()
    assert await answers(b, a) == {NEW}


@pytest.mark.parametrize("flushed", [False, True])
@pytest.mark.either_store
async def test_a_purge_written_late_does_not_undo_a_newer_one(fleet, flushed):
    a, b = await warm_pair(fleet)
    fleet.cut_off(a)
    assert (await a.admin_purge()).code == UNAVAILABLE
    assert await a.ask() == ("miss", OLD)
    await purge(fleet, b)
    if flushed:
        fleet.lose_generations()
    await fleet.let_back(a)
    await a.sync()
    assert await answers(a) == {NEW}
    await fleet.settle()
    assert await answers(b, a) == {NEW}


@pytest.mark.either_store
async def test_a_rotation_not_yet_written_does_not_undo_a_newer_purge(fleet):
    a, b = await warm_pair(fleet)
    a.purge()
    assert await a.ask() == ("miss", OLD)
    await purge(fleet, b)
    await fleet.settle()
    assert await answers(b, a) == {NEW}


async def test_a_purge_reaches_the_others_while_redis_is_full(fleet):
    a, b = await warm_pair(fleet)
    fleet.command("HDEL", TOKENS, "n")  # making this one anew fails, and must not hold up the purge
    fleet.command("CONFIG", "SET", "maxmemory", 1)
    assert "maxmemory" in (await purge(fleet, a, UNAVAILABLE)).details
    await b.sync()
    assert await b.ask() == ("miss", NEW)
    await b.sync()
    assert await b.ask() == ("hit", NEW)

    fleet.upstream.weights = b"w3:"
    assert (await a.admin_purge()).code == UNAVAILABLE
    fleet.command("CONFIG", "SET", "maxmemory", 0)
    await b.sync()
    assert await answers(b) == {b"w3:x"}
    await fleet.settle()


@pytest.mark.with_workers
@pytest.mark.either_store
async def test_unconfirmed_for_30_seconds_only_younger_answers_are_served(fleet):
    a = await fleet.join(rule={"verify_every": "never"})
    await a.ask(b"older")
    fleet.cut_off(a)
    fleet.clock.advance(20)
    await a.sync()
    assert [(await a.ask(data))[0] for data in (b"older", b"younger")] == ["hit", "miss"]
    fleet.clock.advance(11)
    await a.sync()
    assert [(await a.ask(data))[0] for data in (b"older", b"younger")] == ["miss", "hit"]
    fleet.clock.advance(31)
    await fleet.let_back(a)
    await a.sync()
    assert (await a.ask(b"younger"))[0] == "hit"


async def test_a_redis_that_hangs_does_not_put_off_the_limit_on_age(fleet):
    a = await fleet.join()
    fleet.redis.freeze()
    try:
        fleet.clock.advance(30)
        polling = asyncio.create_task(a.sync())
        await until(lambda: a.age_limit() == 30)
        assert not polling.done()
    finally:
        fleet.redis.thaw()
    assert await polling == ""
    assert a.age_limit() > 30


@pytest.mark.parametrize("b_differs", [{"skew": 600}, {"skew": -600}, {"rules": ["-info"]}])
@pytest.mark.either_store
async def test_purges_pass_both_ways_between_unlike_gateways(fleet, b_differs):
    a, b = await warm_pair(fleet, **b_differs)
    for purger, other in ((a, b), (b, a), (a, b)):
        before = other.token
        assert (await purger.admin_purge()).code == OK
        await other.sync()
        assert other.token == purger.token != before
    await fleet.settle()


@pytest.mark.either_store
async def test_two_purges_at_once_converge(fleet):
    a, b = await warm_pair(fleet)
    await asyncio.gather(purge(fleet, a), purge(fleet, b))
    await fleet.settle()
    assert [await a.ask(), await b.ask()] == [("miss", NEW), ("hit", NEW)]


@pytest.mark.either_store
async def test_gateways_that_start_together_agree_at_once(fleet):
    a, b = await asyncio.gather(fleet.join(), fleet.join())
    assert [await a.ask(), await b.ask()] == [("miss", OLD), ("hit", OLD)]


@pytest.mark.parametrize("upstream", ["triton", "kserve"], indirect=True)
@pytest.mark.either_store
async def test_purge_all_covers_models_that_only_others_have_met(fleet):
    a, b = await fleet.join(), await fleet.join()
    await b.ask(model="m")
    await b.ask(model="n")
    fleet.upstream.weights = b"w2:"
    assert (await a.admin_purge(all=True)).code == OK
    await b.sync()
    assert [await b.ask(model=name) for name in "mn"] == [("miss", NEW)] * 2
