"""The disk tier outlasts a gateway, but not a purge, nor a reload while it was down."""

import asyncio
import time

import grpc
import numpy as np
import pytest

from loadtest.testbed.calls import infer_request
from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.triton import Triton
from tests.support.harness import AsyncClient, Harness
from tests.support.scripted import ScriptedModel
from tests.triton.models import X_TO_Y, python_model

OLD, NEW = b"w1:x", b"w2:x"
EITHER_RULE = pytest.mark.parametrize("every", ["30s", "never"])


@pytest.fixture
def disk(tmp_path):
    return {"disk": {"path": str(tmp_path), "size": "64MiB"}}


@pytest.fixture
def restart(polling_fleet, disk):
    async def stop_and_start(**rule):
        for member in polling_fleet.members:
            await member.stop()
        return await polling_fleet.join(caches=disk, rule=rule)

    return stop_and_start


async def test_a_purge_outlasts_a_restart(restart, upstream):
    gateway = await restart()
    await gateway.ask()
    gateway = await restart()
    assert await gateway.ask() == ("hit", OLD)
    assert (await gateway.admin_purge()).code == grpc.StatusCode.OK
    assert (await (await restart()).ask())[0] == "miss"


@EITHER_RULE
@pytest.mark.parametrize("upstream", ["kserve"], indirect=True)
async def test_without_statistics_one_answer_vouches_for_the_rest(restart, upstream, every):
    gateway = await restart(verify_every=every)
    for data in (b"x", b"y"):
        await gateway.ask(data)
    gateway = await restart(verify_every=every)
    assert [(await gateway.ask(data))[0] for data in (b"x", b"y")] == ["hit", "hit"]
    assert len(upstream.inferences) == 3
    upstream.weights = b"w2:"
    gateway = await restart(verify_every=every)
    assert [await gateway.ask(), await gateway.ask(b"y")] == [("miss", NEW), ("miss", b"w2:y")]


async def test_a_run_that_checked_nothing_does_not_vouch_for_the_next(restart, upstream):
    gateway = await restart()
    await gateway.ask()
    await gateway.stop()
    upstream.weights, upstream.models["m"] = b"w2:", ScriptedModel()
    upstream.models["m"].successes["1"] = 5
    await restart()
    assert await (await restart()).ask() == ("miss", NEW)


@pytest.mark.parametrize("upstream", ["kserve"], indirect=True)
async def test_a_random_model_that_is_never_verified_stays_cached(restart, upstream):
    model = upstream.models["m"]
    compute = model.compute
    model.compute = lambda request, _: compute(request, b"%d" % len(upstream.inferences))
    await (await restart(verify_every="never")).ask()
    gateway = await restart(verify_every="never")
    assert [(await gateway.ask())[0] for _ in "12"] == ["miss", "hit"]


def times(factor):
    return python_model("times", X_TO_Y, f'return reply(y=inputs["x"] * {factor})')


@pytest.fixture(scope="module")
def triton():
    with Triton([times(2)], explicit=True) as server:
        yield server


async def ask(client):
    result = await client.infer(infer_request("times", {"x": np.ones(1, np.int32)}))
    return result.status, int(np.frombuffer(result.output, np.int32)[0])


async def reload(triton, factor, direct_calls=0):
    await asyncio.to_thread(triton.load, times(factor))
    async with AsyncClient(triton.address) as direct:
        for _ in range(direct_calls):
            await ask(direct)


@EITHER_RULE
async def test_triton_reloaded_while_the_gateway_was_down(triton, disk, every):
    async def one_run():
        rule, tiers = {"verify_every": every}, ["local", "disk"]
        async with Harness(triton, rule=rule, caches=disk, tiers=tiers, clock=time.time) as gateway:
            answer = await ask(gateway)
            return *answer, await asyncio.to_thread(triton.executions, "times")

    await reload(triton, 2)
    assert await one_run() == ("miss", 2, 1)
    assert await one_run() == ("hit", 2, 1)
    # The count is below the saved one, then equal to it, then past it.
    for factor, direct_calls in ((3, 0), (4, 1), (5, 9)):
        await reload(triton, factor, direct_calls)
        assert (await one_run())[:2] == ("miss", factor)
    *_, count = await one_run()  # the call that found the change had a retired key
    assert await one_run() == ("hit", 5, count)


async def test_triton_reloaded_after_the_gateway_was_killed(triton, disk):
    await reload(triton, 6)
    config = {
        "caches": disk,
        "tiers": ["disk"],
        "models": [{"match": "*", "verify_every": "never"}],
    }
    # A reading that it saved could give the reload away, and the old answer would not be looked up.
    no_polls = {"INFERCACHE_UPSTREAMS_DEFAULT_REFRESH_EVERY": "1d"}
    with GatewayProcess("--upstream", triton.address, config=config, env=no_polls) as process:
        async with AsyncClient(process.address) as client:
            assert await ask(client) == ("miss", 6)
            process.wait_for(
                lambda: not process.metrics().total("infercache_tier_queued_bytes"), "the write"
            )
            assert await ask(client) == ("hit", 6)
        process.process.kill()
    await reload(triton, 7, direct_calls=3)
    async with Harness(triton, clock=time.time, **config) as gateway:
        assert await ask(gateway) == ("miss", 7)
        assert gateway.slow_tier_hits() == 1, "the old answer was there to be served"
