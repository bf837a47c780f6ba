"""The settings of each cache. Redis's are named as in Triton."""

import re
from typing import Annotated, Literal, Self, get_args
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    model_validator,
)

from infercache.config.section import Section
from infercache.config.units import (
    Location,
    RemoteAddress,
    Size,
    format_size,
    join_address,
    parse_duration,
    parse_size,
    split_address,
)

MIB = 1 << 20
SMALLEST_LOCAL = 4 << 10
_SMALLEST_DISK = MIB
_REDIS_PORT = 6379

TierName = Literal["local", "disk", "memcached", "redis"]


def at_least(smallest: int, value: object) -> int:
    """Parses a size, and raises ValueError if it is under `smallest`."""
    if (size := parse_size(value)) < smallest:
        raise ValueError(
            f"{size} bytes is too small to be useful; give at least {format_size(smallest)}"
        )
    return size


def _local_size(value: object) -> int | str:
    return "auto" if str(value).lower() == "auto" else at_least(SMALLEST_LOCAL, value)


def _milliseconds_or_duration(value: object) -> float:
    """Parses a duration, where a bare number is milliseconds, as in Triton."""
    return parse_duration(f"{value}ms" if str(value).isdigit() else value)


def _host(host: str) -> str:
    """Checks that a host is a bare name or IP address.

    Later messages quote the host, so a URL, which may hold a password, is refused.
    """
    try:
        return host and split_address(join_address(host.strip("[]"), _REDIS_PORT))[0]
    except ValueError:
        raise ValueError(
            "must be a name or an IP address alone; give the port as port, or a URL as url"
        ) from None


Timeout = Annotated[float, BeforeValidator(_milliseconds_or_duration)]


class LocalSettings(Section):
    """The settings of the cache in memory."""

    size: Annotated[int | Literal["auto"], PlainValidator(_local_size)] = 256 * MIB
    min_size: Annotated[int, BeforeValidator(lambda v: at_least(SMALLEST_LOCAL, v))] = 64 * MIB
    max_memory_share: float = Field(default=0.5, gt=0, le=0.9)
    max_entry_share: float = Field(default=0.25, gt=0, le=1)
    max_pin_share: float = Field(default=0.25, ge=0, le=1)


class DiskSettings(Section):
    """The settings of the cache on disk."""

    path: Location
    size: Annotated[int, BeforeValidator(lambda v: at_least(_SMALLEST_DISK, v))] = 10240 * MIB
    max_entry_share: float = Field(default=0.25, gt=0, le=0.5)
    write_queue: Size = Field(default=64 * MIB, gt=0)


def _key_prefix(prefix: str) -> str:
    if not re.fullmatch("[!-~]{0,100}", prefix):
        raise ValueError("must be at most 100 characters of ASCII, with no space")
    return prefix


class ServerTls(Section):
    """How a cache's servers are reached over TLS."""

    tls_enabled: bool = False
    cert: Location | None = None
    key: Location | None = None
    cacert: Location | None = None
    cacert_dir: Location | None = None
    sni: str | None = None

    def check_tls(self, is_enabled: bool) -> None:
        """Raises ValueError if the TLS settings are incomplete, or are given while TLS is off."""
        if (self.cert is None) != (self.key is None):
            raise ValueError("cert and key go together; give both or neither")
        given = [name for name in ("cert", "cacert", "cacert_dir", "sni") if getattr(self, name)]
        if given and not is_enabled:
            raise ValueError(f"{given[0]} is set, but TLS is off; set tls_enabled")


class MemcachedSettings(ServerTls):
    """The settings of the cache in Memcached."""

    host: Annotated[str, AfterValidator(_host)] | None = None
    port: int = Field(default=11211, gt=0, lt=1 << 16)
    nodes: tuple[RemoteAddress, ...] = ()
    prefix: Annotated[str, AfterValidator(_key_prefix)] = "infercache:"
    connect_timeout: Timeout = 0.0
    socket_timeout: Timeout = 0.0
    """For both timeouts, zero asks for the default."""
    pool_size: int = Field(default=8, gt=0)
    write_queue: Size = Field(default=64 * MIB, gt=0)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.host) == bool(self.nodes) or (self.nodes and "port" in self.model_fields_set):
            raise ValueError(
                "give either host and port, as in memcached,host=memcached,port=11211, "
                "or nodes, as in [a:11211, b:11211]"
            )
        self.check_tls(self.tls_enabled)
        return self

    @property
    def addresses(self) -> list[tuple[str, int]]:
        return [(self.host, self.port)] if self.host else list(map(split_address, self.nodes))


class RedisSettings(ServerTls):
    """The settings of the cache in Redis: one server, a cluster, or Sentinel."""

    host: Annotated[str, AfterValidator(_host)] | None = None
    port: int | None = Field(default=None, gt=0, lt=1 << 16)
    url: SecretStr | None = None
    cluster: bool = False
    nodes: tuple[RemoteAddress, ...] = ()
    sentinel_master: str | None = None
    sentinel_password: SecretStr | None = None
    sentinel_password_file: Location | None = None
    user: str | None = None
    password: SecretStr | None = None
    password_file: Location | None = None
    db: int = Field(default=0, ge=0)
    prefix: str = "infercache:"
    connect_timeout: Timeout = 0.0
    socket_timeout: Timeout = 0.0
    wait_timeout: Timeout = 0.0
    """For all three timeouts, zero asks for the default: no call can wait for ever."""
    pool_size: int = Field(default=8, gt=0)
    write_queue: Size = Field(default=64 * MIB, gt=0)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.url is not None:
            if self.host is not None or self.port is not None:
                raise ValueError("give either url, or host and port")
        else:
            missing = [name for name in ("host", "port") if not getattr(self, name)]
            if len(missing) == 1 or (missing and not self.nodes):
                raise ValueError(
                    f"{' and '.join(missing)} missing; both host and port are required, "
                    "as in redis,host=redis,port=6379"
                )
        if self.nodes and not (self.cluster or self.sentinel_master):
            raise ValueError(
                "nodes needs `cluster: true` or sentinel_master; else use host and port"
            )
        applied = self.with_url_applied()
        if self.cluster and (self.sentinel_master or applied.db):
            raise ValueError("a cluster has neither sentinel_master nor db; remove them")
        self.check_tls(applied.tls_enabled)
        return self

    def with_url_applied(self) -> Self:
        """Returns these settings with `url` split into host, port and the rest.

        No error quotes the URL, as it may hold a password.
        """
        if self.url is None:
            return self
        try:
            url = urlsplit(self.url.get_secret_value())
            port = _REDIS_PORT if url.port is None else url.port
            db = int(url.path.strip("/") or self.db)
            fits = url.hostname and port and db >= 0 and not (url.query or url.fragment)
        except ValueError:
            fits = False
        if not fits or url.scheme not in ("redis", "rediss"):
            raise ValueError(
                "url must be redis://[USER:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS, "
                "with special characters percent-encoded"
            )
        parts = {
            "url": None,
            "host": url.hostname,
            "port": port,
            "db": db,
            "tls_enabled": self.tls_enabled or url.scheme == "rediss",
            "user": unquote(url.username) if url.username else self.user,
            "password": SecretStr(unquote(url.password)) if url.password else self.password,
        }
        return self.model_copy(update=parts)


class CacheSettings(Section):
    """The settings of every cache that is configured."""

    local: LocalSettings = LocalSettings()
    disk: DiskSettings | None = None
    memcached: MemcachedSettings | None = None
    redis: RedisSettings | None = None

    def tiers_in_use(self, tiers: tuple[TierName, ...]) -> tuple[TierName, ...]:
        """Returns the tiers to use, fastest first: `tiers`, or else the one configured cache.

        Raises ValueError if `tiers` and the configured caches do not fit together.
        """
        names: tuple[TierName, ...] = get_args(TierName)
        configured = tuple(n for n in names if n in self.model_fields_set and getattr(self, n))
        if not tiers and len(configured) > 1:
            raise ValueError(
                f"multiple cache configurations ({', '.join(configured)}); keep one, or say how "
                f"they stack with --tiers {','.join(configured)}"
            )
        if tiers != tuple(name for name in names if name in tiers):
            raise ValueError(
                "tiers: name each once, fastest first, as in local,disk,memcached,redis"
            )
        for name in tiers:
            if getattr(self, name) is None:
                raise ValueError(f"tiers: {name} is not configured; add caches.{name}")
        return tiers or configured or ("local",)
