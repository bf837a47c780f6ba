"""One Redis for these tests, emptied for each."""

import pytest

from infercache_backends.redis import RedisStore
from infercache_backends.redis_client import RedisOptions
from tests.support.redis import Redis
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

    store = RedisStore(RedisOptions(nodes=[(redis.settings["host"], redis.settings["port"])]))
    await store.open()
    yield store
    await store.close()


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        yield server
