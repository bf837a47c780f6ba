"""Makes each kind of slow store from its settings, and says how to mend one that will not open."""

import os
import re
import ssl
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from infercache.config.caches import DiskSettings, MemcachedSettings, RedisSettings, ServerTls
from infercache.config.secrets import read_file, rotating_secret
from infercache.config.units import join_address, split_address
from infercache.errors import ConfigError
from infercache.telemetry.logs import log
from infercache.transport.tls import Renewed, trust
from infercache_backends.disk.store import DiskStore
from infercache_backends.generations import RecordedGenerations
from infercache_backends.memcached.copies import CopiedGenerations, Copies
from infercache_backends.memcached.node import MemcachedOptions
from infercache_backends.memcached.store import MemcachedStore
from infercache_backends.store import GenerationStore, Notes, Records, Store

if TYPE_CHECKING:
    from infercache_backends.redis.client import RedisOptions

# The hint for a problem is the first whose pattern is found in it.
_HINTS = {
    "Sentinel: .*(WRONGPASS|NOAUTH|without any password)": "check sentinel_password",
    "Sentinel: .*unknown command": "this is not a sentinel, so remove sentinel_master",
    "not a master it knows": "check sentinel_master",
    "WRONGPASS": "check user and password",
    "NOAUTH": "set password, password_file or TRITONCACHE_REDIS_PASSWORD",
    "without any password": "this server has no password, so remove ours",
    "NOPERM": "give this user the commands and keys that docs/tiers.md lists",
    "MOVED|CROSSSLOT": "this is a cluster, so set `cluster: true`",
    "Cluster mode is not enabled": "remove `cluster: true`, or let this user run CLUSTER SLOTS",
    "unknown command .MGET": "if this is a sentinel, set sentinel_master",
    "READONLY": "this is a replica, so give the primary's address, or use Sentinel",
    "DB index": "check db",
    "certificate verify failed": "check cacert or cacert_dir, and sni",
    "resolve|host name": "check the host",
    "refused": "check the address, and that Redis is running",
    "": "check the address, and that TLS is set alike on both sides",
}


class SlowStore(NamedTuple):
    """A slow tier's store, with the other things that can be kept in it."""

    store: Store
    generations: GenerationStore
    notes: Notes
    records: Records | None
    explain: Callable[[str], str] = str
    """Adds the likely fix to a problem that was met in opening the store."""


def _disk(disk: DiskSettings, offline: bool) -> SlowStore:
    def report(problem: str) -> None:
        log.warning("store corrupt", tier="disk", problem=problem)

    store = DiskStore(disk.path, disk.size, disk.max_entry_share, report, is_recording=offline)
    return SlowStore(store, RecordedGenerations(store), store, store)


def _memcached(memcached: MemcachedSettings, _offline: bool) -> SlowStore:
    def explain(problem: str) -> str:
        if any(node.is_several for node in store.nodes):
            return f"cannot use Memcached at {problem}"  # it has its own fix
        signs = ("certificate verify failed", "")
        hint = _HINTS[next(sign for sign in signs if sign in problem)]
        return f"cannot use Memcached at {problem.rstrip('.')}; {hint}"

    def report_change(node: str) -> None:
        hint = (
            "expected if it was restarted, flushed or replaced; if this address leads to several "
            "nodes, purges can be lost, so list each node's own under caches.memcached.nodes"
        )
        log.warning("store node changed", tier="memcached", node=node, hint=hint)

    timeouts = ("connect_timeout", "socket_timeout")
    store = MemcachedStore(
        MemcachedOptions(
            memcached.addresses,
            memcached.prefix,
            pool_size=memcached.pool_size,
            tls=_renewed_context(memcached, "caches.memcached"),
            sni=memcached.sni,
            on_change=report_change,
            **{name: seconds for name in timeouts if (seconds := getattr(memcached, name))},
        )
    )
    copies = Copies(store.nodes, memcached.prefix)
    return SlowStore(store, CopiedGenerations(copies), copies, None, explain)


def _redis(redis: RedisSettings, _offline: bool) -> SlowStore:
    # redis-py is slow to import.
    from infercache_backends.redis.store import RedisStore

    def explain(problem: str) -> str:
        where = ", ".join(join_address(*node) for node in options.nodes)
        hint = next(hint for sign, hint in _HINTS.items() if re.search(sign, problem))
        return f"cannot use Redis at {where}: {problem.rstrip('.')}; {hint}"

    options = _redis_options(redis.with_url_applied(), os.environ)
    store = RedisStore(options)
    return SlowStore(store, RecordedGenerations(store), store, store, explain)


FACTORIES: dict[str, Callable[[Any, bool], SlowStore]] = {
    "disk": _disk,
    "memcached": _memcached,
    "redis": _redis,
}
"""The factory of each tier. It takes the tier's settings, and whether the gateway is offline."""


def _renewed_context(tls: ServerTls, setting: str) -> Callable[[], ssl.SSLContext] | None:
    """Returns a getter of a TLS context that follows its files, or None if TLS is off."""
    files = [(name, getattr(tls, name)) for name in ("cert", "key", "cacert", "cacert_dir")]
    return Renewed(files, partial(_tls_context, tls, setting)).current if tls.tls_enabled else None


def _tls_context(tls: ServerTls, setting: str) -> ssl.SSLContext:
    """Builds the TLS context for a store's server.

    Python's default is not used: from 3.13 it refuses the CA that `openssl req -x509` makes.
    """
    for name in ("cert", "key"):
        if path := getattr(tls, name):
            read_file(path, f"{setting}.{name}")
    if tls.cacert_dir and not tls.cacert_dir.is_dir():
        raise ConfigError(f"{setting}.cacert_dir: {tls.cacert_dir} is not a folder")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate CA may be the anchor
    context.load_default_certs()
    if tls.cacert_dir:
        context.load_verify_locations(capath=tls.cacert_dir)
    if tls.cacert:
        trust(context, tls.cacert, f"{setting}.cacert")
    try:
        if tls.cert:
            context.load_cert_chain(tls.cert, tls.key, password="")
    except ssl.SSLError:
        raise ConfigError(
            f"{setting}.cert: give a PEM certificate, and in key its unencrypted PEM key"
        ) from None
    return context


def _redis_options(redis: RedisSettings, environ: Mapping[str, str]) -> "RedisOptions":
    """Turns the settings, and Triton's environment variables, into the client's options."""
    from infercache_backends.redis.client import RedisOptions, RedisTls

    context = _renewed_context(redis, "caches.redis")
    tls = RedisTls(context=context, sni=redis.sni) if context else None
    first = [(redis.host, redis.port)] if redis.host and redis.port else []
    timeouts = ("connect_timeout", "socket_timeout", "wait_timeout")
    password = rotating_secret(redis.password, redis.password_file, "caches.redis.password")
    return RedisOptions(
        nodes=first + [split_address(node) for node in redis.nodes],
        cluster=redis.cluster,
        sentinel_master=redis.sentinel_master,
        sentinel_password=rotating_secret(
            redis.sentinel_password, redis.sentinel_password_file, "caches.redis.sentinel_password"
        ),
        user=redis.user or environ.get("TRITONCACHE_REDIS_USERNAME") or None,
        password=password or environ.get("TRITONCACHE_REDIS_PASSWORD") or None,
        db=redis.db,
        tls=tls,
        prefix=redis.prefix,
        pool_size=redis.pool_size,
        **{name: seconds for name in timeouts if (seconds := getattr(redis, name))},
    )
