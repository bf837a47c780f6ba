"""A lookup gives the entry that was written for its key, or nothing."""

import asyncio
import random
import time

import pytest
from redis import ResponseError

from infercache_backends.redis.client import RedisOptions
from infercache_backends.redis.store import RedisStore
from infercache_backends.store import StoreError
from loadtest.testbed.redis import Redis
from tests.redis.opening import entry_for, opened
from tests.stores.patience import TIMEOUTS
from tests.support.harness import Harness, request_for
from tests.support.scripted import until


def as_list(client, name, _other):
    value = client.getdel(name)
    client.rpush(name, value)


DAMAGE = {
    "copied": lambda client, name, other: client.copy(other, name, replace=True),
    "truncated": lambda client, name, _: client.set(name, client.get(name)[:-1]),
    "emptied": lambda client, name, _: client.set(name, b""),
    "corrupted": lambda client, name, _: client.setrange(name, client.strlen(name) - 18, b"\xff"),
    "another type": as_list,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
async def test_a_damaged_value_is_a_miss_and_is_replaced(upstream, server, damage):
    client = server.client()
    async with Harness(upstream, caches={"redis": server.settings | TIMEOUTS}) as harness:

        async def status_of(data):
            result = await harness.infer(request_for(data))
            assert result.output == b"w1:" + data
            await harness.written()
            return result.status

        assert [await status_of(data) for data in (b"one", b"two")] == ["miss", "miss"]
        # Start-up's probe is among the names, and may expire before it is read.
        names = {client.get(name) or b"": name for name in client.keys("infercache:e:*")}
        one, two = (next(names[v] for v in names if data in v) for data in (b":one", b":two"))
        damage(client, one, two)
        assert [await status_of(data) for data in (b"one", b"two", b"one")] == [
            "miss",
            "hit",
            "hit",
        ]


@pytest.mark.parametrize("on_the_wire", [False, True])
async def test_cancelled_lookups_never_get_anothers_reply(server, on_the_wire):
    chance = random.Random(1)
    entries = [entry_for(b"%d" % n, chance.randbytes(1 << n % 18)) for n in range(40)]
    answered = cancelled = 0
    async with opened(**server.settings, pool_size=2) as tier:
        await tier.store.put_many(entries, time.time())

        async def from_store(key):
            return (await tier.store.get_many([key], time.time()))[0]

        async def caller():
            nonlocal answered, cancelled
            for entry in chance.choices(entries, k=60):
                lookup = asyncio.ensure_future((from_store if on_the_wire else tier.get)(entry.key))
                if chance.random() < 0.5:
                    for _ in range(chance.randrange(12)):
                        await asyncio.sleep(0)
                    cancelled += lookup.cancel()
                await asyncio.wait([lookup])
                if not lookup.cancelled():
                    assert lookup.result() == entry
                    answered += 1

        while min(answered, cancelled) <= 50:  # how many end before they are cancelled is luck
            await asyncio.gather(*(caller() for _ in range(6)))
        assert tier.store.damaged == tier.reads.failures == 0


async def test_12_mb_entries_looked_up_together(server):
    body = random.Random(1).randbytes(12 << 20)
    entries = [entry_for(b"%d" % n, body) for n in range(8)]
    async with opened(**server.settings) as tier:
        for entry in entries:
            tier.put(entry)
            await tier.flush()
        found = await asyncio.gather(*(tier.get(entry.key) for entry in entries))
        assert [got == entry for got, entry in zip(found, entries, strict=True)] == [True] * 8


async def test_an_error_that_quotes_the_command_is_cut_short():
    with Redis("--rename-command", "HSET", "") as server:
        nodes = [("127.0.0.1", server.port)]
        store = RedisStore(RedisOptions(nodes=nodes, connect_timeout=30, socket_timeout=30))
        with pytest.raises(StoreError, match="unknown command") as raised:
            await store.write("pins", {"pin": b"tensor-bytes"})
        await store.close()
    assert "tensor" not in str(raised.value)


async def test_a_busy_server_is_not_taken_for_one_that_withholds_its_run_id():
    """A token that is read or written with no run id is believed, even from an old snapshot."""

    def is_busy():
        try:
            return not client.ping()
        except ResponseError:
            return True

    with Redis("--lua-time-limit", 1) as server, server.client() as client:
        async with opened(**server.settings) as tier:
            script = server.client().connection_pool.get_connection()
            script.send_command("EVAL", "while true do end", 0)
            await until(is_busy)
            try:
                with pytest.raises(StoreError, match=r"^BUSY Redis is busy"):
                    await tier.store.incarnation("generations")
            finally:
                client.script_kill()
                script.disconnect()
