"""Health, reflection and draining, through any listener."""

import asyncio

import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc import StatusCode

from infercache.transport.methods import INFERENCE_SERVICE
from infercache_protos import health, reflection
from tests.support.harness import AsyncClient, Harness
from tests.support.scripted import until

CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
Health = health.HealthCheckResponse


async def test_health_check(client):
    for service in ("", INFERENCE_SERVICE):
        result = await client.call(CHECK, health.HealthCheckRequest(service=service))
        assert Health.FromString(result.body).status == Health.SERVING
    unknown = await client.call(CHECK, health.HealthCheckRequest(service="other"))
    assert unknown.code == StatusCode.NOT_FOUND
    assert (await client.call(CHECK, b"\xff")).code == StatusCode.INVALID_ARGUMENT


async def test_a_watcher_hears_of_the_drain_and_does_not_hold_it_up(harness, client):
    watch = client.channel.unary_stream(WATCH, response_deserializer=Health.FromString)(b"")
    assert (await watch.read()).status == Health.SERVING
    draining = asyncio.create_task(harness.gateway.drain())
    assert (await watch.read()).status == Health.NOT_SERVING
    assert await watch.code() == StatusCode.UNAVAILABLE
    await draining


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
async def test_reflection_describes_every_service_that_it_lists(client, version):
    call = client.stream(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")

    async def ask(**question):
        await call.write(reflection.ServerReflectionRequest(**question).SerializeToString())
        return reflection.ServerReflectionResponse.FromString(await call.read())

    missing = await ask(file_containing_symbol="no.Such")
    assert missing.error_response.error_code == 5
    names = [each.name for each in (await ask(list_services="")).list_services_response.service]
    assert {INFERENCE_SERVICE, "grpc.health.v1.Health"} <= set(names)
    for name in names:
        pool, answer = DescriptorPool(), await ask(file_containing_symbol=name)
        for file in reversed(answer.file_descriptor_response.file_descriptor_proto):
            pool.AddSerializedFile(file)
        method = pool.FindServiceByName(name).methods[0]
        by_method = await ask(file_containing_symbol=method.full_name)
        assert by_method.file_descriptor_response == answer.file_descriptor_response


async def test_a_drain_finishes_calls_in_flight_and_takes_no_new_connection(harness, upstream):
    gate = upstream.hold()
    call, stream = harness.infer(), harness.client.stream("/test.Service/Echo")
    await gate.reached()
    await until(lambda: upstream.calls_to("/test.Service/Echo"))
    draining = asyncio.create_task(harness.gateway.drain())
    await until(lambda: harness.client.channel.get_state().name != "READY")  # GOAWAY
    await stream.write(b"late")
    assert await stream.read() == b"late"
    async with AsyncClient(harness.gateway.address) as newcomer:
        assert (await newcomer.call(CHECK)).code == StatusCode.UNAVAILABLE
    assert not draining.done()
    gate.open()
    await stream.done_writing()
    assert ((await call).output, await stream.code()) == (b"w1:x", StatusCode.OK)
    await draining


async def test_a_gateway_is_not_ready_before_it_listens(upstream):
    harness = Harness(upstream)
    start, seen = harness.listener.start, []

    async def watched(bound):
        seen.append(harness.ready)
        await start(bound)

    harness.listener.start = watched
    async with harness:
        assert (seen, harness.ready) == ([False], True)
