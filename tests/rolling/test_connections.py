"""When a gateway asks a client to move on, and when it must not."""

import asyncio
import contextlib

import ngh2
import pytest
from grpc import StatusCode

from infercache.transport.methods import MODEL_INFER
from tests.support.harness import AsyncClient, Harness, request_for
from tests.support.lull import wait_for_callers
from tests.support.raw_h2 import RawClient, frame
from tests.support.scripted import ScriptedUpstream, until

pytestmark = pytest.mark.parametrize("listener", ["nghttp2", "grpcio"])
REQUEST = frame(request_for().SerializeToString())
ECHO = "/test.Service/Echo"
GOAWAY = 7


@pytest.fixture
async def upstream():
    async def echo(context):
        while isinstance(message := await context.read(), bytes):
            await context.write(message)

    async with ScriptedUpstream() as server:
        server.handlers[ECHO] = echo
        yield server


async def test_an_old_connection_is_sent_away_and_its_calls_finish(upstream, listener):
    class Prompt(RawClient):
        """Calls before it reads, so that no GOAWAY can come first."""

        def connection_made(self, transport):
            super().connection_made(transport)
            self.call(MODEL_INFER, REQUEST)
            self.open(ECHO)

    gate = upstream.hold()
    async with (
        Harness(upstream, listener=listener, limits={"connection_age": "300ms"}) as harness,
        Prompt(harness.gateway.address) as raw,
    ):
        call, stream = raw.streams.values()
        await until(lambda: len(raw.seen(ngh2.GoAwayReceived)) == 2)  # the notice, then the last
        gate.open()
        raw.send(stream, frame(b"late"), end=True)
        assert ((await call.ended()).code, (await stream.ended()).code) == (0, 0)
        assert stream.data == frame(b"late")
        await until(lambda: raw.lost)


async def test_age_moves_a_client_to_a_gateway_that_came_later(upstream, listener):
    async with (
        Harness(upstream, listener=listener, limits={"connection_age": "300ms"}) as old,
        Harness(upstream, listener=listener) as new,
    ):
        gateways = iter([old.gateway, new.gateway])

        async def pipe(reader, writer):
            while data := await reader.read(65536):
                writer.write(data)
            writer.close()

        async def pipe_frames(reader, writer):
            """A GOAWAY waits for the first call, however long the client takes to make it."""
            with contextlib.closing(writer):
                while True:
                    header = await reader.readexactly(9)
                    payload = await reader.readexactly(int.from_bytes(header[:3]))
                    if header[3] == GOAWAY:
                        await until(old.lookups)
                    writer.write(header + payload)

        async def balance(reader, writer):
            """By connection, as a Kubernetes Service does."""
            address = next(gateways, new.gateway).address
            from_gateway, to_gateway = await asyncio.open_connection(*address.split(":"))
            pipes = pipe(reader, to_gateway), pipe_frames(from_gateway, writer)
            await asyncio.gather(*pipes, return_exceptions=True)

        service = await asyncio.start_server(balance, "127.0.0.1", 0)
        port = service.sockets[0].getsockname()[1]
        async with service, AsyncClient(f"127.0.0.1:{port}") as client, asyncio.timeout(20):
            while not new.lookups():
                assert (await client.infer()).output == b"w1:x"
        assert old.lookups()


async def test_a_client_that_pings_while_idle_stays_connected(upstream, listener):
    """gRPC servers by default hang up at the third ping, whether 10 s or 1 ms apart."""
    async with (
        Harness(upstream, listener=listener, limits={"connection_age": "never"}) as harness,
        RawClient(harness.gateway.address) as raw,
    ):
        for _ in range(2):
            for _ in range(50):
                await raw.ping()
            assert (await raw.call(MODEL_INFER, REQUEST).ended()).code == 0
        assert not raw.seen(ngh2.GoAwayReceived)


async def test_a_drain_under_load_cancels_no_call(upstream, listener):
    async with Harness(upstream, listener=listener) as harness:

        async def call_until_refused():
            while (code := (await harness.infer()).code) == StatusCode.OK:
                pass
            return code

        callers = [asyncio.create_task(call_until_refused()) for _ in range(32)]
        if listener == "grpcio":
            wait_for_callers(harness.listener, len(callers))
        await until(lambda: harness.lookups() > 100)
        await harness.gateway.drain()
        assert set(await asyncio.gather(*callers)) == {StatusCode.UNAVAILABLE}  # on reconnecting


async def test_new_clients_are_served_during_the_delay(upstream, listener):
    async with Harness(upstream, listener=listener, drain={"delay": "1h"}) as harness:
        running = asyncio.create_task(harness.gateway.run())
        harness.gateway.stop()
        await until(lambda: not harness.ready)
        assert (await harness.infer()).output == b"w1:x"
        assert not running.done()
        running.cancel()
        await asyncio.wait([running])


async def test_the_timeout_ends_a_call_that_hangs(upstream, listener):
    async with Harness(upstream, listener=listener, drain={"timeout": "50ms"}) as harness:
        gate, call = upstream.hold(), harness.infer()
        await gate.reached()
        await asyncio.wait_for(harness.gateway.drain(), 15)
        assert (await call).code == StatusCode.UNAVAILABLE
