"""A scripted upstream, and gateways before it whose workers are real processes."""

import asyncio
import contextlib

import pytest

from infercache.services.admin_calls import ADMIN_SERVICE
from infercache_protos import admin
from loadtest.testbed.process import GatewayProcess
from tests.support.harness import AsyncClient
from tests.support.scripted import ScriptedUpstream, until


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        yield server


class Running:
    """Everything that waits does so off the loop, in which the upstream runs."""

    def __init__(self, process, closing):
        self.process, self._closing = process, closing

    async def connect(self, address=None):
        client = AsyncClient(address or self.process.address)
        await self._closing.enter_async_context(client)
        await client.connect()
        return client

    async def metric(self, name, **labels):
        return (await asyncio.to_thread(self.process.metrics)).total(name, **labels)

    async def has_replaced(self, ended, workers):
        while (
            await self.metric("infercache_worker_restarts_total") < ended
            or await self.metric("infercache_workers") < workers
        ):
            await asyncio.sleep(0.05)

    async def purge(self):
        async with AsyncClient(self.process.admin_address) as client:
            purged = await client.call(f"/{ADMIN_SERVICE}/Purge", admin.PurgeRequest(model="m"))
        assert admin.PurgeResponse.FromString(purged.body).models == ["m"]

    async def exit_status(self):
        await until(lambda: self.process.process.poll() is not None)
        return self.process.process.returncode


@pytest.fixture
async def start(upstream):
    async with contextlib.AsyncExitStack() as closing:

        async def start(workers=2, rule=None, rest=False, prefix=(), **config):
            config["models"] = [{"match": "*", **(rule or {})}]
            flags = "--upstream", upstream.address, "--workers", workers
            process = GatewayProcess(*flags, config=config, rest=rest, prefix=prefix)
            closing.push_async_callback(asyncio.to_thread, process.close)
            await asyncio.to_thread(process.start)
            return Running(process, closing)

        yield start
