"""Gateways in this loop, over a scripted upstream, and a real Redis or three Memcached nodes."""

import asyncio
import contextlib

import pytest

from infercache_protos import admin
from loadtest.testbed.memcached import Memcached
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
    """On Redis. Each gateway is a user of its own, so that one alone can be cut off."""

    tier = "redis"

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
        caches = caches or {self.tier: self._settings_for(user)}
        options.setdefault("tiers", ["local", *caches])
        self.clock.advance(0.01)
        member = Member(self.upstream, clock=lambda: self.clock() + skew, caches=caches, **options)
        member.user = user
        self.members.append(member)
        self._admit(member, *rules)
        return await member.start()

    def running(self):
        return [member for member in self.members if member.running]

    def cut_off(self, member):
        """From the generations."""
        self.allow(member, "-@hash")

    async def let_back(self, member):
        self.allow(member, "+@all")

    def lose_generations(self):
        self.command("DEL", "infercache:generations")

    def records(self):
        """The names of the generations."""
        names = (name for name in self.command("KEYS", "*") if b":e:" not in name)
        return {
            name: sorted(self.command("HKEYS", name)) for name in names if b"generations" in name
        }

    def _settings_for(self, user):
        return self.redis.settings | TIMEOUTS | {"user": user, "password": "secret"}

    async def restart_redis(self):
        await asyncio.to_thread(self.redis.kill)
        await asyncio.to_thread(self.redis.start)
        for member in self.members:
            self._admit(member)

    async def settle(self):
        """Three rounds of polls are enough to agree, and a fourth must change nothing."""
        running = self.running()
        for member in running * 3:
            await member.sync()
        (token,) = {member.token for member in running}
        assert [await member.sync() for member in running] == [""] * len(running)
        assert {member.token for member in running} == {token}

    def _admit(self, member, *rules):
        self.allow(member, "reset", "on", ">secret", "~*", "+@all", *rules)


class MemcachedFleet(Fleet):
    tier = "memcached"

    def __init__(self, nodes, upstream):
        super().__init__(None, upstream)
        self.nodes = nodes

    def cut_off(self, member):
        member.misdirect_memcached(True)

    async def let_back(self, member):
        member.misdirect_memcached(False)

    def records(self):
        return {key for node in self.nodes for key in node.expiries() if b"generations" in key}

    def lose_generations(self):
        for key in self.records():
            for node in self.nodes:
                node.ask(b"delete " + key)

    def set_timeout(self, seconds, but=None):
        for member in self.running():
            member.set_memcached_timeout(seconds, but and but.address)

    async def hear_from_all_nodes(self):
        for member in self.running():
            await member.probe_memcached()

    def _settings_for(self, _user):
        timeouts = {"connect_timeout": "30s", "socket_timeout": "30s"}
        return {"nodes": [node.address for node in self.nodes], **timeouts}

    def _admit(self, member, *rules):
        pass


@pytest.fixture(scope="session")
def memcached_nodes():
    with Memcached() as first, Memcached() as second, Memcached() as third:
        yield [first, second, third]


@pytest.fixture
def store():
    """`either_store` runs a test on "memcached" too."""
    return "redis"


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("either_store"):
        metafunc.parametrize("store", ["redis", "memcached"])


@pytest.fixture(scope="module")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
async def upstream(request):
    async with ScriptedUpstream(("m", "n"), kind=getattr(request, "param", "triton")) as server:
        yield server


@pytest.fixture
async def polling_fleet(redis, memcached_nodes, upstream, store):
    if store == "redis":
        fleet = Fleet(redis, upstream)
        fleet.command("CONFIG", "SET", "maxmemory", 0)
        fleet.command("FLUSHALL")
    else:
        fleet = MemcachedFleet(memcached_nodes, upstream)
        for node in memcached_nodes:
            node.flush()
    async with contextlib.AsyncExitStack() as stack:
        yield fleet
        for member in fleet.members:
            stack.push_async_callback(member.stop)


@pytest.fixture
def fleet(polling_fleet, no_generation_polls):  # noqa: F811
    """Its gateways poll generations only on `sync`, so that a test sets the order."""
    return polling_fleet
