"""One Redis for these tests, emptied for each."""

import pytest

from infercache_backends.redis.client import RedisOptions
from infercache_backends.redis.store import RedisStore
from loadtest.testbed.redis import Redis
from tests.stores.patience import no_generation_polls, patient_disk  # noqa: F401
from tests.support.scripted import ScriptedUpstream


@pytest.fixture(scope="session")
def stores_redis():
    with Redis() as server:
        yield server


@pytest.fixture
def redis(stores_redis):
    with stores_redis.client() as client:
        client.flushall()
    return stores_redis


@pytest.fixture
async def redis_store(redis):
    nodes = [(redis.settings["host"], redis.settings["port"])]
    store = RedisStore(
        RedisOptions(nodes=nodes, connect_timeout=30, socket_timeout=30, wait_timeout=30)
    )
    await store.open()
    yield store
    await store.close()


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        yield server
