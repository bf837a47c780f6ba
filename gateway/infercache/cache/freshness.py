"""How long an answer may be served."""

from infercache.cache.query import Query
from infercache.wire.cache_control import CacheControl
from infercache_backends.entry import Entry

_MAX_JITTER = 0.05


def new_entry(query: Query, body: bytes, asked: float, now: float) -> Entry:
    """Age counts from the asking, as in HTTP; the TTL from now, so a slow answer is kept too."""
    model = query.model
    # Spreads the expiry of entries made together. It only ever shortens.
    fresh_until = now + model.rule.ttl * (1 - _MAX_JITTER * query.key[0] / 255)
    generation = query.scope.generation
    return Entry(
        query.key, model.name, generation, body, asked, fresh_until, fresh_until, model.cost
    )


def is_fresh(entry: Entry, control: CacheControl, now: float) -> bool:
    return (
        now < entry.fresh_until and now - entry.created <= control.max_age and not control.no_cache
    )
