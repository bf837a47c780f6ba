"""An erasure finds its entries in Memcached by listing every node's keys."""

import asyncio
import contextlib
import socket
from dataclasses import replace

import pytest

from infercache_backends.erasure import Erasure, Progress
from infercache_backends.memcached import erasing
from infercache_backends.memcached.node import MemcachedOptions
from infercache_backends.memcached.store import MemcachedStore
from infercache_backends.store import StoreError
from loadtest.testbed.memcached import Memcached
from tests.stores.samples import NOW, entry, found

LARGE = 1_800_000
RETIRED = Erasure(frozenset({"m"}), {"m": b"g2"})


@pytest.fixture
def servers():
    with Memcached("--max-item-size=512k") as first, Memcached("--max-item-size=512k") as second:
        yield first, second


@contextlib.asynccontextmanager
async def opened(*servers, prefix="a%[b]é:"):
    nodes = [("127.0.0.1", server.port) for server in servers]
    store = MemcachedStore(MemcachedOptions(nodes, prefix, connect_timeout=30, socket_timeout=30))
    await store.open()
    try:
        yield store
    finally:
        await store.close()


def names(*servers):
    """Those of entries and pieces."""
    keys = (key for server in servers for key in server.expiries())
    return {key for key in keys if b":e:" in key and not key.endswith(b"probe")}


@pytest.mark.parametrize("items_per_listing", [1000, 20])
async def test_it_takes_whole_entries_and_pieces_from_every_node(
    servers, monkeypatch, items_per_listing
):
    monkeypatch.setattr(erasing, "_ITEMS_PER_LISTING", items_per_listing)
    sizes = [LARGE] * 2 + [100] * 150
    kept = [entry(n, size, generation=b"g2") for n, size in enumerate(sizes)]
    kept += [entry(1000, LARGE, group="n")]
    doomed = [entry(2000 + n, size) for n, size in enumerate(sizes)]
    async with opened(*servers) as store, opened(*servers, prefix="others:") as others:
        await store.put_many(kept, NOW)
        await others.put_many(doomed[-3:], NOW)
        before = names(*servers)
        await store.put_many(doomed, NOW)
        assert all(names(server) - before for server in servers)
        await store.erase_entries(RETIRED, progress := Progress())
        assert (names(*servers), progress.erased) == (before, len(doomed))
        assert await found(store, kept) == kept


@pytest.mark.parametrize("how", ["overwritten", "deleted", "first piece evicted"])
async def test_pieces_that_no_entry_names_go_too(servers, how):
    server, large = servers[0], entry(1, LARGE)
    async with opened(server) as store:
        await store.put_many([large], NOW)
        if how == "first piece evicted":
            (first,) = (name for name in names(server) if name.endswith(b":0"))
            server.ask(b"delete " + first)
        else:
            until = NOW if how == "deleted" else large.keep_until
            await store.put_many([replace(large, body=large.body[::-1], keep_until=until)], NOW)
        assert len(names(server)) >= 4
        by_key = Erasure(frozenset({"m"}), {"m": b"g1"}, frozenset({large.key}))
        await store.erase_entries(by_key, Progress())
    assert names(server) == set()


async def test_it_waits_for_a_busy_crawler():
    with Memcached("--extended=lru_crawler_sleep=20") as server:
        async with opened(server) as store:
            await store.put_many([entry(n) for n in range(50)], NOW)
            fillers = (b"set %0200d 0 0 1 noreply\r\nx\r\n" % n for n in range(100_000))
            server.ask(b"".join(fillers) + b"version")
            # The crawler stays with a client that asks for the listing and does not read it.
            with socket.create_connection(("127.0.0.1", server.port)) as rival:
                rival.sendall(b"lru_crawler metadump hash\r\n")
                assert rival.recv(4) == b"key="
                task = asyncio.create_task(store.erase_entries(RETIRED, progress := Progress()))
                await asyncio.wait([task], timeout=1)
                assert not task.done()
            await task
            assert progress.erased == 50


@pytest.mark.parametrize(
    ("flag", "problem"),
    [
        ("--disable-dumping", "refuses to list its keys: ERROR metadump not allowed"),
        ("--extended=no_lru_crawler", "refuses to list its keys: CLIENT_ERROR lru crawler"),
        (None, "(refused|Connect call failed)"),
    ],
)
async def test_a_node_that_refuses_or_is_down_is_named_and_the_other_is_erased(
    servers, flag, problem
):
    with Memcached(*filter(None, [flag])) as other:
        async with opened(servers[0], other) as store:
            await store.put_many([entry(n) for n in range(50)], NOW)
            assert names(servers[0])
            if flag is None:
                other.kill()
            with pytest.raises(StoreError, match=f"^{other.address}: .*{problem}"):
                await store.erase_entries(RETIRED, Progress())
    assert names(servers[0]) == set()
