"""How long an answer may be served: pure functions of the entry, the rule and the time."""

from infercache.cache.query import Query
from infercache.config.settings import Rule
from infercache.models.state import Model
from infercache.protocol.cache_control import CacheControl
from infercache.protocol.compare import same_answer
from infercache.protocol.status import Reply
from infercache_backends.entry import Entry

_MAX_JITTER = 0.05
_NEAR_EXPIRY = 0.75
"""The share of its life after which a popular answer is refreshed."""


def new_entry(query: Query, body: bytes, asked: float, now: float, old: Entry | None) -> Entry:
    """Age counts from the asking, as in HTTP; the TTL from now, so a slow answer is kept too."""
    model, rule = query.model, query.model.rule
    # Spreads the expiry of entries made together. It only ever shortens.
    fresh_until = now + _ttl(rule, body, old, now) * (1 - _MAX_JITTER * query.key[0] / 255)
    keep_until = fresh_until + model.grace
    generation = query.scope.generation
    return Entry(
        query.key, model.name, generation, body, asked, fresh_until, keep_until, model.cost
    )


def _ttl(rule: Rule, body: bytes, old: Entry | None, now: float) -> float:
    """It doubles each time that an answer has lasted its time and come back unchanged."""
    if rule.max_ttl is None or old is None or not same_answer(old.body, body, rule.tolerance):
        return rule.ttl
    life = old.fresh_until - old.created
    return min(rule.max_ttl, max(rule.ttl, 2 * life if is_near_expiry(old, now) else life))


def is_near_expiry(entry: Entry, now: float) -> bool:
    return now - entry.created >= (entry.fresh_until - entry.created) * _NEAR_EXPIRY


def is_outage(reply: Reply) -> bool:
    """Whether a stale answer may stand in. Triton refuses a credential with UNAVAILABLE."""
    return reply.transient and "restricted" not in reply.message


def is_refusal(reply: Reply) -> bool:
    """An error about the request or its caller, after which no stale answer may be served."""
    return bool(reply.code) and not is_outage(reply)


def is_fresh(
    entry: Entry, model: Model, control: CacheControl, now: float, grace: float = 0.0
) -> bool:
    """With `grace`, whether it may be served stale. A TTL shortened since applies at once."""
    age = now - entry.created
    return (
        now - grace < entry.fresh_until
        and age <= control.max_age
        and age < model.age_limit
        and age - grace < model.lifetime + entry.cost
    )
