"""What release 5d15cc2 stored still hits, what it purged stays purged, and its pins still hold.

`golden/script.py` lists what the release was sent.
"""

import json
from pathlib import Path

import pytest

from infercache_protos import admin
from loadtest.testbed.process import free_address
from tests.capacity.calls import ask, listing
from tests.stores.golden import script
from tests.stores.golden.calls import Embeddings, Post, Rows
from tests.stores.golden.servers import UPSTREAMS, WEIGHTS, Servers
from tests.stores.golden.stores import STORES, copy_of
from tests.stores.patience import patient_disk  # noqa: F401
from tests.support.harness import FakeClock, Harness

DATA = Path(__file__).parent / "golden" / "release-5d15cc2"
LATER = 600
"""The seconds from when the release began to fill a store, to the time on a test's clock."""
NEW_WEIGHTS = b"w2:"
RECORDED = [*script.STORED, *script.REST_ON_KSERVE, script.WITH_A_CREDENTIAL]
NEW_PURGES = {
    "requests": script.KEYED,
    "requests that the release purged once": script.REQUESTS_RENEWED,
    "a tenant": script.OF_TENANT_B,
    "a tenant that the release purged once": script.OF_TENANT_A_RENEWED,
}
"""The calls whose answers each purge in these tests must retire."""


def only_on(*names):
    return pytest.mark.parametrize("store", names, indirect=True)


@pytest.fixture(params=STORES)
def store(request, tmp_path):
    with copy_of(DATA, request.param, tmp_path) as copy:
        yield copy


@pytest.fixture
async def servers():
    async with Servers() as running:
        yield running


def gateway_on(store, settings=script.SETTINGS, **changes):
    """A harness on `store`, by default with the release's settings. `async with` starts it."""
    clock = FakeClock(store.notes["began"] + LATER)
    return Harness(clock=clock, rest_listen=free_address(), **settings | store.settings | changes)


async def assert_from_the_release(harness, store, calls):
    """Checks that each call hits in the store, with the release's answer and that answer's age.

    A test's clock stands still, so whatever its own gateway stored has no age. Ask a gateway for
    each call only once, as the second hit comes from memory.
    """
    for call in calls:
        reply = await call.send(harness.gateway)
        found = reply.status, reply.output, reply.headers.get("infercache-tier")
        assert found == ("hit", call.output(WEIGHTS), store.tier), call
        assert LATER - 60 < int(reply.headers["infercache-age"]) <= LATER, call


async def assert_not_cached(harness, calls):
    for call in calls:
        assert (await call.send(harness.gateway, "only-if-cached")).output is None, call


async def assert_computed_again(harness, servers, calls):
    servers.set_weights(NEW_WEIGHTS)
    for call in calls:
        reply = await call.send(harness.gateway)
        assert (reply.status, reply.output) == ("miss", call.output(NEW_WEIGHTS)), call


async def purge(harness, **fields):
    result = await ask(harness, "Purge", admin.PurgeRequest(**fields))
    assert result.body is not None, result.details
    return admin.PurgeResponse.FromString(result.body)


async def purge_just(harness, calls, erase=False):
    """Purges the tenant that made `calls`, or each request if none did. Returns the responses."""
    if tenant := dict(calls[0].headers).get("x-org"):
        return [await purge(harness, all=True, tenant=tenant, erase=erase)]
    return [
        await purge(harness, model=call.model, call=call.for_admin(), erase=erase) for call in calls
    ]


def answers_to(calls, weights=WEIGHTS):
    return [answer for call in calls for answer in call.answers(weights)]


def without(calls, *others):
    return [call for call in calls if not any(call in each for each in others)]


def test_the_servers_are_where_the_release_found_them():
    assert json.loads((DATA / "notes.json").read_text())["upstreams"] == UPSTREAMS


async def test_answers_hit_after_one_inference_for_each_model(store, servers):
    async with gateway_on(store) as harness:
        await assert_from_the_release(harness, store, script.PLAIN)
        servers.set_weights(NEW_WEIGHTS)  # from now on, only the store has the release's
        await assert_from_the_release(harness, store, without(script.STORED, script.PLAIN))
    models = [call.model for call in script.PLAIN]
    assert {model: servers.inferences(model) for model in models} == dict.fromkeys(models, 1)


async def test_answers_that_the_upstream_no_longer_gives_miss(store, servers):
    servers.set_weights(NEW_WEIGHTS)
    async with gateway_on(store) as harness:
        await assert_computed_again(harness, servers, script.STORED)


async def test_rest_may_be_the_first_call_to_triton(store, servers):
    async with gateway_on(store) as harness:
        await assert_from_the_release(harness, store, script.REST_ON_TRITON)
    assert servers.inferences("m") == 1


async def test_rest_on_another_server_hits_under_translate_rest(store, servers):
    upstreams = UPSTREAMS | {"classic": UPSTREAMS["classic"] | {"translate_rest": True}}
    async with gateway_on(store, upstreams=upstreams) as harness:
        await assert_from_the_release(harness, store, script.REST_ON_KSERVE)
    assert servers.inferences("k") == 1


async def test_a_route_replays_its_headers(store, servers):
    async with gateway_on(store) as harness:
        reply = await Post("named", b"named plain;").send(harness.gateway)
    assert (reply.status, reply.headers["content-type"]) == ("hit", "text/x-answer")


async def test_old_rows_and_inputs_join_new_ones(store, servers):
    async with gateway_on(store) as harness:
        await assert_from_the_release(harness, store, script.PLAIN)
        servers.set_weights(NEW_WEIGHTS)
        for call, output in [
            (Rows("rows", b"NZM"), b"w1:Nw2:Zw1:M"),
            (Embeddings("embed", b"new; first-renewed;"), b"w2:new;w1:first-renewed;"),
        ]:
            reply = await call.send(harness.gateway)
            assert (reply.status, reply.output) == ("partial", output)


async def test_an_answer_is_not_given_to_a_caller_with_other_headers(store, servers):
    bare = [type(call)(call.model, call.data) for call in script.KEYED + script.OF_TENANT_B]
    as_a = [type(call)(call.model, call.data, script.TENANT_A) for call in script.OF_TENANT_B]
    async with gateway_on(store) as harness:
        await assert_from_the_release(harness, store, script.PLAIN)
        await assert_computed_again(harness, servers, bare + as_a)


async def test_the_purges_of_the_release_hold(store, servers):
    async with gateway_on(store) as harness:
        await assert_from_the_release(harness, store, script.PLAIN + script.RENEWED)
        await assert_computed_again(harness, servers, script.PURGED)
        await assert_from_the_release(harness, store, script.OF_TENANT_B)


@pytest.mark.parametrize("which", NEW_PURGES)
async def test_a_new_purge_retires_old_answers_and_no_others(store, servers, which):
    """The purge comes before any old answer has been read, and must outlast a restart."""
    purged = NEW_PURGES[which]
    for is_first in (True, False):
        async with gateway_on(store) as harness:
            if is_first:
                await purge_just(harness, purged)
            await assert_from_the_release(harness, store, without(script.STORED, purged))
            await assert_not_cached(harness, purged + script.PURGED)


@pytest.mark.parametrize("which", NEW_PURGES)
async def test_a_new_purge_retires_old_answers_that_have_hit(store, servers, which):
    purged = NEW_PURGES[which]
    async with gateway_on(store) as harness:
        await assert_from_the_release(harness, store, script.PLAIN + purged)
        await purge_just(harness, purged)
        await assert_computed_again(harness, servers, purged)


async def test_a_purge_of_a_request_finds_its_old_answer(store, servers):
    async with gateway_on(store) as harness:
        await assert_from_the_release(harness, store, script.PLAIN)
        assert all(response.was_stored for response in await purge_just(harness, script.KEYED))


async def test_a_purge_of_every_model_retires_every_old_answer(store, servers):
    async with gateway_on(store) as harness:
        await purge(harness, all=True)
        await assert_computed_again(harness, servers, script.STORED)


@pytest.mark.parametrize("which", NEW_PURGES)
async def test_an_erasure_removes_the_bytes_of_old_answers_and_no_others(store, servers, which):
    erased = NEW_PURGES[which]
    gone, kept = answers_to(erased), answers_to(without(script.STORED, erased))
    assert store.holding(gone) == gone
    async with gateway_on(store) as harness:
        responses = await purge_just(harness, erased, erase=True)
        assert [failure for each in responses for failure in each.erasure.failures] == []
        assert (store.holding(gone), store.holding(kept)) == ([], kept)
        await assert_from_the_release(harness, store, without(script.STORED, erased))
        await assert_not_cached(harness, erased)


async def test_an_erasure_removes_what_a_purge_of_the_release_left(store, servers):
    left = answers_to(script.OF_TENANT_A_PURGED + script.OF_TENANT_A_RENEWED, script.PURGED_WEIGHTS)
    assert store.holding(left)
    async with gateway_on(store) as harness:
        await purge(harness, all=True, tenant="a", erase=True)
        assert store.holding(left) == []


async def test_an_erasure_of_every_model_removes_every_old_answer(store, servers):
    texts = answers_to(RECORDED) + answers_to(script.PURGED, script.PURGED_WEIGHTS)
    async with gateway_on(store) as harness:
        await purge(harness, all=True, erase=True)
        assert store.holding(texts) == []


@only_on("disk", "disk-sha256", "redis")
async def test_pins_hold(store, servers):
    async with gateway_on(store) as harness:
        pins = sorted((each.id, each.kept_in) for each in (await listing(harness)).pins)
        assert pins == [(pin_id, store.tier) for pin_id in store.notes["pins"]]
        assert len(pins) == len(script.PINS)
        await harness.tend_pins()
        servers.set_weights(NEW_WEIGHTS)
        await purge(harness, all=True)
        await harness.tend_pins()
        for call in script.PINS:
            reply = await call.send(harness.gateway, "only-if-cached")
            assert (reply.status, reply.output) == ("hit", call.output(NEW_WEIGHTS)), call


@only_on("disk", "disk-sha256", "redis")
async def test_an_old_pin_can_be_removed_by_its_call(store, servers):
    async with gateway_on(store) as harness:
        for call in script.PINS:
            result = await ask(harness, "Unpin", admin.UnpinRequest(pin={"call": call.for_admin()}))
            assert admin.UnpinResponse.FromString(result.body).found, call
    async with gateway_on(store) as harness:
        assert not (await listing(harness)).pins


@pytest.mark.parametrize("where", ["as recorded", "elsewhere"])
async def test_the_recording_replays_with_its_upstreams_named(store, where):
    elsewhere = {
        "default": {"addresses": [free_address()]},
        "classic": {"addresses": [free_address()]},
        "web": {"urls": [f"http://{free_address()}"]},
    }
    upstreams = UPSTREAMS if where == "as recorded" else elsewhere
    async with gateway_on(store, offline=True, upstreams=upstreams) as harness:
        await assert_from_the_release(harness, store, RECORDED)
        await assert_not_cached(harness, script.PURGED)


async def test_the_recording_replays_with_no_upstream_named(store):
    """Only the default upstream's models do: routes and other upstreams have to be named."""

    def on_triton(calls):
        return [call for call in calls if call.model in ("m", "rows")]

    async with gateway_on(store, script.TRITON_SETTINGS, offline=True, upstreams={}) as harness:
        await assert_from_the_release(harness, store, on_triton(RECORDED))
        await assert_not_cached(harness, on_triton(script.PURGED))
