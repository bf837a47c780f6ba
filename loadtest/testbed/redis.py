"""Real Redis on loopback: one server, a Sentinel set, or a Cluster."""

import contextlib
import os
import signal

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from loadtest.testbed.install import install
from loadtest.testbed.process import ServerProcess, free_port, wait_until

HOST = "127.0.0.1"


class Redis(ServerProcess):
    """`config_words` are redis-server's flags, as in `Redis("--maxmemory", "2mb")`.

    It saves only when told to (`client().save()`), and starts again from that snapshot.
    """

    def __init__(self, *config_words, prefix=()):
        super().__init__(prefix=prefix)
        self.config_words = config_words
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"

    def command(self):
        return [install("redis"), *self._flags()]

    def _flags(self):
        return ["--bind", HOST, "--port", self.port, "--save", "", *self.config_words]

    @property
    def settings(self):
        """For `caches.redis`."""
        return {"host": HOST, "port": self.port}

    def client(self, **options):
        defaults = {"socket_timeout": 10, "retry": Retry(NoBackoff(), 0), "protocol": 2}
        return redis.Redis(HOST, self.port, **defaults | options)

    def is_ready(self):
        try:
            with self.client() as client:
                return client.ping()
        except (redis.AuthenticationError, redis.exceptions.NoPermissionError):
            return True
        except redis.ConnectionError:
            return False

    def kill(self):
        """SIGKILL. It can start again."""
        self.process.kill()
        self.stop()

    def freeze(self):
        """Returns once it has stopped, which is later than the sending of the signal."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self):
        if self.process is not None:
            self.thaw()
        return super().stop()


class Sentinel(Redis):
    """One sentinel, which alone is a quorum. It takes a minute to give its primary up."""

    def __init__(
        self, master_name, primary, *config_words, master_password=None, primary_port=None
    ):
        super().__init__(*config_words)
        lines = [
            f"sentinel monitor {master_name} {HOST} {primary_port or primary.port} 1",
            f"sentinel down-after-milliseconds {master_name} 60000",
            f"sentinel failover-timeout {master_name} 2000",
            *([f"sentinel auth-pass {master_name} {master_password}"] if master_password else []),
        ]
        self._config = self.directory / "sentinel.conf"
        self._config.write_text("\n".join(lines) + "\n")

    def command(self):
        return [install("redis"), self._config, "--sentinel", *self._flags()]


class _Group(contextlib.ExitStack):
    """Servers that `with` starts and closes together."""

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self


class SentinelSet(_Group):
    """A `primary`, its `replica` and a `sentinel`. `config_words` go to all three."""

    master_name = "cache"

    def __init__(self, *config_words, password=None):
        super().__init__()
        self._password = password
        self._config_words = config_words

    def _start(self):
        words = [*self._config_words, "--repl-diskless-sync-delay", 0]
        if self._password:
            words += ["--requirepass", self._password, "--masterauth", self._password]
        self.primary = self.enter_context(Redis(*words))
        self.replica = self.enter_context(Redis(*words, "--replicaof", HOST, self.primary.port))
        with self.replica.client(password=self._password) as replica:
            wait_until(lambda: replica.info()["master_link_status"] == "up", "replication")
        sentinel = Sentinel(
            self.master_name, self.primary, *self._config_words, master_password=self._password
        )
        self.sentinel = self.enter_context(sentinel)
        with sentinel.client() as watcher:
            wait_until(
                lambda: any(
                    replica["master-link-status"] == "ok"
                    for replica in watcher.sentinel_slaves(self.master_name)
                ),
                "the sentinel to know the replica",
            )

    @property
    def settings(self):
        login = {"password": self._password} if self._password else {}
        return {"nodes": [self.sentinel.address], "sentinel_master": self.master_name, **login}


class Cluster(_Group):
    """Three primaries in `nodes`, with a third of the slots each and no replicas.

    They take a minute to give one another up.
    """

    def __init__(self, *config_words, password=None):
        super().__init__()
        self._password = password
        self._config_words = [*config_words, *(["--requirepass", password] if password else [])]

    def _start(self):
        buses = [free_port() for _ in range(3)]
        words = ["--cluster-enabled", "yes", "--cluster-node-timeout", 60_000, *self._config_words]
        self.nodes = [self.enter_context(Redis(*words, "--cluster-port", bus)) for bus in buses]
        clients = [self.enter_context(node.client(password=self._password)) for node in self.nodes]
        for index, client in enumerate(clients):
            first, after = (16384 * n // 3 for n in (index, index + 1))
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, after - 1)
            client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for index, client in enumerate(clients):
            client.execute_command(
                "CLUSTER", "MEET", HOST, self.nodes[index - 1].port, buses[index - 1]
            )
        self.wait_until_whole()

    def wait_until_whole(self):
        def is_whole(node):
            with node.client(password=self._password) as client:
                info = client.execute_command("CLUSTER INFO")
            return (info["cluster_state"], info["cluster_slots_ok"]) == ("ok", "16384")

        wait_until(lambda: all(map(is_whole, self.nodes)), "a whole cluster")

    @property
    def settings(self):
        login = {"password": self._password} if self._password else {}
        return {"cluster": True, "nodes": [node.address for node in self.nodes], **login}
