"""Opens the Redis tier from settings, as start-up does, and makes entries for it."""

import contextlib
import time

from infercache.app.stores import Stores
from infercache.config.settings import Settings
from infercache_backends.entry import Entry
from tests.stores.patience import TIMEOUTS

PASSWORD = "s3cret/p@ss"
COMMANDS = ["+mget", "+set", "+hmget", "+hgetall", "+hset", "+hsetnx", "+hdel"]


@contextlib.asynccontextmanager
async def opened(**redis):
    settings = {
        "upstreams": {"default": {"addresses": ["127.0.0.1:1"]}},
        "caches": {"redis": TIMEOUTS | redis},
    }
    stores = Stores(Settings.model_validate(settings), time.time, None, None, None)
    try:
        await stores.open()
        yield stores.tiers.slow[0]
    finally:
        await stores.close()


def entry_for(key, body=None):
    now = time.time()
    return Entry(key, "m", b"g", body or b"answer to " + key, now, now + 600, now + 600, 0.1)


async def assert_works(**redis):
    """With keys enough to reach every node of a cluster."""
    entries = [entry_for(b"key %d" % n) for n in range(20)]
    async with opened(**redis) as tier:
        await tier.store.put_many(entries, time.time())
        assert await tier.store.get_many([entry.key for entry in entries], time.time()) == entries
        await tier.store.write("table", {"a": b"1"})
        assert await tier.store.create("table", {"a": b"2", "b": b"3"}) == {"a": b"1", "b": b"3"}
        await tier.store.erase("table", ["b"])
        assert await tier.store.read("table") == {"a": b"1"}
        return await tier.store.incarnation("table")


def add_user(client, name, *commands, keys="infercache:*"):
    client.execute_command("ACL", "SETUSER", name, "on", f">{PASSWORD}", f"~{keys}", *commands)
