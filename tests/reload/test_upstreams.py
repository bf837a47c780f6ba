"""Upstreams and their replicas change on a reload, and no answer outlives its server unchecked."""

import asyncio

import pytest

from infercache.transport.methods import inference_method
from infercache_protos import inference
from loadtest.testbed.redis import Redis
from tests.reload.conftest import ROUTES, urls_of
from tests.rest.clients import Rest, body_for
from tests.stores.patience import TIMEOUTS
from tests.support.harness import FakeClock, Harness, request_for
from tests.support.scripted import Gate, ScriptedUpstream, until


async def test_a_replica_joins_and_leaves_and_the_answers_stay(rest, a, b):
    b.name = "a"
    await rest.ask_at()
    await rest.use(a, b)
    assert await rest.ask_at() == ("hit", "a")
    assert [each.reachable for each in rest.replicas()] == [True, True]
    for number in range(4):
        await rest.ask_at(body=number)
    assert {seen.body for seen in b.seen} - {b"{}"}

    await rest.use(b)
    assert await rest.ask_at() == ("hit", "a")
    await rest.verified()
    before = len(a.seen), len(a.probes)
    for number in range(4, 8):
        await rest.ask_at(body=number)
    await rest.poll()
    assert (len(a.seen), len(a.probes)) == before


@pytest.mark.parametrize("verify_every", ["30s", "never"])
async def test_the_answers_of_a_replica_that_was_removed_are_not_believed(
    start, a, b, verify_every, workers
):
    rest = await start(workers=workers, models=[{"match": "*", "verify_every": verify_every}])
    assert await rest.ask_at() == ("miss", "a")
    await rest.use(a, b)
    await rest.use(b)
    assert await rest.ask_at() == ("miss", "b")


async def test_a_replica_that_leaves_while_caching_is_off_leaves_no_answers(start, a, b, tmp_path):
    rest = await start(caches={"disk": {"path": tmp_path}})
    assert await rest.ask_at() == ("miss", "a")
    off = [{"match": "m", "cache": False}]
    for servers in ((a, b), (b,)):
        await rest.reload(upstreams={"default": urls_of(*servers)}, models=off)
    await rest.reload(upstreams={"default": urls_of(b)}, models=[])
    assert await rest.ask_at() == ("miss", "b")


async def test_another_server_takes_over_while_a_call_is_in_flight(rest, a, b):
    await rest.ask_at(body=1)
    a.gate = Gate()
    waiting = asyncio.create_task(rest.ask_at(body=2))
    await a.gate.reached()
    await rest.use(b)
    a.gate.open()
    assert await waiting == ("miss", "a")
    assert [await rest.ask_at(body=body) for body in (1, 2)] == [("miss", "b")] * 2


async def test_a_url_with_another_path_is_another_server(rest, a, b):
    await rest.use(urls=[f"{a.url}/one", b.url])
    await rest.use(urls=[f"{a.url}/two", b.url])
    for number in range(4):
        await rest.ask_at(body=number)
    assert {seen.path for seen in a.seen if seen.method == "POST"} == {"/two/m"}


async def test_calls_are_served_while_a_new_server_is_probed_and_a_later_reload_wins(start, a, b):
    rest, gate = await start(), Gate()
    b.health = lambda _: gate.pass_through()
    rest.begin_reload(upstreams={"default": urls_of(b)})
    await gate.reached()
    assert await rest.ask_at() == ("miss", "a")
    await rest.use(a)
    assert await rest.ask_at() == ("hit", "a")


async def test_a_new_upstream_is_polled_until_it_is_removed(start, a, b):
    rest = await start()
    often = urls_of(b) | {"refresh_every": "10ms"}
    await rest.reload(upstreams={"default": urls_of(a), "other": often})
    await until(lambda: len(b.probes) > 5)
    await rest.reload(upstreams={"default": urls_of(a)})
    await until(lambda: rest.gateway._pollers.keys() == {"default"})
    assert 'upstream="other"' not in await rest.scrape_ops()


@pytest.fixture(scope="module")
def redis():
    with Redis() as store:
        yield store


@pytest.fixture
def shared(redis, request):
    own = {"host": "127.0.0.1", "port": redis.port, "prefix": request.node.name[-40:], **TIMEOUTS}
    return {
        "caches": {"local": {}, "redis": own},
        "tiers": ["local", "redis"],
        "clock": FakeClock(),
    }


async def test_on_redis_the_identity_follows_the_urls(start, a, b, shared, workers):
    moving, staying = await start(workers=workers, **shared), await start(**shared)
    assert await moving.ask_at() == ("miss", "a")
    await moving.use(b)
    await staying.sync()
    assert [await each.ask_at() for each in (moving, staying)] == [("miss", "b"), ("hit", "a")]
    started_so = await start(upstreams={"default": urls_of(b)}, **shared)
    assert await started_so.ask_at() == ("hit", "b")


async def test_on_redis_a_fill_that_crosses_a_new_identity_is_not_stored(start, a, b, shared):
    rest, a.gate = await start(**shared), Gate()
    waiting = rest.post(b"{}", path="/m")
    await a.gate.reached()
    await rest.use(b)
    a.gate.open()
    assert (await waiting).headers["infercache-reason"] == "retired"


async def test_on_redis_a_fixed_identity_keeps_the_answers(start, a, b, shared):
    b.name = "a"
    rest = await start(upstreams={"default": urls_of(a) | {"identity": "prod"}}, **shared)
    await rest.ask_at()
    await rest.use(a, b, identity="prod")
    assert await rest.ask_at() == ("hit", "a")


async def test_on_redis_an_upstream_can_come_and_go(start, a, b, shared):
    both = {"default": urls_of(a), "other": urls_of(b)}
    routes = [*ROUTES, {"path": "/new", "upstream": "other"}]
    first, rest = await start(upstreams=both, routes=routes, **shared), await start(**shared)
    await first.ask_at("/new")
    await rest.reload(upstreams=both, routes=routes)
    assert await rest.ask_at("/new") == ("hit", "b")
    await rest.reload(upstreams={"default": urls_of(a)}, routes=ROUTES)
    await rest.save()
    assert await rest.ask_at("/new") == (None, "a")


@pytest.fixture
async def tritons():
    async with ScriptedUpstream(weights=b"1:") as one, ScriptedUpstream("mn", weights=b"2:") as two:
        yield one, two


def addresses_of(*servers):
    return {"addresses": [each.address for each in servers]}


async def test_a_grpc_server_is_replaced(tritons, workers):
    one, two = tritons
    async with Harness(one, workers=workers) as harness:
        assert (await harness.infer()).output == b"1:x"
        await harness.reload(upstreams={"default": addresses_of(two)})
        assert (await harness.infer()).output == b"2:x"
        assert harness.known_models() == {"m", "n"}


async def test_a_model_that_returns_to_a_replaced_upstream_starts_empty(tritons, workers):
    def settings(blue, active):
        upstreams = {"blue": addresses_of(blue), "green": addresses_of(two)}
        return {"upstreams": upstreams, "models": [{"match": "m", "upstream": active}]}

    one, two = tritons
    async with (
        ScriptedUpstream(weights=b"3:") as three,
        Harness(workers=workers, **settings(one, "blue")) as harness,
    ):
        outputs = [(await harness.infer()).output for _ in range(2)]
        for step in ((one, "green"), (three, "green"), (three, "blue")):
            await harness.reload(**settings(*step))
            outputs.append((await harness.infer()).output)
    assert outputs == [b"1:x", b"1:x", b"2:x", b"2:x", b"3:x"]


async def test_on_redis_a_new_identity_retires_the_models_that_depend_on_it(tritons, shared):
    def upstreams(inner):
        return {"default": addresses_of(two), "inner": addresses_of(inner)}

    one, two = tritons
    rules = [{"match": "n", "depends_on": ["m"]}, {"match": "m", "upstream": "inner"}]
    async with (
        ScriptedUpstream(weights=b"3:") as three,
        Harness(upstreams=upstreams(one), models=rules, **shared) as harness,
    ):
        outer = request_for(model="n")
        assert [(await harness.infer(outer)).status for _ in range(2)] == ["miss", "hit"]
        await harness.reload(upstreams=upstreams(three))
        assert (await harness.infer(outer)).status == "miss"


async def test_a_new_grpc_replica_takes_no_live_sequence(tritons, workers):
    one, two = tritons
    steps = [request_for(parameters={"sequence_id": {"int64_param": n}}) for n in range(1, 12)]
    async with Harness(one, workers=workers) as harness:
        for step in steps:
            await harness.infer(step)
        await harness.reload(upstreams={"default": addresses_of(one, two)})
        assert [each.reachable for each in harness.replicas()] == [True, True]
        assert {(await harness.infer(step)).output for step in steps} == {b"1:x"}


async def test_a_second_grpc_upstream_joins_the_index(tritons, workers):
    one, two = tritons
    async with Harness(one, workers=workers) as harness:
        await harness.infer()
        await harness.reload(upstreams={"default": addresses_of(one), "two": addresses_of(two)})
        index = await harness.client.call(inference_method("RepositoryIndex"))
        listed = inference.RepositoryIndexResponse.FromString(index.body).models
        assert [each.name for each in listed] == ["m", "n"]
        assert (await harness.infer(request_for(model="n"))).output == b"2:x"
        assert (await harness.infer()).status == "hit"


async def test_rest_calls_are_relayed_once_the_upstream_has_urls(a, workers):
    async with ScriptedUpstream(kind="kserve") as kserve, Rest(kserve, workers=workers) as rest:
        assert (await rest.post(body_for())).code == 501
        await rest.reload(upstreams={"default": addresses_of(kserve) | urls_of(a)})
        assert (await rest.post(body_for())).json["by"] == "a"
        await rest.reload(upstreams={"default": addresses_of(kserve)})
        assert (await rest.post(body_for())).code == 501
