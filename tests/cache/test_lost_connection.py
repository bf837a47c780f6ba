"""A server that drops its gRPC connection may have come back with other weights."""

import asyncio

import grpc
import pytest

from tests.support.harness import Harness
from tests.support.scripted import ScriptedUpstream, Step, until

pytestmark = pytest.mark.with_workers


@pytest.fixture
async def upstream():
    """It has no statistics, so nothing else shows that it restarted."""
    async with ScriptedUpstream(kind="kserve") as server:
        yield server


@pytest.fixture
async def restarted(upstream):
    """A gateway that stored one answer before its upstream restarted, between two polls."""
    async with Harness(upstream) as harness:
        await harness.infer()
        harness.clock.advance(1)
        await upstream.stop()
        await upstream.start()
        await until(harness.is_doubted, timeout=5)
        await harness.poll()
        await harness.gateway.settle()
        yield harness


@pytest.mark.parametrize(("weights", "status"), [(b"w1:", "hit"), (b"w2:", "miss")])
async def test_the_first_hit_waits_for_a_check(restarted, upstream, weights, status):
    upstream.weights = weights
    result = await restarted.infer()
    assert (result.status, result.output) == (status, weights + b"x")
    assert len(upstream.inferences) > 1 and not restarted.is_doubted()


async def test_a_model_that_is_gone_does_not_hit(restarted, upstream):
    upstream.script(*[Step(code=grpc.StatusCode.NOT_FOUND)] * 3)
    assert (await restarted.infer()).code == grpc.StatusCode.NOT_FOUND


async def test_a_hit_waits_for_a_server_that_hangs_for_half_its_deadline(restarted, upstream):
    gate = upstream.hold()
    async with asyncio.timeout(5):
        result = await restarted.infer(timeout=1)
    assert (result.status, result.output, gate.arrivals) == ("hit", b"w1:x", 1)
