"""Real Tritons change their models, and the gateway stops serving the old answers."""

import asyncio
import dataclasses
import time

import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from infercache.transport.methods import inference_method
from loadtest.testbed.calls import Client, infer_request, unseen
from loadtest.testbed.triton import Triton
from tests.support.harness import Harness
from tests.support.scripted import until
from tests.triton.models import RUNNING_TOTAL, X_TO_Y, ensemble, python_model

FLOATS = X_TO_Y.replace('"y" data_type: TYPE_INT32', '"y" data_type: TYPE_FP32')
ONE = np.ones(1, np.int32)
POLLS_IN_FIVE_SECONDS = 3  # one a second, less the time that they take

FLOATY = python_model(
    "floaty",
    FLOATS,
    """
    time.sleep(parameters.get("ms", 0) / 1000)
    if parameters.get("fail"):
        return pb.InferenceResponse(error=pb.TritonError("broken"))
    noise = np.random.uniform(0, parameters.get("noise", 0), 64)
    return reply(y=(inputs["x"][0] + noise).astype(np.float32))
    """,
)


def times(name, factor, versions=(1,)):
    return python_model(name, X_TO_Y, f'return reply(y=inputs["x"] * {factor})', versions)


@pytest.fixture(scope="module")
def first():
    with Triton([FLOATY, RUNNING_TOTAL], explicit=True) as server:
        yield server


@pytest.fixture(scope="module")
def second():
    with Triton([RUNNING_TOTAL], explicit=True) as server:
        yield server


@pytest.fixture
async def harness(first):
    async with Harness(first) as running:
        yield running


async def ask(harness, model, x=ONE, **parameters):
    request = infer_request(model, {"x": x}, parameters=parameters)
    return await harness.infer(request)


async def answer(harness, model):
    result = await ask(harness, model)
    return result.status, int(np.frombuffer(result.output, np.int32)[0])


async def load_through(harness, model, *servers):
    for server in servers:
        server.write(model)
    request = service_pb2.RepositoryModelLoadRequest(model_name=model.name)
    result = await harness.client.call(inference_method("RepositoryModelLoad"), request)
    assert result.body is not None, result.details


async def load_behind(harness, model, server):
    await asyncio.to_thread(server.load, model)
    for _ in range(POLLS_IN_FIVE_SECONDS):
        await harness.poll()


async def poll_when_counted(harness, model, *servers):
    """Triton has until the next poll to count a reply: a second in real use, but no time here."""
    for server in servers:
        await asyncio.to_thread(server.wait_until_counted, model)
    await harness.poll()


async def verify(harness, model, **parameters):
    harness.clock.advance(31)
    result = await ask(harness, model, **parameters)
    await harness.verified()
    return result


async def test_new_weights_through_the_gateway_are_served_at_once(harness, first):
    async def counted_answer(model):
        before = first.successes(model)
        answered = await answer(harness, model)
        await until(lambda: first.successes(model) > before)
        return answered

    await load_through(harness, times("step", 2), first)
    await load_through(harness, ensemble("whole", times("step", 2)), first)
    for factor in (2, 3):
        for model in ("step", "whole"):
            assert await counted_answer(model) == ("miss", factor)
            for _ in range(2):
                await harness.poll()
            assert await answer(harness, model) == ("hit", factor)
        if factor == 2:
            await load_through(harness, times("step", 3), first)


async def test_new_weights_behind_the_gateway_are_served_within_five_seconds(first):
    await asyncio.to_thread(first.load, times("behind", 2))
    upstreams = {"default": {"addresses": [first.address], "refresh_every": "1s"}}
    async with Harness(upstreams=upstreams, rule={"verify_every": "never"}) as harness:
        assert [await answer(harness, "behind") for _ in range(2)] == [("miss", 2), ("hit", 2)]
        # A first call that crosses a poll shows in the next, and a reload before then is unseen.
        await until(lambda: harness.has_seen_statistics_of("behind"))
        await asyncio.to_thread(first.load, times("behind", 3))
        deadline = time.monotonic() + 5
        while (await answer(harness, "behind"))[1] != 3:
            assert time.monotonic() < deadline
            await asyncio.sleep(0.05)


@pytest.mark.parametrize("polled", [True, False], ids=["polled", "between-polls"])
async def test_an_ensemble_follows_a_step_reloaded_behind_the_gateway(harness, first, polled):
    step, whole = f"step_{polled}", f"whole_{polled}"
    first.write(times(step, 2))
    await load_behind(harness, ensemble(whole, times(step, 2)), first)
    assert [await answer(harness, whole) for _ in range(2)] == [("miss", 2), ("hit", 2)]
    if polled:
        await harness.poll()
    await load_behind(harness, times(step, 3), first)
    assert await answer(harness, whole) == ("miss", 3)


async def test_a_new_latest_version_and_then_another_datatype(harness, first):
    model = times("growing", "self.version")
    await load_behind(harness, model, first)
    assert [await answer(harness, "growing") for _ in range(2)] == [("miss", 1), ("hit", 1)]
    await load_behind(harness, dataclasses.replace(model, versions=(2,)), first)
    assert [await answer(harness, "growing") for _ in range(2)] == [("miss", 2), ("hit", 2)]

    body = 'return reply(y=inputs["x"].astype(np.float32))'
    await load_through(harness, python_model("growing", FLOATS, body, (2,)), first)
    result = await ask(harness, "growing")
    assert (result.status, result.reply.outputs[0].datatype) == ("miss", "FP32")


async def test_a_random_model_is_bypassed(harness):
    await ask(harness, "floaty", noise=1.0)
    await verify(harness, "floaty", noise=1.0)
    result = await ask(harness, "floaty", noise=1.0)
    assert (result.status, result.reason) == ("bypass", "nondeterministic")


async def test_float_noise_inside_the_tolerance_is_not_purged(harness):
    stored = await ask(harness, "floaty", noise=1e-5)
    assert len(set(np.frombuffer(stored.output, np.float32))) > 1
    for _ in range(5):
        result = await verify(harness, "floaty", noise=1e-5)
        assert (result.status, result.output) == ("hit", stored.output)
    counts = harness.counts("floaty")
    assert (counts.verifications, counts.rotations) == ({"same": 5}, {})


async def test_a_slow_busy_model_with_failing_calls_is_not_purged(harness, first):
    await ask(harness, "floaty")
    polling = True

    async def keep_busy(fail):
        while polling:
            result = await ask(harness, "floaty", unseen(), ms=15, fail=fail)
            assert (result.body is None) == fail

    callers = [asyncio.create_task(keep_busy(n % 3 == 0)) for n in range(6)]
    for _ in range(50):
        await poll_when_counted(harness, "floaty", first)
        await asyncio.sleep(0.03)
    polling = False
    await asyncio.gather(*callers)
    for _ in range(2):
        await poll_when_counted(harness, "floaty", first)
    assert harness.counted("miss", model="floaty") > 10
    assert (await ask(harness, "floaty")).status == "hit"
    assert not harness.counts("floaty").rotations


async def test_a_sequence_stays_on_one_replica_unary_and_streamed(first, second):
    def step(sequence, number):
        flags = {"sequence_id": sequence, "sequence_start": number == 1}
        flags["sequence_end"] = number == 5
        return infer_request("running_total", {"x": ONE}, parameters=flags)

    def run(address, sequence):
        with Client(address) as client:
            replies = [client.infer(step(sequence, n)).reply for n in (1, 2)]
            replies += [r.infer_response for r in client.stream(step(sequence, n) for n in (3, 4))]
            replies.append(client.infer(step(sequence, 5)).reply)
        return [int(np.frombuffer(r.raw_output_contents[0], np.int32)[0]) for r in replies]

    async with Harness(first, second) as harness:
        for sequence in range(1, 25):
            totals = await asyncio.to_thread(run, harness.gateway.address, sequence)
            assert totals == [1, 2, 3, 4, 5]
    assert all(server.executions("running_total") for server in (first, second))


async def test_loads_go_to_both_and_a_rolling_change_is_bypassed_until_done(first, second):
    async with Harness(first, second) as harness:
        await load_through(harness, times("rolling", 2), first, second)
        assert all(server.statistics("rolling") for server in (first, second))
        assert [await answer(harness, "rolling") for _ in range(2)] == [("miss", 2), ("hit", 2)]
        await harness.verified()
        await harness.poll()

        await load_behind(harness, times("rolling", 3), first)
        for _ in range(2):
            await ask(harness, "rolling")
        await harness.verified()
        assert (await ask(harness, "rolling")).reason == "replicas-differ"

        await asyncio.to_thread(second.load, times("rolling", 3))
        seen = []
        for _ in range(5):
            seen.append(await answer(harness, "rolling"))
            harness.clock.advance(1)
            await poll_when_counted(harness, "rolling", first, second)
            await harness.verified()
        assert {value for _, value in seen} == {3}
        assert (seen[0][0], seen[-1][0]) == ("bypass", "hit")


async def test_a_name_that_triton_cuts_at_a_nul_is_not_cached_as_another_model(harness):
    for _ in range(2):
        answer = await ask(harness, "floaty\0x")
        assert answer.status == "bypass"
        await harness.poll()
