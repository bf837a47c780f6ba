"""After `purge --erase`, a search of the stores' bytes finds nothing of what was purged."""

import asyncio
import contextlib
import os
import pty
import subprocess

import pytest

from infercache_protos import admin
from loadtest.testbed.memcached import Memcached
from loadtest.testbed.process import INFERCACHE
from loadtest.testbed.redis import Cluster, Redis
from tests.stores.patience import TIMEOUTS
from tests.support.harness import AsyncClient, Harness, request_for
from tests.support.scripted import Gate, Step, until

PURGE = "/infercache.admin.v1.Admin/Purge"


@pytest.fixture(scope="module")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
async def start(upstream, redis, tmp_path):
    with redis.client() as client:
        client.flushall()
    async with contextlib.AsyncExitStack() as running:

        async def start(folder="disk", login=(), **settings):
            caches = {"disk": {"path": tmp_path / folder}, "redis": redis.settings | TIMEOUTS}
            caches["redis"] |= {"prefix": "a[b]*:", **dict(login)}
            harness = Harness(
                upstream, caches=caches, tiers=["local", *caches], tenant_header="x-org", **settings
            )
            return await running.enter_async_context(harness)

        yield start


@pytest.fixture
def places(redis, tmp_path):
    def holding(text):
        with redis.client() as client:
            values = [
                client.get(name) if client.type(name) == b"string" else b"".join(client.hvals(name))
                for name in client.scan_iter()
            ]
        files = [path.read_bytes() for path in tmp_path.glob("disk*/*")]
        found = {"redis": values, "disk": files}
        return {name for name, each in found.items() if any(text in data for data in each)}

    return holding


def secret(org, number, model="m"):
    return request_for(
        b"secret of %b in %b, %d;" % (org.encode(), model.encode(), number) * (1 + number**2),
        model=model,
    )


async def fill(harness):
    for org in ("red", "blue"):
        for request in (secret(org, number, model) for number in range(20) for model in "mn"):
            await harness.infer(request, metadata=[("x-org", org)])
    await harness.written()


each_kind_of_purge = pytest.mark.parametrize(
    ("words", "gone", "kept"),
    [
        (["--tenant", "red"], b"of red", b"of blue in m, 3;"),
        (["--tenant", "red", "m"], b"of red in m", b"of red in n, 3;"),
        (["m"], b" in m", b"of red in n, 3;"),
        (["--all"], b"secret", None),
        (["m", "-H", "x-org: red", "--request"], b"of red in m, 7;", b"of red in m, 3;"),
    ],
)


@pytest.mark.with_workers
@each_kind_of_purge
async def test_the_bytes_are_gone_and_no_others(start, run, places, file_of, words, gone, kept):
    harness = await start()
    await fill(harness)
    await run(harness, "purge", "m")  # what was retired or deleted earlier must go too
    await harness.sweep_slow_tiers()
    await fill(harness)
    assert places(gone) == {"redis", "disk"}
    file = [file_of(secret("red", 7))] * (words[-1] == "--request")
    printed = await run(harness, "purge", "--erase", *words, *file)
    assert ("from disk" in printed, "from redis" in printed, places(gone)) == (True, True, set())
    assert not any(gone in body for body in harness.bodies_in_memory())
    if kept:
        assert places(kept) == {"redis", "disk"}
        assert any(kept in body for body in harness.bodies_in_memory())
    await fill(harness)
    assert places(gone) == {"redis", "disk"}


async def test_every_gateway_erases_its_own_with_pins_and_fills(
    start, run, cli, places, file_of, upstream
):
    a, b = await start(workers=2), await start("disk of b", workers=2)
    await fill(a)
    await fill(b)
    await run(b, "pin", file_of(secret("red", 99)), "-H", "x-org: red")
    await run(b, "pin", file_of(secret("blue", 99)), "-H", "x-org: blue")
    upstream.script(Step(gate := Gate()))
    filling = b.infer(secret("red", 50), metadata=[("x-org", "red")])
    await gate.reached()
    ports = [word for each in (a, b) for word in ("--admin", each.gateway.admin_address)]
    erased = await cli("purge", "--tenant", "red", "--erase", *ports)
    assert (erased.exit_code, "and 1 pins" in erased.output) == (0, True), erased.output
    gate.open()
    await filling
    await b.tend_pins()
    await b.written()
    assert places(b"of red") == set()
    assert len(b.pin_ids()) == len(await b.pin_records().read("pins")) == 1


async def test_a_pin_is_not_answered_again_while_its_erasure_waits_its_turn(
    start, run, places, file_of
):
    harness, gate, request = await start(), Gate(), secret("red", 3)
    await run(harness, "pin", file_of(request))
    erase = harness.slow_store().erase_entries

    async def held(erasure, progress):
        await gate.pass_through()
        await erase(erasure, progress)

    harness.slow_store().erase_entries = held
    async with AsyncClient(harness.gateway.admin_address) as client:
        first = client.call(PURGE, admin.PurgeRequest(model="n", erase=True))
        await gate.reached()
        call = admin.ClientCall(request=request)
        second = client.call(PURGE, admin.PurgeRequest(call=call, erase=True))
        await until(lambda: not harness.entries_in_memory())
        await harness.tend_pins()
        gate.open()
        await asyncio.gather(first, second)
    await harness.written()
    assert (places(b"of red"), harness.bodies_in_memory(), harness.pin_ids()) == (set(), [], [])


async def test_what_it_cannot_reach_is_named_and_the_rest_is_erased(start, run, redis, places):
    with redis.client() as client:
        client.execute_command("ACL", "SETUSER", "limited", "on", ">secret", "~*", "+@all", "-scan")
    harness = await start(login={"user": "limited", "password": "secret"})
    await fill(harness)
    printed = await run(harness, "purge", "--tenant", "red", "--erase", status=1)
    assert "redis could not be erased (NOPERM" in printed
    assert places(b"of red") == {"redis"}


async def test_a_pin_in_the_file_is_named(start, run, file_of):
    pin = {"request": file_of(secret("red", 1)), "metadata": {"x-org": "red"}}
    harness = await start(pins=[pin])
    printed = await run(harness, "purge", "--tenant", "red", "--erase", status=1)
    assert "this pin is in the configuration file" in printed


def on_memcached(upstream, *servers):
    nodes = [server.address for server in servers]
    caches = {"memcached": {"nodes": nodes, "connect_timeout": "30s", "socket_timeout": "30s"}}
    return Harness(upstream, caches=caches, tenant_header="x-org")


@each_kind_of_purge
async def test_the_bytes_are_gone_from_memcached(upstream, run, file_of, words, gone, kept):
    def holds(text):
        return any(text in value for each in (a, b) for value in each.snapshot().values())

    with Memcached() as a, Memcached() as b:
        async with on_memcached(upstream, a, b) as harness:
            await fill(harness)
            await run(harness, "purge", "m")  # what was retired earlier must go too
            await fill(harness)
            assert holds(gone)
            file = [file_of(secret("red", 7))] * (words[-1] == "--request")
            assert "from memcached" in await run(harness, "purge", "--erase", *words, *file)
            assert (holds(gone), kept is None or holds(kept)) == (False, True)


async def test_a_memcached_that_will_not_list_its_keys_is_named(upstream, run):
    with Memcached("--disable-dumping") as server:
        async with on_memcached(upstream, server) as harness:
            printed = await run(harness, "purge", "m", "--erase", status=1)
    assert f"memcached could not be erased ({server.address}: it refuses to list" in printed


async def test_every_node_of_a_cluster_is_erased(upstream, run):
    def entries():
        counts = []
        for node in cluster.nodes:
            with node.client() as client:
                counts.append(len(client.keys("infercache:e:[0-9a-f]*")))
        return counts

    with Cluster() as cluster:
        caches = {"redis": cluster.settings | TIMEOUTS}
        async with Harness(upstream, caches=caches, tenant_header="x-org") as harness:
            await fill(harness)
            assert (sum(entries()), all(entries())) == (80, True)
            assert "40 from redis" in await run(harness, "purge", "--tenant", "red", "--erase")
            assert sum(entries()) == 40


async def test_a_terminal_shows_progress(start):
    harness, gate = await start(), Gate()
    erase = harness.slow_store().erase_entries

    async def held(erasure, progress):
        await gate.pass_through()
        await erase(erasure, progress)

    harness.slow_store().erase_entries = held
    screen, terminal = pty.openpty()
    command = INFERCACHE, "purge", "m", "--erase", "--admin", harness.gateway.admin_address
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=terminal, env=environment
    ) as purging:
        os.close(terminal)
        shown = b""
        while b" disk" not in shown:
            shown += await asyncio.to_thread(os.read, screen, 4096)
        gate.open()
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while await asyncio.to_thread(os.read, screen, 4096):
                pass
    os.close(screen)
    assert purging.returncode == 0
