"""Whatever happens to Redis under load, calls succeed with the right answer."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter

import pytest
from structlog.testing import capture_logs

from loadtest.testbed.process import Metrics, http_get, http_ok
from loadtest.testbed.redis import Cluster, Redis, SentinelSet
from tests.stores.patience import TIMEOUTS
from tests.support.harness import Harness, request_for
from tests.support.scripted import until

TENSOR = b"tensor-bytes-"
# Only a timeout shows that a server is frozen. It is still long beside a busy machine's stalls.
FOR_FREEZING = {"connect_timeout": "2s", "socket_timeout": "2s", "wait_timeout": "1s"}


class Load:
    """Callers that mix a few repeated requests with new ones, and check every answer."""

    def __init__(self, harness):
        self.harness = harness
        self.url = f"http://{harness.gateway.http_address}"
        self.statuses = Counter()
        self.wrong = []
        self._numbers = itertools.count()

    async def call_for_ever(self):
        for n in self._numbers:
            data = TENSOR + b"%d" % (n if n % 2 else n % 16)
            result = await self.harness.infer(request_for(data), timeout=30)
            if result.body is None or result.output != b"w1:" + data:
                self.wrong.append(result)
            self.statuses[result.status] += 1
            await asyncio.sleep(0.01)

    async def hits_again(self):
        before = self.statuses["hit"]
        await until(lambda: self.statuses["hit"] >= before + 20)

    async def breakers(self, *, read, write):
        """Waits for these readings, and the gateway must be ready all the while."""
        async with asyncio.timeout(45):
            while True:
                assert await asyncio.to_thread(http_ok, f"{self.url}/readyz")
                metrics = Metrics(await asyncio.to_thread(http_get, f"{self.url}/metrics"))
                readings = [
                    metrics.total("infercache_tier_breaker_open", tier="redis", operation=operation)
                    for operation in ("read", "write")
                ]
                if readings == [read, write]:
                    return
                await asyncio.sleep(0.1)

    async def recovers(self):
        await self.breakers(read=0, write=0)
        await self.hits_again()


@contextlib.asynccontextmanager
async def under_load(upstream, redis, timeouts=TIMEOUTS):
    caches = {"redis": redis.settings | timeouts}
    with capture_logs() as log:
        async with Harness(upstream, clock=time.time, caches=caches) as harness:
            load = Load(harness)
            callers = [asyncio.create_task(load.call_for_ever()) for _ in range(8)]
            try:
                await load.hits_again()
                yield load
                assert not any(caller.done() for caller in callers)
            finally:
                for caller in callers:
                    caller.cancel()
                await asyncio.wait(callers)
    assert load.wrong == []
    assert {"store failing", "store recovered"} <= {line["event"] for line in log}
    assert len(log) < 25, log
    assert TENSOR.decode() not in str(log)


async def test_killed(upstream, server):
    async with under_load(upstream, server) as load:
        server.kill()
        await load.breakers(read=1, write=1)
        await asyncio.to_thread(server.start)
        await load.recovers()


async def test_frozen(upstream, server):
    async with under_load(upstream, server, FOR_FREEZING) as load:
        server.freeze()
        await load.breakers(read=1, write=1)
        server.thaw()
        await load.recovers()


async def test_full_it_is_still_read(upstream):
    with Redis("--maxmemory", "8mb") as server, server.client() as client:
        async with under_load(upstream, server) as load:
            client.setrange("ballast", 9 << 20, "x")
            await load.breakers(read=0, write=1)
            await load.hits_again()
            client.delete("ballast")
            await load.recovers()


async def test_failed_over_by_sentinel(upstream):
    with SentinelSet(password="s3cret") as servers, servers.sentinel.client() as sentinel:
        async with under_load(upstream, servers) as load:
            # No quorum, or the failover might beat the breaker. Frozen for 2 s instead, a
            # sentinel would distrust its clock and do nothing for 30 s.
            sentinel.sentinel_set("cache", "quorum", 2)
            sentinel.sentinel_set("cache", "down-after-milliseconds", 500)
            servers.primary.kill()
            await load.breakers(read=1, write=1)
            sentinel.sentinel_set("cache", "quorum", 1)
            await load.recovers()
        assert servers.replica.client(password="s3cret").info()["role"] == "master"


@pytest.mark.parametrize("frozen", [False, True], ids=["killed", "frozen"])
async def test_a_cluster_loses_a_node(upstream, frozen):
    def judge_after(milliseconds):
        for client in clients:
            client.config_set("cluster-node-timeout", milliseconds)

    with Cluster() as cluster:
        clients = [node.client() for node in cluster.nodes]
        async with under_load(upstream, cluster, FOR_FREEZING if frozen else TIMEOUTS) as load:
            await until(lambda: all(client.dbsize() for client in clients))
            judge_after(1000)
            node = cluster.nodes[0]
            lose, restore = (node.freeze, node.thaw) if frozen else (node.kill, node.start)
            lose()
            await load.breakers(read=1, write=1)
            await asyncio.to_thread(restore)
            await load.recovers()
