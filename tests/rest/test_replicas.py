"""Which replica a relayed inference goes to."""

import asyncio
import contextlib
import gzip
import json

import pytest

from loadtest.testbed.calls import set_parameters
from tests.rest.clients import body_for
from tests.rest.http_server import HttpServer
from tests.support.harness import request_for
from tests.support.scripted import Gate, ScriptedUpstream

IN_SHARED_MEMORY = body_for(outputs=[{"name": "y", "parameters": {"shared_memory_region": "r"}}])


def step_of(sequence):
    return body_for(parameters={"sequence_id": sequence})


@pytest.fixture
async def servers():
    async with HttpServer() as first, HttpServer() as second, HttpServer() as third:
        yield first, second, third


@pytest.fixture
async def fleet(start, servers):
    return await start([each.url for each in servers])


async def taker(servers, sending):
    """The place among `servers` of the only one that a request reaches."""
    before = [len(each.seen) for each in servers]
    assert (await sending).code == 200
    (place,) = (at for at, each in enumerate(servers) if len(each.seen) > before[at])
    return place


async def test_a_plain_inference_goes_to_the_least_busy(fleet, servers):
    gate = Gate()

    async def slowly(request):
        await gate.pass_through()
        return await servers[0].echo(request)

    for each in servers:
        each.handler = slowly
    first = fleet.post()
    await gate.reached()
    for each in servers:
        each.handler = each.echo
    bodies = [body_for(b"%d" % number) for number in range(6)]
    assert len({await taker(servers, fleet.post(body)) for body in bodies}) == 2
    gate.open()
    assert (await first).code == 200


async def test_a_sequence_keeps_to_one_replica_by_its_id_however_it_is_sent(fleet, servers):
    used = set()
    for sequence in [*range(1, 16), *"abcde"]:
        body = step_of(sequence)
        forms = [
            (body, {}),
            (body.replace(b"sequence_id", rb"s\u0065quence\u005Fid"), {}),
            (gzip.compress(body), {"Content-Encoding": "gzip"}),
            (body + b"\xff", {"Inference-Header-Content-Length": str(len(body))}),
            (body_for(bytes(50_000), parameters={"sequence_id": sequence}), {}),
        ]
        (place,) = {await taker(servers, fleet.post(*form)) for form in forms}
        used.add(place)
    assert len(used) > 1


async def test_shared_memory_is_used_where_its_client_registered_it(fleet, servers):
    register = fleet.post(b"{}", path="/v2/systemsharedmemory/region/r/register")
    place = await taker(servers, register)
    assert {await taker(servers, fleet.post(IN_SHARED_MEMORY)) for _ in range(4)} == {place}


@pytest.mark.parametrize("body", [step_of(7), IN_SHARED_MEMORY], ids=["sequence", "memory"])
async def test_neither_is_sent_again_when_its_connection_breaks(fleet, servers, body):
    async def hang_up(request):
        response = await servers[0].echo(request)
        request.transport.abort()
        return response

    await fleet.post(body)  # so that the next goes on a kept connection
    for each in servers:
        each.seen.clear()
        each.handler = hang_up
    assert (await fleet.post(body)).code == 503
    assert sum(len(each.seen) for each in servers) == 1


@pytest.fixture
async def grpc_ports():
    async with contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(ScriptedUpstream()) for _ in range(3)]


async def over_grpc(rest, grpc_ports, request):
    before = [len(each.inferences) for each in grpc_ports]
    assert (await rest.infer(request)).status == "bypass"
    (place,) = (at for at, each in enumerate(grpc_ports) if len(each.inferences) > before[at])
    return place


async def test_both_protocols_meet_the_same_server(start, servers, grpc_ports):
    ports = {"addresses": [each.address for each in grpc_ports], "urls": [s.url for s in servers]}
    rest = await start(upstreams={"default": ports})
    for sequence in range(1, 13):
        set_parameters(request := request_for(), {"sequence_id": sequence})
        place = await taker(servers, rest.post(step_of(sequence)))
        assert await over_grpc(rest, grpc_ports, request) == place
    set_parameters((request := request_for()).inputs[0], {"shared_memory_region": "r"})
    place = await over_grpc(rest, grpc_ports, request)
    assert await taker(servers, rest.post(IN_SHARED_MEMORY)) == place


async def test_a_sequence_stays_put_when_another_http_port_opens(start, servers, grpc_ports):
    late = HttpServer()
    servers = [*servers[:2], late]
    ports = {"addresses": [each.address for each in grpc_ports], "urls": [s.url for s in servers]}
    rest = await start(upstreams={"default": ports})

    async def places():
        await asyncio.gather(*(rest.post(step_of(sequence)) for sequence in range(1, 25)))
        seen = [{json.loads(s.body)["parameters"]["sequence_id"] for s in e.seen} for e in servers]
        return list(map(sorted, seen))

    before = await places()
    async with late:
        await rest.poll()
        assert await places() == before
        await asyncio.gather(*(rest.post(step_of(sequence)) for sequence in range(25, 65)))
        assert late.seen
