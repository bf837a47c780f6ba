"""What an earlier gateway stored must still be read. A failure here calls for a new version."""

import contextlib
import json
import shutil
import sqlite3
from functools import partial
from pathlib import Path

import pytest

from infercache.apis.kserve.grpc import KSERVE_GRPC
from infercache.apis.old_keys import old_keyspace
from infercache.capacity import pin_store
from infercache.capacity.pinned_request import Pin
from infercache.coherence import generation_record, restarts
from infercache.coherence.generations import Generation
from infercache.protocol.digest import HASHES
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import keyspace
from infercache.protocol.kserve.key import derive_key
from infercache.protocol.kserve.request import read_request
from infercache.services.described_calls import read_packed
from infercache.upstream.facts import Served, derive_facts, describe_config
from infercache.upstream.resets import Reading
from infercache_backends import frame, generations
from infercache_backends.entry import Entry
from infercache_protos import inference
from tests.stores.samples import NOW, found, opened_disk
from tests.support.harness import request_for

GOLDEN = Path(__file__).with_name("golden")
ENTRY = Entry(bytes(range(16)), "m", b"G" * 16, b"reply", NOW, NOW + 60, NOW + 90, 0.25)
GENERATION = Generation(b"G" * 16, 1_800_000_000_000)
READINGS = {("m", "1"): Reading(7, 123_456)}
PIN = Pin.of(
    KSERVE_GRPC,
    read_request(request_for().SerializeToString()),
    ((b"x-tenant", b"a"),),
    {"authorization": Path("/run/token")},
)


def records():
    statistics = restarts.encode({"triton:8001": READINGS})
    return {
        generations.TABLE: {"m": generation_record.encode(GENERATION, b"run-id")},
        restarts.TABLE: {"default": statistics},
        pin_store.TABLE: {PIN.id: PIN.encode()},
    }


def keys(key_format):
    config = inference.ModelConfig(name="m", max_batch_size=8, response_cache={"enable": True})
    served = Served(frozenset("1"), describe_config(config), config)
    fingerprint = derive_facts([{"m": served}])["m"].fingerprint
    request = request_for(parameters={"b": {"int64_param": 1}, "a": {"string_param": "z"}})
    request.inputs.add(name="before x", datatype="UINT8", shape=[1])
    request.raw_input_contents.append(b"2")
    request.outputs.add(name="y")
    derived = {"fingerprint": fingerprint.hex()}
    for name in HASHES if key_format == 2 else ("xxh3", "sha256"):
        hash_bytes = HASHES[name]
        for triton in (True, False):
            space = keyspace(
                hash_bytes,
                upstream="default",
                model="m",
                version="1",
                revision="r",
                generation=GENERATION.token,
                fingerprint=fingerprint,
                triton=triton,
                ignored_metadata=frozenset(["x-session"]),
            )
            if key_format == 1:
                space = old_keyspace(space, hash_bytes, GENERATION.token, fingerprint)
            head = KeyedHeaders(((b"x-tenant", b"a"), (b"x-session", b"s")))
            key = derive_key(space, head, read_request(request.SerializeToString()))
            derived[f"{name}, {'Triton' if triton else 'other'}"] = key.hex()
    return derived


def golden(name):
    return (GOLDEN / name).read_bytes()


async def fill(store):
    await store.put_many([ENTRY], NOW)
    for table, values in records().items():
        await store.write(table, values)


def dump(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return [*database.execute("PRAGMA user_version"), *database.iterdump()]


@pytest.mark.parametrize("key_format", [1, 2])
def test_keys(key_format):
    assert keys(key_format) == json.loads(golden(f"keys-{key_format}.json"))


def test_frame():
    assert frame.decode(golden("frame-1.bin"), ENTRY.key) == ENTRY
    assert frame.encode(ENTRY) == golden("frame-1.bin")


def test_a_frame_that_is_cut_changed_or_under_another_key_is_refused():
    whole = golden("frame-1.bin")
    assert frame.decode(whole, b"another") is None
    for at, byte in enumerate(whole):
        assert frame.decode(whole[:at], ENTRY.key) is None
        assert frame.decode(whole[:at] + bytes([byte ^ 1]) + whole[at + 1 :], ENTRY.key) is None


@pytest.mark.parametrize(
    ("table", "name", "decode", "value"),
    [
        ("generations", "generation-1.bin", generation_record.decode, GENERATION),
        ("statistics", "statistics-1.json", restarts.decode, {"triton:8001": READINGS}),
        ("pins", "pin-1.json", partial(Pin.decode, PIN.id, read=partial(read_packed, ())), PIN),
    ],
)
def test_record(table, name, decode, value):
    assert decode(golden(name)) == value
    assert list(records()[table].values()) == [golden(name)]


async def test_disk_files_are_read(tmp_path):
    async with opened_disk(shutil.copytree(GOLDEN / "disk-1", tmp_path / "copy")) as store:
        assert await found(store, [ENTRY])
        assert {table: await store.read(table) for table in records()} == records()


async def test_disk_files_are_written_alike(tmp_path):
    async with opened_disk(tmp_path) as store:
        await fill(store)
    for name in ("entries.sqlite", "records.sqlite"):
        assert dump(tmp_path / name) == dump(GOLDEN / "disk-1" / name)


async def test_redis_names(redis, redis_store):
    await fill(redis_store)
    names = json.loads(golden("redis-1.json"))
    with redis.client() as client:
        assert client.get(names["entry"]) == golden("frame-1.bin")
        for name, field, sample in names["records"]:
            assert client.hgetall(name) == {field.encode(): golden(sample)}
