"""Every way to reach Redis, and what start-up says when it cannot."""

import asyncio
import subprocess
import time
from urllib.parse import quote

import pytest
import trustme

from infercache.errors import ConfigError
from infercache_backends.redis.client import RedisOptions, connect
from loadtest.testbed.process import free_address, free_port, run_infercache
from loadtest.testbed.redis import Cluster, Redis, Sentinel
from tests.redis.opening import COMMANDS, PASSWORD, add_user, assert_works, opened
from tests.stores.patience import TIMEOUTS

WRONG = "wr0ng-s3cret"


@pytest.fixture(scope="module")
def locked():
    with Redis("--requirepass", PASSWORD) as server:
        yield server


@pytest.fixture(scope="module")
def sentinel(locked):
    with Sentinel("cache", locked, "--requirepass", "watch", master_password=PASSWORD) as server:
        yield server


@pytest.fixture(scope="module")
def cluster():
    with Cluster(password=PASSWORD) as nodes:
        yield nodes


@pytest.fixture(params=["standalone", "sentinel", "cluster"])
def set_up(request, locked, sentinel, cluster):
    """Settings without the password, and the servers that hold data."""
    watched = {"sentinel_master": "cache", "sentinel_password": "watch"}
    return {
        "standalone": (locked.settings, [locked]),
        "sentinel": (sentinel.settings | watched, [locked]),
        "cluster": (cluster.nodes[0].settings | {"cluster": True}, cluster.nodes),
    }[request.param]


async def refusal(**redis):
    with pytest.raises(ConfigError) as raised:
        async with opened(**redis):
            pass
    message = str(raised.value)
    assert message.startswith("caches.redis")
    assert "s3cret" not in message and "\n" not in message and len(message) < 400, message
    return message


async def test_a_user_with_only_the_documented_rights(set_up):
    settings, servers = set_up
    extra = ["+cluster|slots", "+command"] if settings.get("cluster") else []
    for server in servers:
        client = server.client(password=PASSWORD)
        add_user(client, "least", *COMMANDS, *extra)
        add_user(client, "informed", *COMMANDS, *extra, "+info")
        add_user(client, "no-hashes", "+@string", *extra)
    login = settings | {"password": PASSWORD}
    assert await assert_works(**login, user="least") == b""
    assert len(await assert_works(**login, user="informed")) == 40
    assert "NOPERM" in await refusal(**login, user="least", prefix="other:")
    assert "NOPERM" in await refusal(**login, user="no-hashes")


async def test_start_up_failures(set_up):
    settings, _ = set_up
    login = settings | {"password": PASSWORD}
    assert "WRONGPASS" in await refusal(**settings, password=WRONG)
    assert "NOAUTH" in await refusal(**settings)
    assert "refused" in await refusal(**login | {"port": free_port()})
    assert "does not resolve" in await refusal(**login | {"host": "redis.invalid"})
    assert "not a valid" in await refusal(**login | {"host": "redis..invalid"})


async def test_the_wrong_kind_of_server(server, locked, sentinel, cluster):
    for node in cluster.nodes:
        assert "cluster: true" in await refusal(**node.settings, password=PASSWORD)
    assert "remove `cluster" in await refusal(**server.settings, cluster=True)
    assert "set sentinel_master" in await refusal(**sentinel.settings, password="watch")
    assert "remove sentinel_master" in await refusal(**server.settings, sentinel_master="cache")
    assert "no password" in await refusal(**server.settings, password=WRONG)
    assert "check db" in await refusal(**server.settings, db=99)
    server.client().replicaof("127.0.0.1", locked.port)
    assert "replica" in await refusal(**server.settings)


async def test_sentinel_failures(sentinel):
    watched = sentinel.settings | {"sentinel_master": "cache", "password": PASSWORD}
    for login, code in (({}, "NOAUTH"), ({"sentinel_password": WRONG}, "WRONGPASS")):
        message = await refusal(**watched, **login)
        assert code in message and "sentinel_password" in message
    unknown = watched | {"sentinel_master": "other", "sentinel_password": "watch"}
    assert "check sentinel_master" in await refusal(**unknown)


async def test_frozen_sentinels_are_passed_over(sentinel, server):
    server.freeze()
    nodes = [server.address] * 15 + [sentinel.address]  # more than any deadline could wait out
    await assert_works(
        nodes=nodes, sentinel_master="cache", sentinel_password="watch", password=PASSWORD
    )


async def test_a_frozen_sentinel_holds_up_no_later_discovery(locked, sentinel, server):
    """On a pooled connection the answer comes just as the question to the frozen one is sent."""
    server.freeze()
    options = RedisOptions(
        nodes=[("127.0.0.1", each.port) for each in (server, sentinel)],
        sentinel_master="cache",
        sentinel_password="watch",
        connect_timeout=60,
        socket_timeout=60,
    )
    clients = connect(options)
    try:
        async with asyncio.timeout(30):
            for _ in range(50):
                master = await clients.data.connection_pool.get_master_address()
                assert master == ("127.0.0.1", locked.port)
    finally:
        await clients.close()


async def test_a_full_server_does_not_stop_start_up(server):
    server.client().config_set("maxmemory", 1)
    async with opened(**server.settings) as tier:
        assert await tier.store.get_many([b"key"], time.time()) == [None]


async def test_url_db_prefix_password_file_and_variables(locked, tmp_path, monkeypatch):
    add_user(locked.client(password=PASSWORD), "team", *COMMANDS, "+select", keys="team:*")
    url = f"redis://team:{quote(PASSWORD, safe='')}@{locked.address}/3"
    await assert_works(url=url, prefix="team:")
    names = locked.client(password=PASSWORD, db=3).keys()
    assert len(names) > 20 and all(name.startswith(b"team:") for name in names)

    (tmp_path / "password").write_text(PASSWORD + "\n")
    await assert_works(**locked.settings, password_file=tmp_path / "password")

    add_user(locked.client(password=PASSWORD), "from-variable", *COMMANDS)
    monkeypatch.setenv("TRITONCACHE_REDIS_USERNAME", "from-variable")
    monkeypatch.setenv("TRITONCACHE_REDIS_PASSWORD", PASSWORD)
    assert await assert_works(**locked.settings) == b""  # this user may not run INFO
    assert await assert_works(**locked.settings, user="default") != b""
    assert "WRONGPASS" in await refusal(**locked.settings, password=WRONG)


@pytest.mark.parametrize("kind", ["standalone", "sentinel", "cluster"])
async def test_tls_with_a_name_a_folder_of_authorities_and_a_client_certificate(kind, tmp_path):
    authority = trustme.CA()
    identity = authority.issue_cert("redis.test")
    folder, cert, key = tmp_path / "authorities", tmp_path / "crt", tmp_path / "key"
    folder.mkdir()
    authority.cert_pem.write_to_path(ca := folder / "ca.pem")
    identity.cert_chain_pems[0].write_to_path(cert)
    identity.private_key_pem.write_to_path(key)
    subprocess.run(["openssl", "rehash", folder], check=True)
    words = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", ca]
    port = free_port()

    async def check(**where):
        tls = {"host": "127.0.0.1", "tls_enabled": True, "sni": "redis.test", **where}
        mine = {"cert": cert, "key": key}
        await assert_works(**tls, **mine, cacert_dir=folder)
        await assert_works(**tls, **mine, cacert=ca)
        assert "certificate verify failed" in await refusal(**tls, **mine)
        assert "mismatch" in await refusal(**tls | {"sni": "other.test"}, **mine, cacert=ca)
        assert "TLS" in await refusal(**tls, cacert=ca)
        assert "cacert_dir" in await refusal(**tls, **mine, cacert_dir=tmp_path / "absent")
        assert "PEM" in await refusal(**tls, cert=key, key=cert, cacert=ca)

    clustered = ["--cluster-enabled", "yes", "--cluster-port", free_port(), "--tls-cluster", "yes"]
    clustered += ["--cluster-announce-ip", "127.0.0.1"]
    with Redis(*words, "--tls-port", port, *(clustered if kind == "cluster" else ())) as server:
        if kind == "sentinel":
            words += ["--tls-port", watching := free_port(), "--tls-replication", "yes"]
            with Sentinel("cache", server, *words, primary_port=port):
                await check(port=watching, sentinel_master="cache")
        elif kind == "cluster":
            client = server.client()
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            server.wait_for(lambda: client.cluster("INFO")["cluster_state"] == "ok", "its slots")
            await check(port=port, cluster=True)
        else:
            await check(port=port)


@pytest.mark.parametrize(
    ("command", "settings", "expected"),
    [
        ("serve", "host=127.0.0.1,port={free}", "refused"),
        ("serve", "host=redis.invalid,port=6379", "does not resolve"),
        ("serve", "host=127.0.0.1", "port missing"),
        ("check", "port=6379", "host missing"),
        ("serve", "host=127.0.0.1,port={cluster},cluster=true", "WRONGPASS"),
        (
            "check",
            "host=127.0.0.1,port={sentinel},sentinel_master=cache,sentinel_password=watch,"
            "user=default,db=0,pool_size=1",
            "WRONGPASS",
        ),
    ],
)
def test_the_command_exits_2_with_one_message(sentinel, cluster, command, settings, expected):
    ports = {"free": free_port(), "sentinel": sentinel.port, "cluster": cluster.nodes[0].port}
    timeouts = ",".join(f"{name}=30000" for name in TIMEOUTS)
    cache = f"redis,{settings.format(**ports)},{timeouts},password={WRONG}"
    done = run_infercache(command, "--upstream", free_address(), "--cache-config", cache)
    at_any_start = '"event": "starting"', "running interpreted"
    said = [line for line in done.stdout.splitlines() if not any(e in line for e in at_any_start)]
    assert (done.returncode, len(said)) == (2, 1), done.stdout
    assert expected in done.stdout and WRONG not in done.stdout
