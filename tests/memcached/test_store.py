"""What is particular to Memcached: its item limit, expiries, connections and settings."""

import asyncio
import contextlib
import time
from dataclasses import replace
from math import inf

import pytest

from infercache.app.stores import Stores
from infercache.config.loader import load_settings
from infercache.errors import ConfigError
from infercache_backends.memcached.node import MemcachedOptions
from infercache_backends.memcached.store import MemcachedStore
from infercache_backends.store import StoreError
from infercache_protos import admin
from loadtest.testbed.memcached import Memcached
from loadtest.testbed.process import free_port
from loadtest.testbed.redis import Redis
from tests.capacity.calls import ask
from tests.security.certificates import Authority
from tests.stores.samples import NOW, entry, found
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream

DAY = 86400


@pytest.fixture
def server():
    with Memcached("--max-item-size=512k") as started:
        yield started


@contextlib.asynccontextmanager
async def opened(*flags):
    flags = {"upstream": ["127.0.0.1:1"], "cache_config": [",".join(["memcached", *flags])]}
    stores = Stores(load_settings(flags, {}), time.time, None, None, None)
    try:
        await stores.open()
        yield stores.tiers.slow[0].store
    finally:
        await stores.close()


@pytest.fixture
async def store(server):
    async with opened("host=127.0.0.1", f"port={server.port}", "socket_timeout=30s") as store:
        yield store


async def test_an_answer_of_any_size_around_the_item_limit_comes_back(store):
    entries = [entry(size, size) for size in (*range(523_700, 524_400, 25), 3_000_000)]
    await store.put_many(entries, NOW)
    assert await found(store, entries) == entries


@pytest.mark.parametrize("piece", [0, -1])
async def test_an_answer_that_lacks_a_piece_is_a_miss(store, server, piece):
    await store.put_many([large := entry(1, 1_800_000)], NOW)
    pieces = sorted(key for key in server.expiries() if key.count(b":") == 4)
    server.ask(b"delete " + pieces[piece])
    assert (len(pieces), await found(store, [large]), store.damaged) == (4, [], 0)


async def test_the_pieces_of_two_answers_never_mix(store, server):
    old = entry(1, 1_800_000)
    await store.put_many([old], NOW)
    pieces = {key: value for key, value in server.snapshot().items() if key.count(b":") == 4}
    await store.put_many([new := replace(old, body=old.body[::-1])], NOW)
    server.restore(server.snapshot() | pieces)
    assert await found(store, [new])


@pytest.mark.parametrize(("life", "kept"), [(20.5, 22), (31 * DAY, 30 * DAY), (inf, 30 * DAY)])
async def test_any_ttl_is_an_expiry_that_memcached_reads_rightly(store, server, life, kept):
    await store.put_many([stored := entry(1, life=life)], NOW)
    assert await found(store, [stored])
    expiry = server.expiries()[b"infercache:e:" + stored.key.hex().encode()]
    assert expiry - time.time() == pytest.approx(kept, abs=10)


async def test_a_cancelled_read_leaves_its_reply_to_no_other(store, server):
    await store.put_many([first := entry(1), second := entry(2)], NOW)
    server.freeze()
    reading = asyncio.create_task(found(store, [first]))
    await asyncio.sleep(0)
    reading.cancel()
    await asyncio.wait([reading])
    server.thaw()
    assert await found(store, [second]) == [second]


async def test_a_restart_costs_no_error_but_a_dead_server_does(store, server):
    server.kill()
    server.start()
    await store.put_many([entry(1)], NOW)
    server.kill()
    with pytest.raises(StoreError):
        await store.put_many([entry(1)], NOW)


def test_a_new_node_takes_only_its_own_share():
    def homes(count):
        store = MemcachedStore(MemcachedOptions([(f"node-{n}", 11211) for n in range(count)]))
        return [store.shard_of(number.to_bytes(16)) for number in range(4000)]

    moved = [new for old, new in zip(homes(3), homes(4), strict=True) if old != new]
    assert (set(moved), 850 < len(moved) < 1150) == ({"node-3:11211"}, True)


async def test_tls_with_a_client_certificate(tmp_path):
    ours = Authority(tmp_path)
    files = f"ssl_chain_cert={ours.cert_file},ssl_key={ours.key_file},ssl_ca_cert={ours.ca_file}"
    with Memcached("--enable-ssl", f"--extended={files},ssl_verify_mode=2") as server:
        where = "host=127.0.0.1", f"port={server.port}", "connect_timeout=30s", "socket_timeout=30s"
        tls = *where, "tls_enabled=true", f"cert={ours.cert_file}", f"key={ours.key_file}"
        async with opened(*tls, f"cacert={ours.ca_file}", "sni=models.test") as store:
            await store.put_many([entry(1, 2_000_000)], NOW)
            assert await found(store, [entry(1, 2_000_000)])
        with pytest.raises(ConfigError, match="check cacert"):
            await opened(*tls).__aenter__()
        with pytest.raises(ConfigError, match="TLS is set alike"):
            await opened(*where).__aenter__()


async def test_what_is_not_memcached_stops_start_up():
    with pytest.raises(ConfigError, match=r"caches.memcached: cannot use Memcached at 127.0.0.1"):
        await opened("host=127.0.0.1", f"port={free_port()}").__aenter__()
    with Redis() as redis, pytest.raises(ConfigError, match="does not speak Memcached's protocol"):
        await opened("host=127.0.0.1", f"port={redis.port}", "socket_timeout=30s").__aenter__()


@pytest.mark.parametrize(
    ("flag", "problem"),
    [
        ("port=11211", "give either host"),
        ("host=a,prefix=a b", "no space"),
        ("host=a,sni=b", "TLS"),
    ],
)
async def test_a_mistake_in_the_settings_is_named(flag, problem):
    with pytest.raises(ConfigError, match=problem):
        await opened(flag).__aenter__()


@pytest.mark.parametrize(("disk", "keeping"), [(False, "in memory only"), (True, "saved in disk")])
async def test_pins_are_kept_elsewhere(server, tmp_path, disk, keeping):
    caches = {"disk": {"path": tmp_path}} if disk else {}
    caches["memcached"] = {"nodes": [server.address], "socket_timeout": "30s"}
    async with (
        ScriptedUpstream() as upstream,
        Harness(upstream, caches=caches, tiers=["local", *caches]) as harness,
    ):
        request = admin.PinRequest(call=admin.ClientCall(request=request_for()))
        assert (
            keeping
            in admin.PinResponse.FromString((await ask(harness, "Pin", request)).body).keeping
        )
