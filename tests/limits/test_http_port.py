"""The HTTP port bounds its connections in number, bytes and time, and still answers probes."""

import asyncio
import contextlib

import pytest

from tests.support.harness import Harness
from tests.support.internals import set_seconds
from tests.support.scripted import until

PROBE = b"GET /livez HTTP/1.1\r\nHost: a\r\n"


class Peer(asyncio.Protocol):
    received, lost = b"", False

    def data_received(self, data):
        self.received += data

    def connection_lost(self, _error):
        self.lost = True


@pytest.fixture
async def send(upstream):
    async with Harness(upstream) as harness, contextlib.AsyncExitStack() as peers:
        host, _, port = harness.gateway.http_address.rpartition(":")

        async def connect_and_send(data):
            loop = asyncio.get_running_loop()
            transport, peer = await loop.create_connection(Peer, host, int(port))
            peers.callback(transport.abort)
            transport.write(data)
            return peer

        yield connect_and_send


def headers(count):
    return b"".join(b"x-%d: %b\r\n" % (number, b"a" * 8000) for number in range(count))


async def test_unfinished_headers_are_bounded(send):
    hog = await send(PROBE + headers(100))
    await until(lambda: hog.lost)
    assert not hog.received


@pytest.mark.parametrize(("path", "status"), [(b"/livez", b"200"), (b"/nothing", b"404")])
async def test_a_client_is_told_that_its_connection_serves_one_request(send, path, status):
    peer = await send(PROBE.replace(b"/livez", path) + headers(7) + b"\r\n")
    await until(lambda: peer.lost)
    assert peer.received.split()[1] == status
    assert b"Connection: close" in peer.received


async def test_idle_connections_give_way_to_a_probe(send):
    idle = [await send(b"") for _ in range(200)]
    probe = await send(PROBE + b"\r\n")
    await until(lambda: probe.received.endswith(b"live\n"))
    await until(lambda: sum(not peer.lost for peer in idle) == 127)
    assert not idle[-1].lost


@pytest.mark.parametrize("sent", [b"", PROBE])
async def test_a_connection_times_out(send, monkeypatch, sent):
    set_seconds(monkeypatch, "http connection", 0.05)
    peer = await send(sent)
    assert await until(lambda: peer.lost)
