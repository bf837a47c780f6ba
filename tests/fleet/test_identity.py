"""Gateways on one store share answers only if their upstreams have the same identity."""

import contextlib

import pytest

from infercache_protos import admin
from loadtest.testbed.memcached import Memcached
from loadtest.testbed.redis import Redis
from tests.capacity.calls import ask
from tests.stores.patience import TIMEOUTS
from tests.support.harness import FakeClock, Harness, request_for
from tests.support.scripted import ScriptedModel, ScriptedUpstream

pytestmark = [
    pytest.mark.both_front_ends,
    pytest.mark.over_routes,
    pytest.mark.not_over(
        "embeddings", "chat", "as-it-came", why="these are slow, and no API sees identity"
    ),
]


@pytest.fixture(params=["redis", "memcached"])
def caches(request):
    with {"redis": Redis, "memcached": Memcached}[request.param]() as store:
        own = {
            "host": "127.0.0.1",
            "port": store.port,
            "socket_timeout": TIMEOUTS["socket_timeout"],
        }
        yield {request.param: own}


@pytest.fixture
async def start(caches):
    """Starts a gateway on the shared store, before this server."""
    clock = FakeClock()
    async with contextlib.AsyncExitStack() as stack:

        async def starter(server, identity=None, **settings):
            upstream = {"addresses": [server.address], "identity": identity}
            settings = {"caches": caches, "tiers": ["local", *caches], **settings}
            harness = Harness(server, clock=clock, upstreams={"default": upstream}, **settings)
            return await stack.enter_async_context(harness)

        yield starter


@pytest.fixture
async def servers():
    async with ScriptedUpstream(weights=b"a:") as first, ScriptedUpstream(weights=b"b:") as second:
        yield first, second


async def outputs(*gateways):
    found = []
    for gateway in gateways:
        found.append((await gateway.infer()).output)
        await gateway.written()
    return found


async def test_unrelated_servers_share_nothing(start, servers):
    assert await outputs(*[await start(each) for each in servers]) == [b"a:x", b"b:x"]


async def test_one_identity_shares_answers_between_addresses(start, servers):
    assert await outputs(*[await start(each, "prod") for each in servers]) == [b"a:x", b"a:x"]


@pytest.mark.parametrize(("machine", "second"), [("one", b"a:x"), ("another", b"b:x")])
async def test_sidecars_share_only_on_one_machine(start, servers, monkeypatch, machine, second):
    server, gateways = servers[0], []
    for name in ("one", machine):
        monkeypatch.setattr("socket.gethostname", lambda name=name: name)
        gateways.append(await start(server))
    assert await outputs(gateways[0]) == [b"a:x"]
    server.weights = b"b:"
    assert await outputs(gateways[1]) == [second]


@pytest.mark.kserve_only("the purge names a request")
@pytest.mark.parametrize("purge", ["model", "request", "tenant"])
async def test_a_purge_reaches_gateways_of_every_identity(start, servers, purge):
    gateways = [await start(each, tenant_header="x-org") for each in servers]
    tenant = [{"name": "x-org", "value": "red"}]
    call = {"request": request_for(), "metadata": tenant}
    fields = {"model": {}, "request": {"call": call}, "tenant": {"tenant": "red"}}[purge]
    for _ in range(2):
        for expected in ("miss", "hit"):
            assert (await gateways[1].infer(metadata=[("x-org", "red")])).status == expected
        assert (await ask(gateways[0], "Purge", admin.PurgeRequest(model="m", **fields))).body
        await gateways[1].sync()


async def test_a_recording_replays_on_another_machine_with_another_hash(
    start, servers, monkeypatch
):
    recorder = await start(servers[0], key_hash="sha256")
    await outputs(recorder)
    await recorder.save()
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    assert await outputs(await start(servers[1], offline=True)) == [b"a:x"]


@pytest.mark.kserve_only("a route has no config")
async def test_configs_that_hold_the_same_bytes_in_another_order_have_two_keys(start, servers):
    for server, name in zip(servers, (b"m-01-12.onnx", b"m-12-01.onnx"), strict=True):
        server.models["m"] = ScriptedModel()

        async def config(context, name=name):
            unknown = b"\xfa\x07%c%b" % (len(name), name)  # in a field that the gateway lacks
            await context.write(b"\n%c%b" % (len(unknown), unknown))

        server.handlers["/inference.GRPCInferenceService/ModelConfig"] = config
    gateways = [await start(each, "prod") for each in servers]
    await gateways[0].sync()
    assert gateways[0].generation() == gateways[1].generation()
    assert await outputs(*gateways) == [b"a:x", b"b:x"]
