"""Decides whether the entries that releases stored under key format 1 may be an upstream's own.

Those keys had no upstream identity, so on a shared store they may be an unrelated server's.
`apis/old_keys.py` looks them up.
"""

from collections.abc import Iterable

from infercache.config.settings import Settings
from infercache.protocol.digest import HASHES, length_prefixed
from infercache.upstream.identity import KeyScheme, shares_a_store
from infercache.upstream.record import CatalogRecord


def with_old_keys(
    scheme: KeyScheme, settings: Settings, upstream: str, saved: Iterable[CatalogRecord]
) -> KeyScheme:
    """Adds old keys to the scheme, unless a saved catalog shows that others use the store."""
    configured = settings.upstreams[upstream]
    ours = set(configured.addresses), set(configured.urls)
    for record in saved if shares_a_store(settings) else ():
        # An upgrade may add urls beside the addresses, so only what both name is compared.
        pairs = [pair for pair in zip(ours, record.endpoints(), strict=True) if all(pair)]
        if not pairs or any(mine != theirs for mine, theirs in pairs):
            return scheme
    return scheme._replace(
        old_hash_name=old_hash_name(settings), old_routes=old_routes(settings, upstream)
    )


def old_hash_name(settings: Settings) -> str:
    """Names the hash that a release used under these settings."""
    return "sha256" if settings.key_hash == "sha256" else "xxh3"


def old_routes(settings: Settings, upstream: str) -> tuple[tuple[str, bytes], ...]:
    """Returns what stood for each route's urls in old keys: their digest, unless it had a name."""
    urls = HASHES["xxh3"](length_prefixed(*sorted(set(settings.upstreams[upstream].urls))))
    routes = (route for route in settings.routes if route.upstream == upstream)
    return tuple(sorted({(each.name, urls * (each.name == each.path)) for each in routes}))
