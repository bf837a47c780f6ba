"""What every store must do. Each store's own invariants are checked after every test."""

import asyncio
import contextlib
import random
import sqlite3
from dataclasses import replace
from math import inf

import pytest

from infercache_backends import frame
from infercache_backends.generations import RecordedGenerations
from infercache_backends.memcached.copies import CopiedGenerations, Copies
from infercache_backends.memcached.node import MemcachedOptions
from infercache_backends.memcached.store import MemcachedStore
from infercache_backends.memory.store import MemoryStore
from loadtest.testbed.memcached import Memcached
from tests.stores.samples import MIB, NOW, entry, folder_size, found, opened_disk

SIZE = 8 * MIB


class MemoryAsStore:
    def __init__(self):
        self.memory, self.keys = MemoryStore(SIZE), set()

    async def get_many(self, keys, now):
        return [self.memory.get(key, now) for key in keys]

    async def put_many(self, entries, now):
        for each in entries:
            self.keys.add(each.key)
            self.memory.put(each, now)

    async def tidy(self, generations, now):
        for group, generation in generations.items():
            self.memory.retire(group, generation)
        self.memory.sweep(now, 10_000)


@pytest.fixture
def memory():
    yield (store := MemoryAsStore())
    held = [each for key in store.keys if (each := store.memory.peek(key, -inf))]
    assert len(held) == len(store.memory)
    assert sum(MemoryStore(1).weight(each.size) for each in held) == store.memory.used <= SIZE


@pytest.fixture
async def disk(tmp_path):
    async with opened_disk(tmp_path, SIZE) as store:
        yield store
        await store.tidy({}, NOW)
    assert folder_size(tmp_path) <= SIZE
    with contextlib.closing(sqlite3.connect(tmp_path / "entries.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        rows = database.execute("SELECT key, frame FROM entries JOIN frames USING (id)").fetchall()
        for table in ("entries", "frames"):
            assert database.execute(f"SELECT count(*) FROM {table}").fetchone() == (len(rows),)
    assert all(frame.decode(framed, key) for key, framed in rows)
    assert (store.occupancy.entries, store.damaged) == (len(rows), 0)


@pytest.fixture
def in_redis(redis, redis_store):
    yield redis_store
    with redis.client() as client:
        for name in client.scan_iter():
            assert name.startswith(b"infercache:")
            assert (client.pttl(name) == -1) != name.startswith(b"infercache:e:")
    assert redis_store.damaged == 0


@pytest.fixture(scope="module")
def memcached_nodes():
    with Memcached() as first, Memcached() as second:
        yield first, second


@pytest.fixture
async def in_memcached(memcached_nodes):
    addresses = [("127.0.0.1", node.port) for node in memcached_nodes]
    store = MemcachedStore(MemcachedOptions(addresses, connect_timeout=30, socket_timeout=30))
    for node in memcached_nodes:
        node.flush()
    await store.open()
    yield store
    await store.close()
    for node in memcached_nodes:
        for key, expiry in node.expiries().items():
            assert key.startswith(b"infercache:")
            assert (expiry == -1) != key.startswith(b"infercache:e:")
    assert store.damaged == 0


@pytest.fixture(params=["disk", "in_redis", "in_memcached"])
def generations(request):
    store = request.getfixturevalue(request.param)
    if request.param == "in_memcached":
        return CopiedGenerations(Copies(store.nodes, "infercache:"))
    return RecordedGenerations(store)


@pytest.fixture(params=["memory", "disk", "in_redis", "in_memcached"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["disk", "in_redis"])
def records(request):
    return request.getfixturevalue(request.param)


async def test_every_field_comes_back(store):
    odd = replace(entry(3), key=bytes(range(32)), group="é/ *", fresh_until=inf, keep_until=inf)
    entries = [entry(0, 0), entry(1), entry(2, MIB), odd]
    await store.put_many(entries, NOW)
    assert await found(store, entries) == entries


async def test_a_batch_is_answered_in_order(store):
    await store.put_many([entry(1), entry(2)], NOW)
    keys = [entry(number).key for number in (2, 9, 1, 2)]
    assert await store.get_many(keys, NOW) == [entry(2), None, entry(1), entry(2)]


async def test_the_last_write_wins(store):
    await store.put_many([entry(1, 10)], NOW)
    await store.put_many([entry(1, 50_000), entry(1, 30)], NOW)
    assert await found(store, [entry(1, 30)])


async def test_an_entry_is_kept_past_its_freshness_and_no_longer_than_asked(store):
    await store.put_many([entry(1, life=100)], NOW)
    assert await found(store, [entry(1, life=100)], NOW + 99.9)
    assert not await found(store, [entry(1, life=100)], NOW + 100)


async def test_an_expired_entry_displaces_a_live_one(store):
    await store.put_many([entry(1)], NOW)
    await store.put_many([entry(1, 0, life=0)], NOW)
    assert await store.get_many([entry(1).key], NOW) == [None]


async def test_tidying_spares_live_generations_and_other_groups(store):
    live = [entry(1, generation=b"g2"), entry(2, group="other")]
    await store.put_many([entry(0), *live], NOW)
    await store.tidy({"m": b"g2"}, NOW)
    assert await found(store, live) == live


async def test_concurrent_churn_mixes_nothing_up(store):
    async def churn(seed):
        choice = random.Random(seed).choice
        for _ in range(15):
            batch = [entry(100 * seed + n, choice([0, 300, 5000, 150_000])) for n in range(20)]
            await store.put_many(batch, NOW)
            assert await found(store, batch)

    await asyncio.gather(*map(churn, range(3)))


async def test_records_are_by_table_and_name(records):
    await records.write("a", {"x": b"1", "é\0seen": b"\0\xff", "empty": b""})
    await records.write("b", {"x": b"2"})
    await records.write("a", {"x": b"3"})
    assert await records.read("a") == {"x": b"3", "é\0seen": b"\0\xff", "empty": b""}
    assert await records.read("b", ["x", "absent"]) == {"x": b"2"}
    assert await records.read("b", []) == await records.read("c") == {}


async def test_create_yields_to_what_exists_and_erase_clears_the_way(records):
    await records.write("a", {"x": b"first"})
    assert await records.create("a", {"x": b"late", "y": b"new"}) == {"x": b"first", "y": b"new"}
    await records.erase("a", ["x", "absent"])
    assert await records.create("a", {"x": b"again"}) == {"x": b"again"}


async def test_records_outlast_a_flood_of_entries(records):
    incarnation = await records.incarnation("a")
    await records.write("a", {"x": b"1"})
    await records.put_many([entry(number, MIB) for number in range(12)], NOW)
    assert await records.read("a") == {"x": b"1"}
    assert await records.incarnation("a") == incarnation


async def test_generations_are_created_once_written_over_and_erased(generations):
    odd = "a model/é\0" + "long" * 100
    await generations.write({"m": b"first"})
    assert await generations.create({"m": b"late", odd: b"\r\n"}) == {"m": b"first", odd: b"\r\n"}
    await generations.write({"m": b"second"})
    values, incomplete, is_conclusive = await generations.read(["m", odd, "absent"])
    assert (values, set(incomplete), is_conclusive) == ({"m": b"second", odd: b"\r\n"}, set(), True)
    await generations.erase_all_but(["m"])
    assert (await generations.read(["m", odd])).values == {"m": b"second"}
    await generations.erase(["m"])
    assert await generations.create({"m": b"again"}) == {"m": b"again"}
