"""The disk tier under signals and limits, which take a real process."""

import asyncio
import contextlib
import itertools
import resource
import sys
import time

import pytest

from infercache_backends.store import StoreError
from loadtest.testbed.install import ROOT
from loadtest.testbed.process import GatewayProcess
from tests.stores.samples import MIB, NOW, entry, found, opened_disk
from tests.support.harness import AsyncClient, Harness, request_for

WRITER = """
import asyncio, pathlib, resource, signal, sys
from tests.stores.samples import MIB, NOW, entry, opened_disk

async def write(folder, limit):
    async with opened_disk(folder, 16 * MIB) as store:
        await store.put_many([entry(n, 200_000) for n in range(10)], NOW)
        # The kernel kills it at the very write that passes the limit, inside a transaction.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        for round in range(10, 1_000_000):
            await store.put_many([entry(10 + round % 200, 200_000)], NOW)
            if round == 120:
                print(flush=True)

asyncio.run(write(pathlib.Path(sys.argv[1]), int(sys.argv[2])))
"""


@pytest.mark.parametrize("limit", [3 * MIB, 100 * MIB], ids=["in a transaction", "kill -9"])
async def test_after_a_sudden_death_only_whole_entries_are_served(tmp_path, limit):
    writer = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WRITER, tmp_path, str(limit), cwd=ROOT, stdout=-1
    )
    if await writer.stdout.readline():
        writer.kill()
    assert await writer.wait() < 0
    assert limit > 16 * MIB or (tmp_path / "entries.sqlite-journal").stat().st_size
    async with opened_disk(tmp_path, 16 * MIB) as store:
        held = await found(store, [entry(number, 200_000) for number in range(210)])
        assert len(held) == store.occupancy.entries >= 10
        assert store.damaged == 0


@contextlib.contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def test_a_disk_that_is_full_at_the_start_only_costs_hits(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        with files_limited_to(0):
            store = await stack.enter_async_context(opened_disk(tmp_path))
            with pytest.raises(StoreError, match=r"entries\.sqlite"):
                await store.put_many([entry(1)], NOW)
        await store.put_many([entry(1)], NOW)
        assert await found(store, [entry(1)])


async def test_a_full_disk_is_reported_and_answers_outlast_sigterm(upstream, tmp_path):
    settings = {
        "caches": {"disk": {"path": str(tmp_path)}},
        "models": [{"match": "*", "verify_every": "never"}],
    }
    gateway = GatewayProcess("--upstream", upstream.address, config=settings)
    numbers = itertools.count()

    async def send_another():
        request = request_for(b"%d" % next(numbers) * 50_000)
        assert (await client.infer(request)).output == b"w1:" + request.raw_input_contents[0]
        return request

    async def send_until(event):
        while (event, "writes") not in [(e["event"], e.get("breaker")) for e in gateway.events()]:
            await send_another()
            await asyncio.sleep(0.02)

    with contextlib.closing(gateway):
        await asyncio.to_thread(gateway.start)
        async with AsyncClient(gateway.address) as client:
            limits = resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, (200_000, limits[1]))
            await send_until("store failing")
            assert gateway.is_ready()
            assert gateway.metrics().total("infercache_tier_dropped_writes_total", tier="disk")
            resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, limits)
            await send_until("store recovered")

            burst = [request_for(b"queued %d" % number) for number in range(20)]
            await asyncio.gather(*map(client.infer, burst))
            gateway.process.terminate()
        assert await asyncio.to_thread(gateway.process.wait) == 0
    async with Harness(upstream, clock=time.time, **settings) as harness:
        assert {(await harness.infer(request)).status for request in burst} == {"hit"}
