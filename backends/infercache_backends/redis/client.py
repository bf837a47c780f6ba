"""Makes a redis-py client for a standalone server, a Sentinel set or a Cluster."""

import asyncio
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from redis.asyncio import BlockingConnectionPool, Connection, Redis, RedisCluster
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel, SentinelManagedConnection
from redis.backoff import NoBackoff
from redis.credentials import CredentialProvider
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError

from infercache_backends.redis.errors import describe
from infercache_backends.tasks import cancel_all

_READ_SIZE = 256 << 10


Password = str | Callable[[], str] | None
"""A password, or a function that is called at each login so that the password can be rotated."""


@dataclass(frozen=True, kw_only=True)
class RedisTls:
    """The TLS settings for connections to Redis."""

    context: Callable[[], ssl.SSLContext]
    """Called for each connection, so that certificates can be renewed."""
    sni: str | None = None


@dataclass(frozen=True, kw_only=True)
class RedisOptions:
    """How to reach Redis and log in."""

    nodes: Sequence[tuple[str, int]]
    """The address of the server, those of the sentinels, or those of some of a cluster's nodes."""
    cluster: bool = False
    sentinel_master: str | None = None
    sentinel_password: Password = field(default=None, repr=False)
    user: str | None = None
    password: Password = field(default=None, repr=False)
    db: int = 0
    tls: RedisTls | None = None
    prefix: str = "infercache:"
    pool_size: int = 8
    connect_timeout: float = 1.0
    socket_timeout: float = 0.5
    wait_timeout: float = 0.5

    def without_passwords(self, text: str) -> str:
        """Returns the text with each password masked, for a log."""
        for secret in map(_text_of, (self.password, self.sentinel_password)):
            text = text.replace(secret, "***") if secret else text
        return text


def _text_of(password: Password) -> str:
    return password() if callable(password) else password or ""


@dataclass(frozen=True)
class _Login(CredentialProvider):
    """Gives redis-py the current user and password at each login."""

    user: str | None
    password: Password = field(repr=False)

    async def get_credentials_async(self) -> tuple[str] | tuple[str, str]:
        password = _text_of(self.password)
        return (self.user, password) if self.user else (password,)


def _login(user: str | None, password: Password) -> dict[str, Any]:
    """Returns redis-py's keyword arguments for logging in, or none without credentials."""
    return {"credential_provider": _Login(user, password)} if user or password else {}


@dataclass(frozen=True)
class Clients:
    """The client for commands, and those of the sentinels, which must be closed with it."""

    data: Any
    sentinels: Sequence[Redis] = ()

    async def reconnect(self) -> None:
        """Drops the connections to a demoted primary, so that new ones find its successor."""
        if not isinstance(self.data, RedisCluster):  # whose nodes redirect by themselves
            await self.data.connection_pool.update_active_connections_for_reconnect()
            await self.data.connection_pool.disconnect(inuse_connections=False)

    async def close(self) -> None:
        for client in (self.data, *self.sentinels):
            await client.aclose()


class _Sentinels(Sentinel):
    """A Sentinel client that asks all sentinels at once for the master.

    Asked in turn, one lost sentinel would use up every deadline.
    """

    async def discover_master(self, service_name: str) -> tuple[str, int]:
        sentinels: Sequence[Any] = self.sentinels
        asking = [asyncio.create_task(sentinel.sentinel_masters()) for sentinel in sentinels]
        problems = set()
        try:
            for answer in asyncio.as_completed(asking):
                try:
                    state = (await answer).get(service_name)
                except RedisError as error:
                    problems.add(describe(error))
                    continue
                if state and self.check_master_state(state, service_name):
                    return state["ip"], state["port"]
                problems.add(f"{service_name!r} is {'down' if state else 'not a master it knows'}")
        finally:
            await cancel_all(asking)
            await asyncio.gather(*asking, return_exceptions=True)
        raise MasterNotFoundError(f"asking Sentinel: {', '.join(sorted(problems))}")


def connect(options: RedisOptions) -> Clients:
    """Makes the clients, which open connections when they first need them."""
    common: dict[str, Any] = {
        "socket_connect_timeout": options.connect_timeout,
        "socket_timeout": options.socket_timeout,
        "socket_read_size": _READ_SIZE,
        # Once, for a pooled connection that the server has closed since. A timeout is not retried.
        "retry": Retry(NoBackoff(), 1, (RedisConnectionError,)),
        "protocol": 2,
    }
    login = _login(options.user, options.password)
    tls = options.tls
    if options.cluster:
        nodes = [ClusterNode(host, port) for host, port in options.nodes]
        cluster = RedisCluster(
            startup_nodes=nodes,
            dynamic_startup_nodes=False,
            require_full_coverage=False,
            max_connections=2 * options.pool_size,
            **common | login,
        )
        if tls:
            connection_class = _with_tls(Connection, tls)
            cluster.connection_kwargs["connection_class"] = connection_class
            for node in cluster.nodes_manager.startup_nodes.values():
                node.connection_class = connection_class
        return Clients(cluster)
    if options.sentinel_master:
        watching = common | _login(None, options.sentinel_password)
        sentinel: Any = _Sentinels(options.nodes, sentinel_kwargs=watching)
        if tls:
            for client in sentinel.sentinels:
                client.connection_pool.connection_class = _with_tls(Connection, tls)
            common["connection_class"] = _with_tls(SentinelManagedConnection, tls)
        master = sentinel.master_for(options.sentinel_master, db=options.db, **common | login)
        return Clients(master, sentinel.sentinels)
    (host, port), *_ = options.nodes
    pool = BlockingConnectionPool(
        max_connections=options.pool_size,
        timeout=options.wait_timeout,
        connection_class=_with_tls(Connection, tls) if tls else Connection,
        host=host,
        port=port,
        db=options.db,
        **common | login,
    )
    return Clients(Redis.from_pool(pool))


def _with_tls(base: type[Any], tls: RedisTls) -> type[Any]:
    """Returns a subclass of a connection class that uses our TLS context and server name.

    redis-py's own settings accept neither.
    """

    class Secured(base):  # type: ignore[misc]
        def _connection_arguments(self) -> Mapping[str, Any]:
            secured = {"ssl": tls.context(), "server_hostname": tls.sni or self.host}
            return {**super()._connection_arguments(), **secured}

    return Secured
