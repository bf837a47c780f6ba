"""Work that nobody waits for is bounded, and no model or replica holds the others up."""

import asyncio

import pytest
from grpc import StatusCode

from loadtest.testbed.wire import Wire
from tests.support.harness import Harness, request_for
from tests.support.internals import set_seconds
from tests.support.scripted import Gate, ScriptedUpstream, Step, until

pytestmark = [pytest.mark.both_front_ends, pytest.mark.over_routes]


@pytest.fixture
async def upstream():
    async with ScriptedUpstream(["m", "other"]) as server:
        yield server


async def send_in_turn(harness, upstream, count, model="m"):
    calls = []
    for number in range(count):
        before = len(upstream.inferences)
        calls.append(harness.infer(request_for(b"%d" % number, model=model)))
        await until(lambda before=before: len(upstream.inferences) > before)
    return calls


async def abandon(harness, calls):
    before = harness.counted("miss", "abandoned")
    for call in calls:
        call.cancel()
    await until(lambda: harness.counted("miss", "abandoned") == before + len(calls))


@pytest.mark.parametrize("order", [list, reversed])
async def test_only_the_oldest_few_abandoned_fills_run_on(harness, upstream, order):
    gate = upstream.hold()
    calls = await send_in_turn(harness, upstream, 20)
    await abandon(harness, list(order(calls)))
    expected = [False] * 4 + [True] * 16
    await until(lambda: [call.cancelled for call in upstream.inferences] == expected)
    gate.open()
    await harness.filled()
    statuses = [(await harness.infer(request_for(b"%d" % n))).status for n in range(6)]
    assert statuses == ["hit"] * 4 + ["miss"] * 2


async def test_a_fill_that_is_joined_again_no_longer_counts_as_abandoned(upstream, front_end):
    async with Harness(upstream, limits={"abandoned_fills": 1}) as harness:
        harness.set_cost(60)
        gate = upstream.hold()
        first, second = await send_in_turn(harness, upstream, 2)
        await abandon(harness, [second])
        retry = harness.infer(request_for(b"1"))
        await until(lambda: harness.lookups() == 3)
        await abandon(harness, [first])
        gate.open()
        assert (await retry).status == ("miss" if front_end == "embeddings" else "coalesced")
        assert [call.cancelled for call in upstream.inferences] == [False, False]


@pytest.mark.parametrize(
    ("limits", "named"),
    [
        ({"queued_fills": 8}, "queued_fills"),
        pytest.param(
            {"bytes_in_flight": "800KiB"},
            "bytes_in_flight",
            marks=pytest.mark.not_over(
                "embeddings", "chat", "as-it-came", why="JSON is several times as long"
            ),
        ),
    ],
)
async def test_a_hung_model_leaves_room_for_the_others(upstream, limits, named):
    def request(number, model="m"):
        return request_for(bytes([number]) * 100_000, model=model)

    limits = {**limits, "abandoned_fills": 100}
    async with Harness(upstream, limits=limits) as harness:
        gate = Gate()
        upstream.script(*[Step(gate)] * 6)
        for number in range(6):
            call = harness.infer(request(number))
            await gate.reached(number + 1)
            await abandon(harness, [call])
        refused = await harness.infer(request(6))
        assert (refused.code, refused.reason) == (StatusCode.RESOURCE_EXHAUSTED, "overloaded")
        assert f"limits.{named}" in refused.details
        assert (await harness.infer(request(6, "other"))).code == StatusCode.OK


async def test_refreshes_of_a_hung_model_are_bounded(upstream):
    async with Harness(upstream, rule={"ttl": "10s", "stale_while_refresh": "1h"}) as harness:
        requests = [request_for(b"%d" % number) for number in range(40)]
        await asyncio.gather(*map(harness.infer, requests))
        harness.clock.advance(11)
        upstream.hold()
        results = await asyncio.gather(*map(harness.infer, requests))
        assert {result.status for result in results} == {"stale"}
        assert harness.fills_in_flight() == 32


async def test_a_retry_joins_a_slow_fill_but_not_a_stuck_one(harness, upstream):
    harness.set_cost(10)
    upstream.script(Step(Gate()))
    await abandon(harness, await send_in_turn(harness, upstream, 1))
    harness.clock.advance(29)
    retry = harness.infer(request_for(b"0"))
    await until(lambda: harness.lookups() == 2)
    await abandon(harness, [retry])
    assert len(upstream.inferences) == 1
    harness.clock.advance(2)
    assert (await harness.infer(request_for(b"0"))).status == "miss"


@pytest.fixture
async def fleet(upstream):
    """A gateway over two replicas, of which the first is frozen."""
    async with Wire(upstream.address) as frozen, Harness(frozen, upstream) as harness:
        frozen.freeze()
        yield harness


balanced_by_each_worker = pytest.mark.one_worker("each worker balances its own calls")


async def stick_on_the_frozen_replica(fleet):
    for number in range(2):
        request = request_for(b"%d" % number)
        call = fleet.infer(request)
        await until(lambda call=call: call.done() or fleet.calls_at_first_replica())
        if not call.done():
            return request, call
    raise AssertionError("no call went to the frozen replica")


@pytest.mark.kserve_only("an HTTP server that is busy is not probed")
@balanced_by_each_worker
@pytest.mark.not_over("as-it-came", why="the wire is in front of the gRPC port alone")
async def test_a_caller_that_waits_on_a_frozen_replica_is_answered_by_another(fleet, monkeypatch):
    request, call = await stick_on_the_frozen_replica(fleet)
    poll = asyncio.create_task(fleet.poll())
    await until(lambda: fleet.calls_at_first_replica() > 1)
    set_seconds(monkeypatch, "poll's patience", 60)  # the first unanswered question is enough
    await until(call.done)
    poll.cancel()
    assert call.result().output == b"w1:" + request.raw_input_contents[0]


@balanced_by_each_worker
@pytest.mark.not_over("as-it-came", why="the wire is in front of the gRPC port alone")
async def test_retries_reach_the_healthy_replica_before_any_poll(fleet):
    request, call = await stick_on_the_frozen_replica(fleet)
    await abandon(fleet, [call])
    fleet.set_cost(1)
    fleet.clock.advance(4)
    assert (await fleet.infer(request)).status == "miss"


@balanced_by_each_worker
@pytest.mark.not_over("as-it-came", why="the wire is in front of the gRPC port alone")
async def test_a_frozen_replica_does_not_look_idle_once_its_callers_have_left(upstream):
    async with (
        Wire(upstream.address) as frozen,
        Harness(frozen, upstream, limits={"abandoned_fills": 0}) as fleet,
    ):
        frozen.freeze()
        _, call = await stick_on_the_frozen_replica(fleet)
        await abandon(fleet, [call])
        await fleet.filled()
        for number in range(4):
            assert (await fleet.infer(request_for(b"new %d" % number))).status == "miss"
