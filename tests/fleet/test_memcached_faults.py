"""Whatever becomes of Memcached's nodes, calls go on, and no purged answer comes back."""

import asyncio
import contextlib

import pytest

from tests.fleet.test_purges import NEW, OK, OLD, UNAVAILABLE, answers, purge, warm_pair

pytestmark = pytest.mark.parametrize("store", ["memcached"])
MANY = [b"%d" % number for number in range(30)]


async def statuses(member):
    return [(await member.ask(data))[0] for data in MANY]


@contextlib.asynccontextmanager
async def away(fleet, node, how):
    """Afterwards it is back: empty if it was killed, and else with what it had."""
    snapshot = node.snapshot()
    fleet.set_timeout(0.25)
    await asyncio.to_thread(node.freeze if how == "frozen" else node.kill)
    try:
        for member in fleet.running():
            await member.sync()  # from which it knows to pass that node over
        fleet.set_timeout(30, but=node)
        yield
    finally:
        await asyncio.to_thread(node.thaw if how == "frozen" else node.start)
        if how == "with old data":
            node.restore(snapshot)
        fleet.set_timeout(30)
    await fleet.hear_from_all_nodes()


@pytest.mark.parametrize("how", ["killed", "frozen"])
async def test_a_lost_node_costs_only_its_share(fleet, how):
    a = await fleet.join(tiers=["memcached"])
    await statuses(a)
    lost = sum(b":e:" in key and b"probe" not in key for key in fleet.nodes[0].expiries())
    async with away(fleet, fleet.nodes[0], how):
        during = await statuses(a)
        assert (0 < lost < len(MANY), during.count("miss")) == (True, lost)
        assert await a.sync() == ""
    await fleet.settle()
    assert (await statuses(await fleet.join())).count("hit") >= len(MANY) - lost


@pytest.mark.parametrize("node", [0, 2])
@pytest.mark.parametrize("how", ["killed", "frozen", "with old data"])
@pytest.mark.parametrize("who", ["the same", "all restarted"])
async def test_a_purge_made_while_a_node_is_away_holds_when_it_is_back(fleet, node, how, who):
    a, b = await warm_pair(fleet)
    await statuses(a)
    async with away(fleet, fleet.nodes[node], how):
        await purge(fleet, a)
        await b.sync()
        assert await b.ask() == ("miss", NEW)
        if who == "all restarted":
            await a.stop()
            await b.stop()
    newcomer = await fleet.join()
    assert {(await newcomer.ask(data))[1][:3] for data in MANY} == {b"w2:"}
    await fleet.settle()
    assert await answers(*fleet.running()) == {NEW}


async def test_a_newcomer_does_not_believe_a_copy_that_other_nodes_have_lost(fleet):
    a = await fleet.join()
    await statuses(a)
    snapshot = fleet.nodes[0].snapshot()
    await purge(fleet, a)
    await a.stop()
    for node in fleet.nodes:
        node.flush()
    fleet.nodes[0].restore(snapshot)
    assert set(await statuses(await fleet.join())) == {"miss"}


@pytest.mark.parametrize("upstream", ["kserve"], indirect=True)
@pytest.mark.parametrize("node", [0, 2])
async def test_a_node_that_missed_a_deletion_does_not_undo_it(fleet, node):
    """That is how `--all` purges a model that only another gateway has met."""
    a, b = await fleet.join(), await fleet.join()
    await b.ask()
    await b.sync()
    fleet.upstream.weights = b"w2:"
    snapshot = fleet.nodes[node].snapshot()
    assert (await a.admin_purge(all=True)).code == OK
    fleet.nodes[node].restore(snapshot)
    await b.sync()
    assert await b.ask() == ("miss", NEW)


async def test_a_node_that_restarts_empty_retires_nothing(fleet):
    a, b = await warm_pair(fleet)
    token = a.token
    for node in fleet.nodes:
        node.flush()
        await fleet.settle()
    assert (b.token, await b.ask()) == (token, ("hit", OLD))


@pytest.mark.parametrize("who", ["the same", "all restarted"])
async def test_a_tenants_purge_holds_when_a_node_is_back_without_it(fleet, who):
    settings, red = {"tenant_header": "x-org", "rule": {"verify_every": "never"}}, [("x-org", "r")]
    a = await fleet.join(**settings)
    await a.infer(metadata=red)
    await a.written()
    async with away(fleet, fleet.nodes[0], "with old data"):
        assert (await a.admin_purge(tenant="r")).code == OK
        if who == "all restarted":
            await a.stop()
    newcomer = await fleet.join(**settings)
    await fleet.settle()
    assert (await newcomer.infer(metadata=red)).status == "miss"


@pytest.mark.parametrize("loss", ["dropped", "rolled back"])
async def test_a_purge_holds_though_every_node_loses_its_token(fleet, loss):
    a, b = await warm_pair(fleet)
    snapshots = [node.snapshot() for node in fleet.nodes]
    await purge(fleet, a)
    for node, snapshot in zip(fleet.nodes, snapshots, strict=True):
        kept = {k: v for k, v in snapshot.items() if loss == "rolled back" or b":e:" in k}
        node.restore(kept)
    await fleet.settle()
    assert await answers(b, a, await fleet.join()) == {NEW}


async def test_without_most_nodes_a_purge_says_so_and_old_answers_lapse(fleet):
    a, b = await warm_pair(fleet, rule={"verify_every": "never"})
    async with away(fleet, fleet.nodes[0], "killed"):
        await asyncio.to_thread(fleet.nodes[1].kill)
        try:
            await b.sync()
            assert await b.ask() == ("hit", OLD)
            fleet.clock.advance(31)
            await b.sync()
            assert b.age_limit() == 30
            assert "only 1 of its 3 nodes" in (await purge(fleet, a, UNAVAILABLE)).details
        finally:
            await asyncio.to_thread(fleet.nodes[1].start)
    await fleet.settle()
    assert (await a.admin_purge()).code == OK
    assert await answers(a, b) == {NEW}
