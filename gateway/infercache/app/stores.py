"""Builds the tiers that the settings ask for, and opens them. A failure here stops start-up."""

import asyncio
import contextlib
import os
import re
import ssl
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from infercache.capacity.machine import read_memory
from infercache.config.caches import DiskSettings, LocalSettings, RedisSettings
from infercache.config.secrets import read_file, rotating_secret
from infercache.config.settings import Settings
from infercache.config.units import format_size, join_address, split_address
from infercache.errors import ConfigError
from infercache.telemetry.logs import log
from infercache.transport.tls import Renewed, trust
from infercache_backends.disk.folder import InUseError
from infercache_backends.disk.store import DiskStore
from infercache_backends.generations import RecordedGenerations
from infercache_backends.memory.contents import Contents
from infercache_backends.memory.store import MemoryStore, Turnover
from infercache_backends.store import Records, Store, StoreError
from infercache_backends.tiers.slow import SlowTier
from infercache_backends.tiers.stack import LOCAL, Tiers

if TYPE_CHECKING:
    from infercache_backends.redis.client import RedisOptions

_FLUSH_SECONDS = 10.0
# The first whose pattern is found in the problem.
_HINTS = {
    "Sentinel: .*(WRONGPASS|NOAUTH|without any password)": "check sentinel_password",
    "Sentinel: .*unknown command": "this is not a sentinel, so remove sentinel_master",
    "not a master it knows": "check sentinel_master",
    "WRONGPASS": "check user and password",
    "NOAUTH": "set password, password_file or TRITONCACHE_REDIS_PASSWORD",
    "without any password": "this server has no password, so remove ours",
    "NOPERM": "give this user the commands and keys that docs/redis.md lists",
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


class _SlowStore(NamedTuple):
    """What a factory makes of one tier's settings."""

    store: Store
    records: Records
    explain: Callable[[str], str] = str
    """Adds the fix to a problem that opening it met."""


class Stores:
    """The tiers, and the stores of generations and records. The slowest tier keeps those."""

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float],
        turnover: Turnover,
        on_detach: Callable[[bytes], None],
        contents: Contents | None,
    ) -> None:
        names = settings.caches.tiers_in_use(settings.tiers)
        self.local = _local(settings.caches.local, LOCAL in names, turnover, on_detach, contents)
        self._built: dict[str, _SlowStore] = {}
        self.records: Records | None = None
        slow = []
        for name in filter(_FACTORIES.__contains__, names):
            tier = getattr(settings.caches, name)
            store, self.records, _ = self._built[name] = _FACTORIES[name](tier)
            slow.append(SlowTier(store, tier.write_queue, clock, _report))
        self.generations = RecordedGenerations(self.records) if self.records else None
        self.tiers = Tiers(self.local, slow)

    async def open(self, *, beside_a_gateway: bool = False) -> None:
        for tier in self.tiers.slow:
            try:
                await tier.store.open()
            except StoreError as error:
                if beside_a_gateway and isinstance(error, InUseError):
                    continue
                problem = self._built[tier.name].explain(str(error))
                raise ConfigError(f"caches.{tier.name}: {problem}") from None

    async def close(self) -> None:
        await close_tiers(self.tiers.slow)


def worker_tiers(
    settings: Settings,
    workers: int,
    clock: Callable[[], float],
    new_proxy: Callable[[str, int], Store],
) -> list[SlowTier]:
    """A worker reaches a server by itself, and the disk through a proxy for its supervisor's."""
    tiers, names = [], settings.caches.tiers_in_use(settings.tiers)
    for name in filter(_FACTORIES.__contains__, names):
        tier = getattr(settings.caches, name)
        store = _FACTORIES[name](tier).store
        store = new_proxy(name, store.max_entry_size) if isinstance(store, DiskStore) else store
        tiers.append(SlowTier(store, tier.write_queue // workers, clock, _report))
    return tiers


async def close_tiers(tiers: Sequence[SlowTier]) -> None:
    """Closes their stores, once their queued writes are done or overdue."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_FLUSH_SECONDS):
            await asyncio.gather(*(tier.flush() for tier in tiers))
    for tier in tiers:
        await tier.close()


def _report(tier: str, what: str, problem: str) -> None:
    if problem:
        log.warning("store failing", tier=tier, breaker=what, problem=problem)
    else:
        log.info("store recovered", tier=tier, breaker=what)


def _local(
    local: LocalSettings,
    in_use: bool,
    turnover: Turnover,
    on_detach: Callable[[bytes], None],
    contents: Contents | None,
) -> MemoryStore:
    setting, size = ("min_size", local.min_size) if local.size == "auto" else ("size", local.size)
    if in_use and size > (limit := read_memory().limit):
        raise ConfigError(
            f"caches.local.{setting}: {format_size(size)} is larger than the memory of this "
            f"machine or container, {format_size(limit)}; give about half of that, or less"
        )
    return MemoryStore(
        size,
        local.max_entry_share,
        max_pin_share=local.max_pin_share,
        pins_only=not in_use,
        turnover=turnover,
        on_detach=on_detach,
        contents=contents,
    )


def _disk(disk: DiskSettings) -> _SlowStore:
    def report(problem: str) -> None:
        log.warning("store corrupt", tier="disk", problem=problem)

    store = DiskStore(disk.path, disk.size, disk.max_entry_share, report)
    return _SlowStore(store, store)


def _redis(redis: RedisSettings) -> _SlowStore:
    # redis-py is slow to import.
    from infercache_backends.redis.store import RedisStore

    def explain(problem: str) -> str:
        where = ", ".join(join_address(*node) for node in options.nodes)
        hint = next(hint for sign, hint in _HINTS.items() if re.search(sign, problem))
        return f"cannot use Redis at {where}: {problem.rstrip('.')}; {hint}"

    options = _redis_options(redis.with_url_applied(), os.environ)
    store = RedisStore(options)
    return _SlowStore(store, store, explain)


_FACTORIES: dict[str, Callable[[Any], _SlowStore]] = {"disk": _disk, "redis": _redis}


def _tls_context(redis: RedisSettings) -> ssl.SSLContext:
    """Not Python's default one, which from 3.13 refuses the CA that `openssl req -x509` makes."""
    for name in ("cert", "key"):
        if path := getattr(redis, name):
            read_file(path, f"caches.redis.{name}")
    if redis.cacert_dir and not redis.cacert_dir.is_dir():
        raise ConfigError(f"caches.redis.cacert_dir: {redis.cacert_dir} is not a folder")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate CA may be the anchor
    context.load_default_certs()
    if redis.cacert_dir:
        context.load_verify_locations(capath=redis.cacert_dir)
    if redis.cacert:
        trust(context, redis.cacert, "caches.redis.cacert")
    try:
        if redis.cert:
            context.load_cert_chain(redis.cert, redis.key, password="")
    except ssl.SSLError:
        raise ConfigError(
            "caches.redis.cert: give a PEM certificate, and in key its unencrypted PEM key"
        ) from None
    return context


def _redis_options(redis: RedisSettings, environ: Mapping[str, str]) -> "RedisOptions":
    from infercache_backends.redis.client import RedisOptions, RedisTls

    tls = None
    if redis.tls_enabled:
        files = [(name, getattr(redis, name)) for name in ("cert", "key", "cacert", "cacert_dir")]
        tls = RedisTls(context=Renewed(files, partial(_tls_context, redis)).current, sni=redis.sni)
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
