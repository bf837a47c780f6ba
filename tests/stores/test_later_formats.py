"""Bans, catalogs and Memcached's items are read and written as their samples are."""

import json
import zlib
from dataclasses import replace
from functools import partial

import pytest

from infercache.apis.old_keys import under_old_bans
from infercache.coherence import generation_record
from infercache.protocol.bans import Bans, next_tenant_ban
from infercache.protocol.digest import HASHES
from infercache.protocol.headers import KeyedHeaders, tenant_tag
from infercache.upstream.facts import Served, derive_facts
from infercache.upstream.identity import KeyScheme
from infercache.upstream.record import CatalogRecord
from infercache_backends.memcached.copies import CopiedGenerations, Copies
from infercache_backends.memcached.node import MemcachedOptions
from infercache_backends.memcached.store import MemcachedStore
from infercache_protos import inference
from loadtest.testbed.memcached import Memcached
from tests.stores.samples import NOW
from tests.stores.test_formats import ENTRY, GENERATION, golden

BANS = frozenset([ENTRY.key, next_tenant_ban((), tenant_tag(b"red"))])
BANNED = replace(GENERATION, bans=BANS)
SERVED = Served.by_config(frozenset("1"), inference.ModelConfig(name="m", max_batch_size=8))
MODELS = derive_facts([{"m": replace(SERVED, metadata=b"\n\x01m")}])
KEYS = KeyScheme("blake3", "prod-eu", "xxh3", (("/a", b"\x01"),))
CATALOG = CatalogRecord(["triton:8001"], "triton", b"\n\x06triton", True, MODELS, KEYS)
CALLS = {"nobody": (), "red": ((b"x-org", b"red"),), "blue": ((b"x-org", b"blue"),)}


def keys_by(key_for):
    return {name: key_for(KeyedHeaders(each)).hex() for name, each in CALLS.items()}


async def memcached_items():
    """Their first 64 bytes."""
    with Memcached() as server:
        store = MemcachedStore(MemcachedOptions([("127.0.0.1", server.port)], socket_timeout=30))
        await store.put_many([ENTRY, replace(ENTRY, key=b"large", body=bytes(1_500_000))], NOW)
        await CopiedGenerations(Copies(store.nodes, "infercache:")).create({"m": b"record"})
        await store.close()
        return {
            name.decode(): value[:64].hex() for name, value in sorted(server.snapshot().items())
        }


def test_keys_under_bans():
    bans = Bans(BANS, b"x-org", b"identity", HASHES["blake3"])
    assert keys_by(partial(bans.key_for, ENTRY.key)) == json.loads(golden("bans-2.json"))


def test_old_keys_under_bans():
    apply = partial(under_old_bans, [ENTRY.key], BANS, b"x-org", HASHES["xxh3"])
    assert keys_by(lambda headers: apply(headers)[0]) == json.loads(golden("bans-1.json"))


def test_a_generation_with_bans():
    assert generation_record.encode(BANNED, b"run-id") == golden("generation-2.bin")
    assert generation_record.decode(golden("generation-2.bin")) == BANNED


@pytest.mark.parametrize(
    ("whole", "decode"),
    [
        (generation_record.encode(BANNED, b""), generation_record.decode),
        (CATALOG.encode()[:-6], CatalogRecord.decode),
    ],
    ids=["generation", "catalog"],
)
def test_a_record_that_is_cut_short_is_not_read(whole, decode):
    assert [decode(whole[:at]) for at in range(len(whole))] == [None] * len(whole)


def test_a_catalog():
    assert zlib.decompress(CATALOG.encode()) == zlib.decompress(golden("catalog-2.bin"))
    assert CatalogRecord.decode(golden("catalog-2.bin")) == CATALOG


def test_a_catalog_of_version_1():
    read = CatalogRecord.decode(golden("catalog-1.bin"))
    assert read == CATALOG._replace(keys=KeyScheme("", "", "", KEYS.old_routes))
    assert (read.models["m"].config, read.models["m"].metadata) == (SERVED.config, b"\n\x01m")


async def test_memcacheds_items():
    assert await memcached_items() == json.loads(golden("memcached-1.json"))
