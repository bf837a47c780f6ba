"""The tier follows Redis as it changes: a new primary, a lost node, a rotated password."""

import asyncio
import contextlib
import time

import grpc
import pytest

from infercache_backends.store import StoreError
from infercache_protos import admin
from loadtest.testbed.redis import HOST, Cluster, Redis, Sentinel
from tests.redis.opening import entry_for, opened
from tests.stores.patience import TIMEOUTS
from tests.support.harness import AsyncClient, Harness, request_for
from tests.support.scripted import until

KEYS = [b"key %d" % n for n in range(60)]


@contextlib.asynccontextmanager
async def endpoint(servers):
    """One address, as a managed Redis has: each new connection goes to the first of `servers`."""

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def relay(reader, writer):
        theirs, to_them = await asyncio.open_connection(HOST, servers[0].port)
        await asyncio.gather(pipe(reader, to_them), pipe(theirs, writer))

    async with await asyncio.start_server(relay, HOST, 0) as listener:
        yield {"host": HOST, "port": listener.sockets[0].getsockname()[1]}


@pytest.mark.parametrize("first", ["put", "write", "create", "erase", "incarnation", "read"])
async def test_a_failover_behind_one_endpoint_is_followed_at_once(server, first):
    with Redis() as promoted, promoted.client() as new, server.client() as old:
        servers = [server, promoted]
        async with endpoint(servers) as settings, opened(**settings) as tier:
            store = tier.store
            await asyncio.gather(*(store.read("t") for _ in range(8)))  # fills the pool
            new.hset("infercache:t", "old", "1")
            servers.reverse()
            old.config_set("masterauth", "wrong")  # so that it never catches up
            old.config_set("replica-serve-stale-data", "no" if first == "read" else "yes")
            old.replicaof(HOST, promoted.port)
            await {
                "put": lambda: store.put_many([entry_for(b"key")], time.time()),
                "write": lambda: store.write("t", {"new": b"1"}),
                "create": lambda: store.create("t", {"new": b"1"}),
                "erase": lambda: store.erase("t", ["absent"]),
                "incarnation": lambda: store.incarnation("t"),
                "read": lambda: store.read("t"),
            }[first]()
            tables = await asyncio.gather(*(store.read("t") for _ in range(8)))
            assert all("old" in table for table in tables)
            assert ("new" in tables[0]) == (first in ("write", "create"))
            assert len(new.keys("infercache:e:*")) == (first == "put")


async def test_a_replica_is_not_believed_while_the_endpoint_still_leads_to_it(server):
    with Redis() as other, server.client() as client:
        async with opened(**server.settings) as tier:
            client.replicaof(HOST, other.port)
            with pytest.raises(StoreError, match="READONLY"):
                await tier.store.incarnation("t")


async def hits(tier, keys):
    return {entry.key for entry in await asyncio.gather(*map(tier.get, keys)) if entry}


async def put(tier, keys):
    for key in keys:
        tier.put(entry_for(key))
    await tier.flush()


@pytest.mark.parametrize("frozen", [False, True], ids=["killed", "frozen"])
async def test_a_lost_node_of_a_cluster_costs_only_its_share(frozen):
    timeouts = {"connect_timeout": "1s", "socket_timeout": "1s"} if frozen else {}
    with Cluster() as cluster:
        lost, heir, _ = cluster.nodes

        def elsewhere(keys):
            names = {key: b"infercache:e:" + key.hex().encode() for key in keys}
            with heir.client() as client:
                slots = {key: client.cluster("KEYSLOT", name) for key, name in names.items()}
            return {key for key, slot in slots.items() if slot >= 16384 // 3}

        async with opened(**cluster.settings, **timeouts) as tier:
            await put(tier, KEYS)
            assert await hits(tier, KEYS) == set(KEYS)
            lost.freeze() if frozen else lost.kill()
            rounds = [[b"%d %s" % (n, key) for key in KEYS] for n in range(4)]
            for fresh in rounds:
                found, _ = await asyncio.gather(hits(tier, KEYS), put(tier, fresh))
                assert found == elsewhere(KEYS) != set(KEYS)
            assert tier.reads.is_open and tier.writes.is_open
            for fresh in rounds:
                assert await hits(tier, fresh) == elsewhere(fresh)

            for node in cluster.nodes[1:]:
                with node.client() as client, heir.client() as taker:
                    pipeline, name = client.pipeline(transaction=False), taker.cluster("MYID")
                    for slot in range(16384 // 3):
                        pipeline.execute_command("CLUSTER", "SETSLOT", slot, "NODE", name)
                    pipeline.execute()
            async with asyncio.timeout(45):
                while tier.reads.is_open or tier.writes.is_open:
                    await tier.tidy(dict)
                    await asyncio.sleep(0.05)
            await put(tier, KEYS)
            assert await hits(tier, KEYS) == set(KEYS)


@pytest.mark.parametrize("kind", ["standalone", "sentinel", "cluster"])
async def test_password_files_are_read_at_each_login(kind, tmp_path):
    (file := tmp_path / "password").write_text("first\n")
    with contextlib.ExitStack() as stack:
        if kind == "cluster":
            servers = stack.enter_context(Cluster(password="first")).nodes
            settings = servers[0].settings | {"cluster": True}
        else:
            servers = [stack.enter_context(Redis("--requirepass", "first"))]
            settings = servers[0].settings
        if kind == "sentinel":
            watching = Sentinel("c", servers[0], "--requirepass", "first", master_password="first")
            servers.append(stack.enter_context(watching))
            settings = watching.settings | {"sentinel_master": "c", "sentinel_password_file": file}
        clients = [stack.enter_context(server.client(password="first")) for server in servers]

        async with opened(**settings, password_file=file) as tier:
            for change in (lambda: file.write_text("second\n"), file.unlink):
                change()
                for client in clients:
                    client.execute_command("ACL", "SETUSER", "default", "resetpass", ">second")
                    client.client_kill_filter(_type="normal", skipme=True)
                await tier.store.write("t", {"a": b"1"})
                assert await tier.store.read("t") == {"a": b"1"}


async def test_a_gateway_still_hits_once_the_cluster_has_given_a_node_up(upstream):
    async def statuses():
        results = await asyncio.gather(*(harness.infer(request_for(key)) for key in KEYS))
        await harness.written()
        return [result.status for result in results]

    with Cluster("--cluster-require-full-coverage", "no") as cluster:
        clients = [node.client() for node in cluster.nodes]
        async with Harness(upstream, caches={"redis": cluster.settings | TIMEOUTS}) as harness:
            await statuses()
            held = [len(client.keys("infercache:e:" + "?" * 48)) for client in clients]
            assert sum(held) == len(KEYS)
            cluster.nodes[0].kill()
            for client in clients[1:]:
                client.config_set("cluster-node-timeout", 1000)
            await until(lambda: clients[1].cluster("INFO")["cluster_slots_fail"] != "0")
            for client in clients[1:]:
                client.config_set("cluster-node-timeout", 60_000)
            for _ in range(5):
                assert (await statuses()).count("hit") == sum(held[1:])


async def test_a_gateway_purges_and_stores_after_a_failover(upstream, server):
    with Redis() as promoted, promoted.client() as new, server.client() as old:
        async with (
            endpoint(servers := [server, promoted]) as settings,
            Harness(upstream, caches={"redis": settings | TIMEOUTS}) as harness,
            AsyncClient(harness.gateway.admin_address) as operator,
        ):
            await harness.infer()
            await harness.written()
            servers.reverse()
            old.replicaof(HOST, promoted.port)
            request = admin.PurgeRequest(model="m")
            purged = await operator.call("/infercache.admin.v1.Admin/Purge", request)
            assert purged.code == grpc.StatusCode.OK, purged.details
            assert (await harness.infer()).status == "miss"
            await harness.written()
            assert (await harness.infer()).status == "hit"
            assert new.keys("infercache:e:*")
