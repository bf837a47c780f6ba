"""Says what would become of a call, and why, without changing anything."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import partial

from infercache.cache.freshness import is_fresh
from infercache.models.report import explain_reason
from infercache.models.state import Model, Scope
from infercache.protocol.head import Head
from infercache.protocol.key import derive_key, describe_parts
from infercache.protocol.request import Request, RequestReader
from infercache.protocol.rows import Batch, UnsplittableError
from infercache.telemetry.outcomes import Reason, Status
from infercache_backends.entry import Entry
from infercache_backends.tiers.stack import LOCAL, Tiers

_NO_ENTRY = (
    "no answer is stored under this key: it was never asked, or it has expired, been evicted or "
    "been retired. If a call that looks the same hits, compare their key parts"
)
_BY_STEPS = (
    "the call runs by steps, each through the cache under its own rule, so it can still be a hit "
    "or partial; explain a step's request to see that step"
)
_SIMILAR = "The call may still be answered as `similar`, if a cached request is near enough"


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
    head: Head, request: Request, normal: Request | None, model: Model, tiers: Tiers, now: float
) -> Explanation:
    """`normal` is the request as the model's rule normalises it, if that changes it."""
    scope = model.scope_for(request.envelope.version)
    by_steps = model.rule.steps and model.is_plain_ensemble
    refusal = request.bypass or head.control.bypass
    if by_steps and model.bypass is Reason.NOT_ENABLED and not refusal:
        return Explanation(Status.MISS, f"whole answers are not stored; {_BY_STEPS}")
    reason = model.bypass or refusal
    if reason or scope is None:
        reason = reason or Reason.UNKNOWN_VERSION
        return Explanation(Status.BYPASS, explain_reason(model, reason), reason)
    if derive_key(scope.keyspace, head, request) in tiers.local.pinned:
        return await _whole(head, request, model, scope, tiers, now)
    judge = _by_rows if model.by_rows else _whole
    found = await judge(head, normal or request, model, scope, tiers, now)
    if by_steps and found.status is Status.MISS and not found.reason:
        found = replace(found, text=f"no fresh answer is stored whole; {_BY_STEPS}")
    may_be_similar = model.rule.similar and not (head.control.exact or head.control.no_cache)
    if may_be_similar and found.status in (Status.MISS, Status.PARTIAL):
        found = replace(found, text=f"{found.text}. {_SIMILAR}")
    return replace(found, text=f"once its inputs are normalised, {found.text}") if normal else found


async def _by_rows(
    head: Head, request: Request, model: Model, scope: Scope, tiers: Tiers, now: float
) -> Explanation:
    if model.has_too_many_rows(request):
        text = "the batch has more rows than the model takes"
        return Explanation(Status.BYPASS, text, Reason.BATCH_TOO_LARGE)
    try:
        batch = Batch(request, RequestReader())
    except UnsplittableError:
        return Explanation(Status.BYPASS, "the inputs do not split into rows", Reason.NOT_A_BATCH)
    rows = await asyncio.gather(
        *(_whole(head, batch.row(index), model, scope, tiers, now) for index in range(batch.size))
    )
    missing = [row for row in rows if row.status is not Status.HIT]
    hit, shown = batch.size - len(missing), (missing or rows)[0]
    text = f"{hit} of {batch.size} rows are cached; the key is that of row {rows.index(shown)}"
    if all(row.status is Status.STALE for row in missing):
        if missing:
            text += ". The rest have expired, and are served while they are refreshed"
        return replace(shown, text=text, age=max(row.age for row in rows))
    reason = Reason.ONLY_IF_CACHED if head.control.only_if_cached else None
    status = Status.PARTIAL if hit and not reason else Status.MISS
    return Explanation(status, text, reason, key=shown.key, parts=shown.parts)


async def _whole(
    head: Head, request: Request, model: Model, scope: Scope, tiers: Tiers, now: float
) -> Explanation:
    key = derive_key(scope.keyspace, head, request)
    parts = _scope_parts(model, scope) + describe_parts(scope.keyspace, head, request)
    fresh = partial(is_fresh, model=model, control=head.control, now=now)
    entry, tier = tiers.local.peek(key, now), LOCAL
    if not (entry and fresh(entry)) and (found := await tiers.find(key, fresh)):
        entry, tier = found
    status, text = _judge(entry, model, head, now) if entry else (Status.MISS, _NO_ENTRY)
    refused = status is Status.MISS and head.control.only_if_cached
    reason = Reason.ONLY_IF_CACHED if refused else None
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
