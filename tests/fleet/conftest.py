"""Gateways in this loop, over one scripted upstream and one real Redis."""

import asyncio
import contextlib

import pytest

from infercache_protos import admin
from loadtest.testbed.redis import Redis
from tests.stores.patience import TIMEOUTS, no_generation_polls, patient_disk  # noqa: F401
from tests.support.harness import AsyncClient, FakeClock, Harness, request_for
from tests.support.scripted import ScriptedUpstream


class Member(Harness):
    running = False

    async def ask(self, data=b"x", model="m"):
        """The status and the answer, once it has reached every tier."""
        result = await self.infer(request_for(data, model=model))
        await self.written()
        return result.status, result.output

    async def admin_purge(self, **fields):
        async with AsyncClient(self.gateway.admin_address) as client:
            request = admin.PurgeRequest(**fields or {"model": "m"})
            return await client.call("/infercache.admin.v1.Admin/Purge", request)

    @property
    def token(self):
        return self.generation()

    async def start(self):
        await self.__aenter__()
        self.running = True
        return self

    async def stop(self):
        if self.running:
            self.running = False
            await self.__aexit__()


class Fleet:
    """Each gateway is a Redis user of its own, so that one alone can be cut off."""

    def __init__(self, redis, upstream):
        self.redis, self.upstream = redis, upstream
        self.clock = FakeClock()
        self.members = []

    def command(self, *words):
        with self.redis.client() as client:
            return client.execute_command(*words)

    def allow(self, member, *rules):
        self.command("ACL", "SETUSER", member.user, *rules)

    async def join(self, *, skew=0, rules=(), caches=None, **options):
        user = f"gateway{len(self.members)}"
        login = {"user": user, "password": "secret"}
        caches = caches or {"redis": self.redis.settings | TIMEOUTS | login}
        options.setdefault("tiers", ["local", *caches])
        self.clock.advance(0.01)
        member = Member(self.upstream, clock=lambda: self.clock() + skew, caches=caches, **options)
        member.user = user
        self.members.append(member)
        self._admit(member, *rules)
        return await member.start()

    async def restart_redis(self):
        await asyncio.to_thread(self.redis.kill)
        await asyncio.to_thread(self.redis.start)
        for member in self.members:
            self._admit(member)

    async def settle(self):
        """Three rounds of polls are enough to agree, and a fourth must change nothing."""
        running = [member for member in self.members if member.running]
        for member in running * 3:
            await member.sync()
        (token,) = {member.token for member in running}
        assert [await member.sync() for member in running] == [""] * len(running)
        assert {member.token for member in running} == {token}

    def _admit(self, member, *rules):
        self.allow(member, "reset", "on", ">secret", "~*", "+@all", *rules)


@pytest.fixture(scope="module")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
async def upstream(request):
    async with ScriptedUpstream(("m", "n"), kind=getattr(request, "param", "triton")) as server:
        yield server


@pytest.fixture
async def polling_fleet(redis, upstream):
    fleet = Fleet(redis, upstream)
    fleet.command("CONFIG", "SET", "maxmemory", 0)
    fleet.command("FLUSHALL")
    async with contextlib.AsyncExitStack() as stack:
        yield fleet
        for member in fleet.members:
            stack.push_async_callback(member.stop)


@pytest.fixture
def fleet(polling_fleet, no_generation_polls):  # noqa: F811
    """Its gateways poll generations only on `sync`, so that a test sets the order."""
    return polling_fleet
