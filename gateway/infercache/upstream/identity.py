"""Which gateways may share answers, and how the keys of an upstream's answers are made."""

import socket
from typing import NamedTuple

from infercache.config.settings import Settings, UpstreamSettings
from infercache.config.units import address_in, is_loopback


class KeyScheme(NamedTuple):
    """How the keys of one upstream's answers are made. A saved catalog records it for replay."""

    hash_name: str
    identity: str
    """Empty unless a store is shared."""
    old_hash_name: str = ""
    """The hash of the format 1 keys that are believed to be this upstream's; empty if none are."""
    old_routes: tuple[tuple[str, bytes], ...] = ()
    """What stood for each route's urls in those keys."""


def key_scheme(settings: Settings, name: str) -> KeyScheme:
    """Returns the scheme that the settings give an upstream, which reads no old keys."""
    if not shares_a_store(settings):
        return KeyScheme(settings.key_hash, "")
    upstream = settings.upstreams[name]
    identity = configured_identity(upstream)
    addresses = (*upstream.addresses, *map(address_in, upstream.urls))
    if upstream.identity is None and any(map(is_loopback, addresses)):
        identity += f" on {socket.gethostname()}"  # every sidecar calls the same address
    return KeyScheme(settings.key_hash, identity)


def configured_identity(upstream: UpstreamSettings) -> str:
    """Returns the part of an upstream's identity that is the same on every machine."""
    host = f" as {upstream.host}" if upstream.host else ""
    return upstream.identity or " ".join(sorted({*upstream.addresses, *upstream.urls})) + host


def shares_a_store(settings: Settings) -> bool:
    """Whether a tier is in use that other gateways may share: Redis or Memcached."""
    return not {"redis", "memcached"}.isdisjoint(settings.caches.tiers_in_use(settings.tiers))
