"""An address that leads to several Memcached nodes is noticed; a restart is not taken for one."""

import asyncio
import contextlib
import itertools
import socket

import pytest

from infercache.errors import ConfigError
from infercache_backends.memcached import identity, node
from loadtest.testbed.memcached import Memcached
from loadtest.testbed.process import free_port
from tests.stores.patience import no_generation_polls  # noqa: F401
from tests.support.harness import FakeClock, Harness

pytestmark = pytest.mark.usefixtures("no_generation_polls")
CAUSE, FIX = "leads to several Memcached nodes", "list each node's own address"


class Service:
    """Sends each new connection to the next of its nodes, as a Kubernetes Service does."""

    def __init__(self, *nodes, host="127.0.0.1", port=None):
        self.host, self.port = host, port or free_port()
        self.address = f"{host}:{self.port}"
        self._ends = []
        self.lead_to(*nodes)

    def lead_to(self, *nodes):
        self._nodes = itertools.cycle(nodes)

    def drop_connections(self):
        while self._ends:
            self._ends.pop().transport.abort()

    async def _serve(self, reader, writer):
        async def copy(source, target):
            with contextlib.suppress(OSError), contextlib.closing(target):
                while data := await source.read(1 << 16):
                    target.write(data)

        self._ends.append(writer)
        with contextlib.suppress(OSError), contextlib.closing(writer):
            replies, commands = await asyncio.open_connection("127.0.0.1", next(self._nodes).port)
            await asyncio.gather(copy(reader, commands), copy(replies, writer))

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, self.host, self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.drop_connections()


@pytest.fixture
def first():
    with Memcached() as server:
        yield server


@pytest.fixture
def second():
    with Memcached() as server:
        yield server


@pytest.fixture
async def service(first):
    async with Service(first) as running:
        yield running


@pytest.fixture
def gateway(upstream, monkeypatch):
    """Its nodes are watched at every exchange, in place of every few seconds."""
    monkeypatch.setattr(node, "_WATCH_SECONDS", 0)
    monkeypatch.setattr(node, "_WATCH_SECONDS_WHILE_SEVERAL", 0)

    def gateway(*addresses, **settings):
        memcached = {"nodes": addresses, "connect_timeout": "30s", "socket_timeout": "30s"}
        return Harness(
            upstream,
            caches={"memcached": memcached},
            tiers=["local", "memcached"],
            rule={"verify_every": "never"},
            **settings,
        )

    return gateway


async def sync_until(harness, *, works):
    """Returns the problem that sharing generations then has."""
    async with asyncio.timeout(30):
        while bool(problem := await harness.sync()) == works:
            await asyncio.sleep(0.01)
    return problem


@pytest.mark.parametrize("beside_a_good_one", [False, True])
async def test_it_stops_start_up(gateway, service, first, second, beside_a_good_one):
    service.lead_to(first, second)
    with pytest.raises(ConfigError, match=f"{service.address}: .*{CAUSE}.*{FIX}.*nodes$"):
        await gateway(service.address, *[first.address] * beside_a_good_one).__aenter__()


@pytest.mark.parametrize("is_one_node", [False, True])
async def test_every_address_of_a_name_is_tried(
    gateway, service, first, second, monkeypatch, is_one_node
):
    loop = asyncio.get_running_loop()
    resolve = loop.getaddrinfo

    async def as_a_headless_service(host, port, **options):
        if port != service.port or host != "localhost":
            return await resolve(host, port, **options)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (f"127.0.0.{n}", port)) for n in "123"]

    monkeypatch.setattr(loop, "getaddrinfo", as_a_headless_service)
    async with Service(first if is_one_node else second, host="127.0.0.2", port=service.port):
        if is_one_node:
            async with gateway(f"localhost:{service.port}") as harness:
                assert await harness.sync() == ""
        else:
            with pytest.raises(ConfigError, match=CAUSE):
                await gateway(f"localhost:{service.port}").__aenter__()


async def test_a_purge_fails_once_a_second_node_has_joined(
    gateway, service, first, second, run, upstream, monkeypatch
):
    monkeypatch.setattr(node, "_WATCH_SECONDS", 3600)  # so the purge has to find out by itself
    async with gateway(service.address) as a:
        await a.infer()
        service.lead_to(second)
        async with gateway(service.address) as b:
            await b.infer()
            service.lead_to(first, second)
            upstream.weights = b"w2:"
            printed = await run(a, "purge", "m", status=1)
            assert (CAUSE in printed, FIX in printed) == (True, True), printed
            assert (await a.infer()).output == b"w2:x"

            service.lead_to(first)
            second.kill()
            monkeypatch.setattr(node, "_WATCH_SECONDS", 0)
            for each in (a, b):
                await sync_until(each, works=True)
            assert (await b.infer()).output == b"w2:x"


async def test_a_gateway_that_purges_nothing_notices_too(
    gateway, service, first, second, upstream, logs
):
    async with gateway(service.address, clock=(clock := FakeClock())) as harness:
        await harness.infer()
        service.lead_to(first, second)
        assert FIX in await sync_until(harness, works=False)
        assert any(CAUSE in event.get("problem", "") for event in logs)
        upstream.weights = b"w2:"
        clock.advance(31)
        await harness.sync()
        assert (await harness.infer()).output == b"w2:x"


async def test_a_name_that_moves_between_nodes_is_noticed_without_an_old_connection(
    gateway, service, first, second, run, upstream, monkeypatch
):
    async with gateway(service.address) as harness:
        await harness.infer()
        await harness.written()
        service.lead_to(second)
        service.drop_connections()
        upstream.weights = b"w2:"
        await sync_until(harness, works=True)
        await run(harness, "purge", "m")
        service.lead_to(first)
        service.drop_connections()
        assert CAUSE in await run(harness, "purge", "n", status=1)
        assert (await harness.infer()).output == b"w2:x"

        monkeypatch.setattr(identity, "_FORGET_SECONDS", 0.5)
        await sync_until(harness, works=True)
        assert (await harness.infer()).output == b"w2:x"


@pytest.mark.parametrize("event", ["restart", "flush", "rolling update"])
async def test_one_node_after_another_works(
    gateway, service, first, second, run, upstream, logs, event
):
    async with gateway(service.address) as a, gateway(service.address) as b:
        await b.infer()
        if event == "restart":
            first.kill()
            first.start()
        elif event == "flush":
            first.flush()
        else:
            service.lead_to(second)
            await sync_until(a, works=False)
            first.kill()
            await sync_until(a, works=True)
            await sync_until(b, works=True)
        await b.sync()
        await b.infer()
        upstream.weights = b"w2:"
        await run(a, "purge", "m")
        assert (await b.sync(), (await b.infer()).output) == ("", b"w2:x")
    changes = [each for each in logs if each["event"] == "store node changed"]
    assert {each["node"] for each in changes} == {service.address}
