"""Identical calls in flight share one fill, whoever leaves and however it ends."""

import asyncio

import pytest
from grpc import StatusCode

from tests.support.harness import Harness, request_for
from tests.support.scripted import Gate, Step, until

pytestmark = [pytest.mark.both_front_ends, pytest.mark.over_routes]
ITS_OWN_WAY = pytest.mark.kserve_only("only the KServe protocol names a request so")


BY_EQUAL_BODIES = pytest.mark.not_over("as-it-came", why="an error is shared only if ids are equal")


def joined(front_end):
    """The status of a call that joined another. Rows that were not stored count as a miss."""
    return "miss" if front_end == "embeddings" else "coalesced"


async def join(harness, ids):
    """Starts a call for each id, and returns once they all wait. The first is the one sent."""
    before = harness.lookups()
    calls = [harness.infer(request_for(id=ids[0]))]
    await until(lambda: harness.lookups() == before + 1)
    calls += [harness.infer(request_for(id=each)) for each in ids[1:]]
    await until(lambda: harness.lookups() == before + len(ids))
    return calls


async def test_a_hundred_cold_calls_make_one_execution(harness, upstream, front_end):
    gate, ids = upstream.hold(), [f"caller-{n}" for n in range(100)]
    calls = await join(harness, ids)
    gate.open()
    results = await asyncio.gather(*calls)
    assert len(upstream.inferences) == 1
    assert [result.status for result in results] == ["miss"] + [joined(front_end)] * 99
    has_ids = front_end not in ("route", "embeddings", "chat")
    assert [result.reply.id for result in results] == (ids if has_ids else [""] * 100)
    assert {result.output for result in results} == {b"w1:x"}
    counted = harness.counted("miss"), harness.counted("coalesced")
    assert counted == ((100, 0) if front_end == "embeddings" else (1, 99))


async def test_the_rest_succeed_when_the_first_caller_cancels(harness, upstream):
    gate = upstream.hold()
    first, *rest = await join(harness, [str(n) for n in range(100)])
    await gate.reached()
    first.cancel()
    await until(lambda: harness.counted("miss", "abandoned"))
    gate.open()
    assert [result.output for result in await asyncio.gather(*rest)] == [b"w1:x"] * 99
    assert [call.cancelled for call in upstream.inferences] == [False]


async def test_a_fill_finishes_after_all_its_callers_leave(harness, upstream):
    gate = upstream.hold()
    calls = await join(harness, ["a", "b"])
    for call in calls:
        call.cancel()
    await until(lambda: harness.counted("miss", "abandoned") == 2)
    gate.open()
    await harness.filled()
    assert (await harness.infer()).status == "hit"
    assert len(upstream.inferences) == 1


async def test_a_fill_does_not_inherit_its_senders_deadline(harness, upstream):
    await harness.infer(timeout=30)
    assert upstream.inferences[0].time_left is None


async def test_an_abandoned_fill_is_cancelled_at_the_ceiling(upstream):
    async with Harness(upstream, limits={"fill_time": "10ms"}) as harness:
        gate = upstream.hold()
        call = harness.infer()
        await gate.reached()
        call.cancel()
        await until(lambda: upstream.inferences[0].cancelled and not harness.fills_in_flight())
        gate.open()
        assert (await harness.infer()).status == "miss"


@BY_EQUAL_BODIES
async def test_waiters_share_one_new_flight_after_a_transient_error(harness, upstream):
    gate = Gate()
    upstream.script(Step(gate, code=StatusCode.UNAVAILABLE, details="queue full"))
    first, *rest = await join(harness, list("01234"))
    gate.open()
    assert ((await first).code, (await first).reason) == (StatusCode.UNAVAILABLE, "error")
    assert [result.output for result in await asyncio.gather(*rest)] == [b"w1:x"] * 4
    assert len(upstream.inferences) == 2


@BY_EQUAL_BODIES
async def test_a_second_transient_error_is_final(harness, upstream):
    gate = Gate()
    upstream.script(*[Step(gate, code=StatusCode.INTERNAL, details="out of memory")] * 2)
    calls = await join(harness, list("01234"))
    gate.open()
    assert {result.details for result in await asyncio.gather(*calls)} == {"out of memory"}
    assert len(upstream.inferences) == 2


@BY_EQUAL_BODIES
async def test_an_error_about_the_request_is_shared_but_not_stored(harness, upstream):
    gate = Gate()
    upstream.script(Step(gate, code=StatusCode.INVALID_ARGUMENT, details="bad shape"))
    calls = await join(harness, list("01234"))
    gate.open()
    results = await asyncio.gather(*calls)
    assert {(r.code, r.details) for r in results} == {(StatusCode.INVALID_ARGUMENT, "bad shape")}
    assert len(upstream.inferences) == 1
    assert (await harness.infer()).status == "miss"


@pytest.mark.parametrize(
    ("sender", "details", "trailers"),
    [
        ("alice", "[request id: alice] bad shape", ()),
        pytest.param("", "[request id: <id_unknown>] bad shape", (), marks=ITS_OWN_WAY),
        pytest.param(
            "alice",
            "bad shape",
            (("grpc-status-details-bin", b"\x12\x05alice"),),
            marks=ITS_OWN_WAY,
        ),
    ],
)
async def test_an_error_that_may_quote_an_id_is_not_shared(
    harness, upstream, sender, details, trailers
):
    gate, code = Gate(), StatusCode.INVALID_ARGUMENT
    upstream.script(
        Step(gate, code=code, details=details, trailers=trailers),
        Step(code=code, details="[request id: bob] bad shape"),
    )
    first, second = await join(harness, [sender, "bob"])
    gate.open()
    assert (await first).details == details
    assert (await second).details == "[request id: bob] bad shape"


async def test_the_upstreams_metadata_reaches_only_the_caller_whose_call_was_sent(
    harness, upstream, front_end
):
    # Over HTTP, a CloudEvent is either not stored, or given each caller's id.
    gate, own = Gate(), "ce-id" if front_end in ("grpc", "rest") else "x-call"
    upstream.script(Step(gate, initial=(("x-pod", "a"),), trailers=((own, "first"),)))
    calls = await join(harness, ["first", "second"])
    gate.open()
    results = [*await asyncio.gather(*calls), await harness.infer()]
    early = "initial" if front_end == "grpc" else "trailers"  # HTTP has one set of headers
    seen = [(r.status, getattr(r, early).get("x-pod"), r.trailers.get(own)) for r in results]
    assert seen == [
        ("miss", "a", "first"),
        (joined(front_end), None, None),
        ("hit", None, None),
    ]


async def test_callers_with_other_credentials_share_nothing(harness, upstream):
    gate = upstream.hold()
    calls = [harness.infer(metadata=[("authorization", who)]) for who in "ab"]
    await gate.reached(2)
    gate.open()
    assert [result.status for result in await asyncio.gather(*calls)] == ["miss", "miss"]


async def test_a_fill_that_a_refresh_overtook_does_not_bring_the_old_answer_back(harness, upstream):
    gate = Gate()
    upstream.script(Step(gate))
    slow = harness.infer()
    await gate.reached()
    upstream.weights = b"w2:"
    harness.clock.advance(1)
    assert (await harness.infer(control="no-cache")).output == b"w2:x"
    gate.open()
    assert (await slow).output == b"w1:x"
    after = await harness.infer()
    assert (after.status, after.output) == ("hit", b"w2:x")


async def test_a_refresh_that_lands_last_replaces_an_earlier_fill(harness, upstream):
    gates = Gate(), Gate()
    upstream.script(*map(Step, gates))
    calls = [harness.infer()]
    await gates[0].reached()
    upstream.weights = b"w2:"
    harness.clock.advance(1)
    calls.append(harness.infer(control="no-cache"))
    await gates[1].reached()
    for gate, call in zip(gates, calls, strict=True):
        harness.clock.advance(1)
        gate.open()
        await call
    assert (await harness.infer()).output == b"w2:x"
