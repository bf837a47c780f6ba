"""How long an answer is good for: pure functions of the entry, the model and the time."""

from enum import IntEnum, auto
from math import inf
from typing import Final

from infercache.cache.comparison import Comparison
from infercache.cache.plan import Query
from infercache.models.state import Model
from infercache.protocol.cache_control import CacheControl
from infercache_backends.entry import Entry

_MAX_JITTER: Final = 0.05
_NEAR_EXPIRY: Final = 0.75
"""The share of its life after which a popular or pinned answer is refreshed."""


class Freshness(IntEnum):
    """What a stored answer is good for, from most to least."""

    FRESH = auto()
    STALE_WHILE_REFRESH = auto()
    STALE_IF_ERROR = auto()
    TOO_OLD = auto()  # for this caller
    EXPIRED = auto()


def judge(entry: Entry, model: Model, control: CacheControl, now: float) -> Freshness:
    """Says what an entry is good for now. A TTL that has been shortened applies at once."""
    age, policy = now - entry.created, model.policy
    if age > control.max_age:
        return Freshness.TOO_OLD
    if age >= policy.age_limit:
        return Freshness.EXPIRED
    # Age counts from the asking, and the TTL from the answer.
    lifetime = policy.lifetime + max(entry.cost, model.timing.latency)
    if now < entry.fresh_until and age < lifetime:
        return Freshness.FRESH
    overdue = max(now - entry.fresh_until, age - lifetime)
    if overdue < policy.rule.stale_while_refresh:
        return Freshness.STALE_WHILE_REFRESH
    return Freshness.STALE_IF_ERROR if overdue < policy.rule.stale_if_error else Freshness.EXPIRED


def is_near_expiry(entry: Entry, now: float, life: float | None = None) -> bool:
    """Whether an entry is due for a refresh. `life` overrides how long it was stored for."""
    return now - entry.created >= (life or entry.fresh_until - entry.created) * _NEAR_EXPIRY


def new_entry(
    query: Query,
    key: bytes,
    body: bytes,
    asked: float,
    now: float,
    old: Entry | None = None,
    lifetime: float = inf,
) -> Entry:
    """Makes the entry for an answer. `old` is the one that it replaces.

    Age counts from the asking, as in HTTP. The TTL counts from now, so a slow answer is kept too.
    """
    model, policy = query.model, query.model.policy
    # Spreads the expiry of entries made together. It only ever shortens.
    fresh_until = now + _ttl(query, body, old, now) * (1 - _MAX_JITTER * key[0] / 255)
    fresh_until = min(fresh_until, now + lifetime)
    cost = model.timing.cost or model.timing.latency
    generation, keep_until = query.version.generation, fresh_until + policy.grace
    return Entry(key, model.name, generation, body, asked, fresh_until, keep_until, cost)


def _ttl(query: Query, body: bytes, old: Entry | None, now: float) -> float:
    """Returns the TTL of a new answer. Under `max_ttl`, it doubles if the answer is unchanged."""
    api, rule = query.api, query.model.policy.rule
    if rule.max_ttl is None or old is None:
        return rule.ttl
    if body != old.body and not (
        api.is_quick_to_compare(body)
        and api.agree(old.body, body, Comparison.under(query.model.policy))
    ):
        return rule.ttl
    life = old.fresh_until - old.created
    return min(rule.max_ttl, max(rule.ttl, 2 * life if is_near_expiry(old, now) else life))
