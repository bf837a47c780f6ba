"""Two gateways of two workers each drop one answer, or one tenant, and nothing else."""

import asyncio
import cProfile

import pytest

from infercache.protocol.bans import MOST_BANS
from infercache_protos import admin
from tests.fleet.test_purges import OK, UNAVAILABLE
from tests.support.harness import request_for
from tests.support.scripted import Gate, Step

pytestmark = pytest.mark.either_store
CALLS = [
    (org, data, model) for org in ("red", "blue", None) for data in (b"x", b"y") for model in "mn"
]
SETTINGS = {"workers": 2, "tenant_header": "x-org", "rule": {"verify_every": "never"}}


def send(member, org, data, model):
    return member.infer(request_for(data, model=model), metadata=[("x-org", org)] if org else [])


async def renewed(member, weights=b"w2:"):
    """The calls whose answers are new."""
    found = {call for call in CALLS if (await send(member, *call)).output.startswith(weights)}
    await member.written()
    return found


def call_of(org, data, model):
    headers = [admin.ClientCall.Header(name="x-org", value=org)] if org else []
    return admin.ClientCall(request=request_for(data, model=model), metadata=headers)


PURGES = {
    "request": ({"call": call_of("red", b"x", "m")}, lambda *call: call == ("red", b"x", "m")),
    "tenant": ({"tenant": "red"}, lambda org, _data, _model: org == "red"),
    "tenant of one model": (
        {"tenant": "red", "model": "m"},
        lambda org, _data, model: (org, model) == ("red", "m"),
    ),
}


@pytest.fixture
async def pair(fleet):
    return await fleet.join(**SETTINGS), await fleet.join(**SETTINGS)


@pytest.mark.parametrize("kind", PURGES)
async def test_it_drops_what_it_should_everywhere_each_time(fleet, pair, kind):
    (fields, covers), (a, b) = PURGES[kind], pair
    assert await renewed(a) == await renewed(b) == set()
    for purger, other, weights in ((a, b, b"w2:"), (b, a, b"w3:")):
        fleet.upstream.weights = weights
        fleet.upstream.calls.clear()
        assert (await purger.admin_purge(**fields)).code == OK
        await other.sync()
        dropped = {call for call in CALLS if covers(*call)}
        assert await renewed(other, weights) == await renewed(purger, weights) == dropped
        assert len(fleet.upstream.inferences) == len(dropped)
    newcomer = await fleet.join(**SETTINGS)
    assert {(await send(newcomer, *call)).output[:3] for call in dropped} == {b"w3:"}


@pytest.mark.parametrize("kind", ["request", "tenant"])
@pytest.mark.parametrize("heard", ["before it lands", "after it lands"])
async def test_a_fill_in_flight_is_dropped_too_and_no_other(fleet, pair, kind, heard):
    (a, b), gate = pair, Gate()
    covered, spared = ("red", b"x", "m"), ("blue", b"x", "m")
    fleet.upstream.script(Step(gate), Step(gate))
    filling = [send(b, *covered), send(b, *spared)]
    await gate.reached(2)
    fleet.upstream.weights = b"w2:"
    assert (await a.admin_purge(**PURGES[kind][0])).code == OK
    if heard == "before it lands":
        await b.sync()
    gate.open()
    assert {result.output for result in await asyncio.gather(*filling)} == {b"w1:x"}
    await b.written()
    await b.sync()
    for member in (a, b, b):
        assert (await send(member, *covered)).output == b"w2:x"
        assert (await send(member, *spared)).output == b"w1:x"


async def test_purges_that_overwrite_each_other_both_hold(fleet, pair):
    a, b = pair
    await renewed(a)
    fleet.upstream.weights = b"w2:"
    await asyncio.gather(a.admin_purge(tenant="red"), b.admin_purge(tenant="blue"))
    await fleet.settle()
    assert await renewed(await fleet.join(**SETTINGS)) >= {call for call in CALLS if call[0]}


async def test_one_that_cannot_be_shared_retires_the_model_and_says_so(fleet, pair):
    a, b = pair
    await renewed(a)
    fleet.upstream.weights = b"w2:"
    fleet.cut_off(a)
    refused = await a.admin_purge(tenant="red", model="m")
    assert (refused.code, "all the answers of the models" in refused.details) == (UNAVAILABLE, True)
    await fleet.let_back(a)
    await fleet.settle()
    assert await renewed(b) >= {call for call in CALLS if call[2] == "m"}


async def test_invented_tenants_leave_nothing_but_their_entries(fleet):
    a = await fleet.join(tenant_header="x-org")
    await send(a, "first", b"x", "m")
    before = fleet.records(), a.counted_models()
    await asyncio.gather(*(send(a, f"org-{number}", b"x", "m") for number in range(200)))
    await a.sync()
    assert (fleet.records(), a.counted_models()) == before


async def test_past_the_most_bans_the_model_is_retired(fleet):
    a = await fleet.join(tenant_header="x-org")
    await send(a, "blue", b"x", "m")
    a.ban_keys([number.to_bytes(16) for number in range(MOST_BANS)])
    assert (await send(a, "blue", b"x", "m")).status == "hit"
    reply = admin.PurgeResponse.FromString((await a.admin_purge(tenant="red", model="m")).body)
    assert reply.whole_models == ["m"]
    assert (await send(a, "blue", b"x", "m")).status == "miss"


async def test_a_poll_that_finds_nothing_new_does_no_work_for_each_ban(fleet):
    """It runs twice a second, for every model, in the loop that serves."""
    a = await fleet.join()
    a.ban_keys([number.to_bytes(16) for number in range(MOST_BANS)])
    await fleet.settle()
    with cProfile.Profile() as profile:
        assert await a.sync() == ""
    ours = (each for each in profile.getstats() if "coherence" in str(each.code))
    assert sum(each.callcount + sum(c.callcount for c in each.calls or ()) for each in ours) < 500
