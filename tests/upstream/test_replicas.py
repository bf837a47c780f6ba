"""Replicas come and go behind one name, and calls that hold state stay where it is."""

import pytest

from infercache.transport.methods import inference_method
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream


@pytest.fixture
async def pods():
    async with (
        ScriptedUpstream() as one,
        ScriptedUpstream(host="127.0.0.2", port=one.port) as other,
    ):
        yield one, other


@pytest.fixture
async def harness(pods):
    async with Harness(f"pods:{pods[0].port}", hosts={"pods": [pods[0].host]}) as running:
        yield running


async def resolve_to(harness, *pods):
    harness.hosts["pods"] = [pod.host for pod in pods]
    await harness.poll()


async def spread(harness, pods, requests=None):
    """How many of some calls each pod gets."""
    for pod in pods:
        pod.calls.clear()
    for request in requests or [request_for()] * 4:
        assert (await harness.infer(request, control="no-store")).output == b"w1:x"
    return [len(pod.inferences) for pod in pods]


@pytest.mark.with_workers
async def test_traffic_follows_the_name(harness, pods):
    assert await spread(harness, pods) == [4, 0]
    await resolve_to(harness, *pods)
    assert await spread(harness, pods) == [2, 2]
    await resolve_to(harness, pods[1])
    assert await spread(harness, pods) == [0, 4]
    await resolve_to(harness)
    assert await spread(harness, pods) == [0, 4]


@pytest.mark.with_workers
async def test_a_dead_pod_loses_its_traffic_while_still_listed(harness, pods):
    await resolve_to(harness, *pods)
    await pods[0].stop()
    await harness.poll()
    assert await spread(harness, pods) == [0, 4]


async def test_a_miss_moves_on_from_a_replica_lost_mid_call(harness, pods):
    await resolve_to(harness, *pods)
    gate = pods[0].hold()
    calls = [harness.infer(request_for(data)) for data in (b"a", b"b")]
    await gate.reached()
    # The connection drops with no status, as when the process is killed.
    harness.replicas()[0].close()
    assert [(await call).output for call in calls] == [b"w1:a", b"w1:b"]
    assert len(pods[1].inferences) == 2


async def test_a_second_replica_takes_no_live_sequence_from_the_first(harness, pods):
    steps = [request_for(parameters={"sequence_id": {"int64_param": n}}) for n in range(1, 21)]
    await spread(harness, pods, steps)
    await resolve_to(harness, *pods)
    assert await spread(harness, pods, steps) == [20, 0]


@pytest.mark.with_workers
async def test_shared_memory_is_used_where_it_was_registered(harness, pods):
    async def register(context):
        await context.read()
        await context.write(b"")

    path = inference_method("SystemSharedMemoryRegister")
    for pod in pods:
        pod.handlers[path] = register
    await resolve_to(harness, *pods)
    await harness.client.call(path)
    expected = [6 * len(pod.calls_to(path)) for pod in pods]
    request = request_for()
    request.inputs[0].parameters["shared_memory_region"].string_param = "region"
    assert await spread(harness, pods, [request] * 6) == expected
