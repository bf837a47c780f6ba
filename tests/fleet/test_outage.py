"""A gateway that starts while the upstream is down serves as those that saw it go."""

import grpc
import pytest

from loadtest.testbed.process import free_address
from tests.fleet.test_purges import NEW, OLD
from tests.support.scripted import ScriptedModel

pytestmark = pytest.mark.either_store


@pytest.mark.with_workers
@pytest.mark.parametrize("upstream", ["triton", "kserve"], indirect=True)
async def test_a_newcomer_hits_and_hears_of_purges(fleet):
    old = await fleet.join()
    await old.ask()
    await old.save()
    await fleet.upstream.stop()
    new = await fleet.join()
    assert (new.ready, await new.ask(), await new.ask()) == (True, ("hit", OLD), ("hit", OLD))
    assert (await new.infer(control="no-cache")).code == grpc.StatusCode.UNAVAILABLE
    await old.admin_purge()
    await new.sync()
    assert (await new.infer()).code == grpc.StatusCode.UNAVAILABLE


async def test_a_reload_during_the_outage_is_seen_when_it_ends(fleet):
    old = await fleet.join()
    await old.ask()
    await old.stop()
    await fleet.upstream.stop()
    new = await fleet.join()
    assert await new.ask() == ("hit", OLD)
    fleet.upstream.weights, fleet.upstream.models["m"] = b"w2:", ScriptedModel()
    await fleet.upstream.start()
    await new.poll()
    assert await new.ask() == ("miss", NEW)


@pytest.mark.with_workers
@pytest.mark.parametrize("upstream", ["kserve"], indirect=True)
@pytest.mark.parametrize("verify_every", ["30s", "never"])
@pytest.mark.parametrize("then", [("hit", OLD), ("miss", NEW)])
async def test_the_check_that_a_start_makes_is_made_when_the_outage_ends(fleet, verify_every, then):
    """As when both are deployed anew, and the gateway is the first to be up."""
    old = await fleet.join()
    await old.ask()
    await old.stop()
    await fleet.upstream.stop()
    new = await fleet.join(rule={"verify_every": verify_every})
    assert await new.ask() == ("hit", OLD)
    fleet.upstream.weights = then[1].removesuffix(b"x")
    await fleet.upstream.start()
    await new.poll()
    assert await new.ask() == then
    await new.ask()
    assert await new.ask() == ("hit", then[1])


@pytest.mark.parametrize("upstream", ["kserve"], indirect=True)
async def test_the_models_that_each_gateway_has_met_add_up(fleet):
    for model in "mn":
        member = await fleet.join()
        await member.ask(model=model)
        await member.stop()
    await fleet.upstream.stop()
    new = await fleet.join()
    assert [await new.ask(model=model) for model in "mn"] == [("hit", OLD)] * 2


@pytest.mark.parametrize("change", ["address", "tls"])
async def test_a_gateway_set_to_reach_another_server_is_not_ready(fleet, change):
    await (await fleet.join()).stop()
    other = {"addresses": [free_address()]} if change == "address" else {"tls": {}}
    upstreams = {"default": {"addresses": [fleet.upstream.address]} | other}
    assert not (await fleet.join(upstreams=upstreams)).ready
