"""Expired answers are served only where a rule allows it, and are labelled."""

import pytest
from grpc import StatusCode

from tests.support.harness import Harness
from tests.support.scripted import Gate, Step

pytestmark = [pytest.mark.both_front_ends, pytest.mark.over_routes]

REFUSALS = [
    Step(code=StatusCode.INVALID_ARGUMENT),
    Step(code=StatusCode.UNAUTHENTICATED),
    Step(code=StatusCode.PERMISSION_DENIED),
    pytest.param(
        Step(
            code=StatusCode.UNAVAILABLE, details="This protocol is restricted, expecting header 'k'"
        ),
        marks=pytest.mark.not_over(
            "route", "embeddings", "chat", "as-it-came", why="over HTTP, Triton refuses with 403"
        ),
    ),
]


@pytest.fixture
async def expired(upstream):
    """Makes a gateway whose one answer expired a second ago, with a minute of the given grace."""
    async with Harness(upstream) as harness:

        async def prepare(grace):
            harness.change_rule(ttl="10s", **{grace: "60s"})
            await harness.infer()
            harness.clock.advance(11)
            upstream.weights = b"w2:"
            return harness

        yield prepare


async def test_stale_answers_flow_during_one_refresh(expired, upstream):
    harness = await expired("stale_while_refresh")
    gate = upstream.hold()
    for _ in range(3):
        result = await harness.infer()
        assert (result.status, result.output) == ("stale", b"w1:x")
    gate.open()
    await harness.filled()
    result = await harness.infer()
    assert (result.status, result.output, len(upstream.inferences)) == ("hit", b"w2:x", 2)


@pytest.mark.parametrize("control", ["no-cache", "max-age=5"])
async def test_a_caller_can_refuse_a_stale_answer(expired, control):
    harness = await expired("stale_while_refresh")
    assert (await harness.infer(control=control)).output == b"w2:x"


@pytest.mark.parametrize("refusal", REFUSALS)
async def test_a_refused_refresh_ends_stale_serving(expired, upstream, refusal):
    harness = await expired("stale_while_refresh")
    upstream.script(refusal, refusal)
    assert (await harness.infer()).status == "stale"
    await harness.filled()
    assert (await harness.infer()).code == refusal.code


async def test_a_stale_answer_stands_in_through_an_outage_until_its_grace_ends(expired, upstream):
    harness = await expired("stale_if_error")
    await upstream.stop()
    await harness.poll()
    result = await harness.infer()
    assert (result.status, result.output) == ("stale", b"w1:x")
    harness.clock.advance(60)
    assert (await harness.infer()).code == StatusCode.UNAVAILABLE


@pytest.mark.parametrize("refusal", REFUSALS)
async def test_no_stale_answer_for_a_request_or_authorisation_error(expired, upstream, refusal):
    harness = await expired("stale_if_error")
    upstream.script(refusal)
    assert (await harness.infer()).code == refusal.code


async def test_no_stale_answer_after_a_purge(expired):
    harness = await expired("stale_while_refresh")
    harness.purge()
    assert (await harness.infer()).output == b"w2:x"


async def test_no_stale_answer_across_a_purge_during_the_call(expired, upstream):
    harness = await expired("stale_if_error")
    upstream.script(Step(gate=(gate := Gate()), code=StatusCode.UNAVAILABLE))
    call = harness.infer()
    await gate.reached()
    harness.purge()
    gate.open()
    assert (await call).code == StatusCode.UNAVAILABLE
