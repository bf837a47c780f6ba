"""Turns a store into files that can be committed, and those files into a store again."""

import base64
import contextlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass

from loadtest.testbed.memcached import Memcached
from loadtest.testbed.redis import Redis
from tests.stores.patience import TIMEOUTS

GENERATIONS = "infercache:generations"
STORES = {
    "disk": ("disk", {}),
    "disk-sha256": ("disk", {"key_hash": "sha256"}),
    "redis": ("redis", {}),
    "memcached": ("memcached", {}),
}
"""Each store that a release fills, with its tier and the settings that only it has."""


def settings_for(name, cache):
    """A gateway's settings for the store `name`, whose section under `caches` is `cache`."""
    tier, own = STORES[name]
    return {"caches": {tier: cache}, "tiers": ["local", tier], **own}


def memcached_settings(server):
    """For `caches.memcached`."""
    return {"nodes": [server.address], "socket_timeout": "30s"}


def save_redis(redis, folder):
    """Writes `dump.rdb` in `folder`, and returns the `run_id` that its generations end with."""
    with redis.client() as client:
        client.delete("infercache:e:probe1")
        # A dump holds expiry as dates. The entries keep their own, which a test's clock can meet.
        for name in client.scan_iter():
            client.persist(name)
        client.save()
        shutil.copy(redis.directory / "dump.rdb", folder)
        return client.info("server")["run_id"]


def save_memcached(server, folder):
    """Writes `memcached.jsonl` in `folder`: each item's name, flags, and value in base64."""
    with (folder / "memcached.jsonl").open("w") as file:
        for name, value in sorted(server.snapshot().items()):
            flags = int(server.ask(b"get " + name, b"END\r\n").split()[2])
            item = {"name": name.decode(), "flags": flags}
            print(json.dumps(item | {"value": base64.b64encode(value).decode()}), file=file)


@contextlib.contextmanager
def redis_from(folder, run_id=None):
    """Runs a Redis with the dump in `folder`.

    A gateway distrusts generations from before Redis restarted. Given the dump's `run_id`, this
    Redis looks as in an upgrade, where the gateway restarts and Redis does not.
    """
    redis = Redis()
    shutil.copy(folder / "dump.rdb", redis.directory)
    with redis, redis.client() as client:
        if run_id:
            then, now = run_id.encode(), client.info("server")["run_id"].encode()
            for model, record in client.hgetall(GENERATIONS).items():
                assert record.endswith(then)
                client.hset(GENERATIONS, model, record.removesuffix(then) + now)
        yield redis


@contextlib.contextmanager
def memcached_from(folder):
    """Runs a Memcached with the items in `folder`."""
    with Memcached() as server:
        for item in map(json.loads, (folder / "memcached.jsonl").read_text().splitlines()):
            name, value = item["name"].encode(), base64.b64decode(item["value"])
            command = b"set %b %d 0 %d\r\n%b" % (name, item["flags"], len(value), value)
            assert server.ask(command) == b"STORED\r\n"
        yield server


@dataclass(frozen=True)
class Store:
    """A working copy of what a release stored."""

    tier: str
    settings: dict
    """What a gateway needs to open the copy."""
    notes: dict
    """When the release `began` to fill the store, and the ids of its `pins`."""
    contents: Callable[[], list[bytes]]
    """Reads every file or value in the copy."""

    def holding(self, texts):
        """Those of `texts` that a search of the store's bytes finds."""
        contents = self.contents()
        return [text for text in texts if any(text in each for each in contents)]


@contextlib.contextmanager
def copy_of(folder, name, scratch):
    """Yields a `Store` with what a release left in `folder` under `name`, one of `STORES`."""
    tier, notes = STORES[name][0], json.loads((folder / "notes.json").read_text())[name]

    def store(cache, contents):
        return Store(tier, settings_for(name, cache), notes, contents)

    if tier == "disk":
        path = shutil.copytree(folder / name, scratch / name)
        yield store({"path": path}, lambda: [file.read_bytes() for file in path.iterdir()])
    elif tier == "redis":
        with redis_from(folder, notes["run_id"]) as redis:
            yield store(redis.settings | TIMEOUTS, lambda: _values_in(redis))
    else:
        with memcached_from(folder) as server:
            yield store(memcached_settings(server), lambda: list(server.snapshot().values()))


def _values_in(redis):
    with redis.client() as client:
        return [
            b"".join(client.hvals(name))
            if client.type(name) == b"hash"
            else client.get(name) or b""
            for name in client.scan_iter()
        ]
