"""Bad neighbours and a failing fleet of HTTP servers, beside one well-behaved client."""

import asyncio
import gzip
import random

import pytest
from aiohttp import web

from loadtest.testbed.wire import Wire
from tests.rest.clients import message
from tests.rest.http_server import HttpServer, status
from tests.support.scripted import Gate, until

LIMITS = {"queued_fills": 64, "message_size": "2MiB", "bytes_in_flight": "16MiB"}
ROUTES = [{"path": f"/{name}", "name": name} for name in ("healthy", "hung", "wordy", "deadly")]
CACHED, RELAYED = "/healthy", "/relayed/healthy"
BOMB = gzip.compress(bytes(8 << 20))


async def model(request):
    """`hung` never answers, `wordy` fails at length, `deadly` hangs up, `endless` never ends."""
    body, name = await request.read(), request.path.rpartition("/")[2]
    if name == "hung":
        await Gate().pass_through()
    if name == "wordy":
        return web.Response(status=500, body=b"e" * 70_000)
    if name == "deadly":
        request.transport.abort()
    if name == "endless":
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(bytes(1 << 18))
            await asyncio.sleep(0.01)
    return web.Response(body=b"answer to " + body)


class Neighbours:
    """Each method is one kind of trouble. None waits for the trouble to pass."""

    def __init__(self, rest, dice):
        self.rest, self.dice, self.connections = rest, dice, []

    async def _send(self, path, body=None, *lines, withheld=0):
        body = self.dice.randbytes(8) if body is None else body
        data = message(body, *lines, start=f"POST {path} HTTP/1.1")
        self.connections.append(connection := await self.rest.connect())
        connection.send(data[: len(data) - withheld])
        return connection

    def _either_way(self, name):
        return self.dice.choice([f"/{name}", f"/relayed/{name}"])

    async def flood_the_hung_model(self):
        for _ in range(self.dice.randrange(20, 80)):
            await self._send("/hung")

    async def send_large_calls_to_the_hung_model(self):
        for _ in range(2):
            await self._send(self._either_way("hung"), self.dice.randbytes(1 << 19))

    async def leave(self):
        while self.connections:
            self.connections.pop().writer.transport.abort()

    async def stall_an_upload(self):
        await self._send(self._either_way("healthy"), bytes(300_000), withheld=1000)

    async def never_read_a_download(self):
        await self._send("/relayed/endless")

    async def send_a_body_that_inflates(self):
        await self._send(CACHED, BOMB, "Content-Encoding: gzip")

    async def draw_a_huge_error(self):
        await self._send(self._either_way("wordy"))

    async def make_the_server_hang_up(self):
        await self._send(self._either_way("deadly"))


TROUBLES = [act for name, act in vars(Neighbours).items() if name[0] != "_"]


@pytest.mark.parametrize("seed", [1, 9])
async def test_a_well_behaved_client_of_a_healthy_route_sees_no_failure(seed, start, server):
    async def carry_on(*paths, wait=True):
        """Every trouble once, each followed by a call to each path."""
        for trouble in dice.sample(TROUBLES, len(TROUBLES)):
            await trouble(neighbours)
            for path in paths:
                body = b"%d" % dice.choice([dice.randrange(4), len(sent)])
                sent.append((body, call := rest.post(body, path=path)))
                if wait:
                    await until(call.done)

    async def poll_until(*reachable):
        while tuple(replica.reachable for replica in rest.replicas()) != reachable:
            await rest.poll()

    dice, sent = random.Random(seed), []
    async with HttpServer() as shaky, Wire(f"127.0.0.1:{shaky.port}") as wire:
        server.handler = shaky.handler = model
        urls = [f"http://{wire.address}", server.url]
        rest = await start({"urls": urls}, limits=LIMITS, routes=ROUTES)
        neighbours = Neighbours(rest, dice)

        # Until a probe shows it, a replica that loads may turn away a relayed call, but no fill.
        shaky.handler = shaky.health = status(503)
        assert [(await rest.post(body, path=CACHED)).code for body in (b"a", b"b")] == [200, 200]
        await carry_on(CACHED)
        await poll_until(False, True)
        await carry_on(CACHED, RELAYED)
        shaky.handler, shaky.health = model, status(200)
        await poll_until(True, True)
        await carry_on(CACHED, RELAYED)

        # Until a probe is missed, a call may be held on a frozen replica. It must not be lost.
        wire.freeze()
        await carry_on(RELAYED, wait=False)
        await poll_until(False, True)
        await carry_on(CACHED, RELAYED)
        wire.thaw()
        await until(lambda: all(call.done() for _, call in sent))

        got = [call.result().body for _, call in sent]
        assert got == [b"answer to " + body for body, _ in sent]
        await neighbours.leave()
        await until(lambda: sum(replica.in_flight for replica in rest.replicas()) <= 4)
