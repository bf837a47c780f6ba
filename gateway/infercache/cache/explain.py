"""Says what would become of a call, and why, without changing anything."""

from dataclasses import dataclass, field
from functools import partial

from infercache.cache.freshness import is_fresh
from infercache.cache.model import Model, Scope
from infercache.cache.report import explain_reason
from infercache.telemetry.outcomes import Reason, Status
from infercache.wire.head import Head
from infercache.wire.key import derive_key, describe_parts
from infercache.wire.request import Request
from infercache_backends.entry import Entry
from infercache_backends.tiered import LOCAL, Tiers

_NO_ENTRY = (
    "no answer is stored under this key: it was never asked, or it has expired, been evicted or "
    "been retired. If a call that looks the same hits, compare their key parts"
)


@dataclass(frozen=True)
class Explanation:
    status: Status
    text: str
    reason: Reason | None = None
    tier: str = ""
    age: int = 0
    key: bytes = b""
    parts: list[tuple[str, str]] = field(default_factory=list)


async def explain(
    head: Head, request: Request, model: Model, tiers: Tiers, now: float
) -> Explanation:
    scope = model.scope_for(request.envelope.version)
    reason = model.bypass or request.bypass or head.control.bypass
    if reason or scope is None:
        reason = reason or Reason.UNKNOWN_VERSION
        return Explanation(Status.BYPASS, explain_reason(model, reason), reason)
    key = derive_key(scope.keyspace, head, request)
    parts = _scope_parts(model, scope) + describe_parts(scope.keyspace, head, request)
    fresh = partial(is_fresh, model=model, control=head.control, now=now)
    entry, tier = tiers.local.peek(key, now), LOCAL
    if not (entry and fresh(entry)) and (found := await tiers.find(key, fresh)):
        entry, tier = found
    status, text = _judge(entry, model, head, now) if entry else (Status.MISS, _NO_ENTRY)
    if status is Status.MISS and head.control.only_if_cached:
        reason = Reason.ONLY_IF_CACHED
    tier, age = (tier, max(0, int(now - entry.created))) if entry else ("", 0)
    return Explanation(status, text, reason, tier, age, key, parts)


def _judge(entry: Entry, model: Model, head: Head, now: float) -> tuple[Status, str]:
    rule = model.rule
    if is_fresh(entry, model, head.control, now):
        return Status.HIT, "a fresh answer is stored"
    if is_fresh(entry, model, head.control, now, rule.stale_while_refresh):
        return Status.STALE, "the stored answer has expired, and is served while it is refreshed"
    if now - entry.created > head.control.max_age:
        return Status.MISS, "the stored answer is older than the call's cache-control allows"
    if is_fresh(entry, model, head.control, now, rule.stale_if_error):
        return (
            Status.MISS,
            "the stored answer has expired, and is served only if the upstream fails",
        )
    return Status.MISS, "the stored answer has expired"


def _scope_parts(model: Model, scope: Scope) -> list[tuple[str, str]]:
    return [
        ("upstream", model.catalog.replicas.name),
        ("model", model.name),
        ("version", scope.version or ""),
        ("revision", model.rule.revision),
        ("generation", scope.generation.hex()),
        ("config fingerprint", model.facts.fingerprint.hex() if model.facts else ""),
    ]
