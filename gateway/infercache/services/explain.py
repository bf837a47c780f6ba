"""Says what would become of a call, and why. It follows the call's plan, and changes nothing."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from infercache.cache.api import Api
from infercache.cache.asking import access_of
from infercache.cache.freshness import Freshness
from infercache.cache.lookup import Lookup
from infercache.cache.path import Cache, assemble
from infercache.cache.plan import Mode, Plan, Query, Role, plan
from infercache.models.credentials import Access
from infercache.models.report import explain_reason
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.protocol.request import BatchTooLargeError, Request, UnsplittableError
from infercache.reuse.graph import NotReproducibleError
from infercache.reuse.steps import combined, run_graph
from infercache.services.described_calls import Described, other_spellings, read_call
from infercache_backends.store import LocalCache
from infercache_protos import admin

_NO_ENTRY = (
    "no answer is stored under this key: it was never asked, or it has expired, been evicted or "
    "been retired. If a call that looks the same hits, compare their key parts"
)
_EXPIRED = "the stored answer has expired"
_WORDS = {
    Freshness.FRESH: "a fresh answer is stored",
    Freshness.STALE_WHILE_REFRESH: f"{_EXPIRED}, and is served while it is refreshed",
    Freshness.STALE_IF_ERROR: f"{_EXPIRED}, and is served only if the upstream fails",
    Freshness.TOO_OLD: "the stored answer is older than the call's cache-control allows",
    Freshness.EXPIRED: _EXPIRED,
}
_NOT_HELD = (Status.PARTIAL, Status.MISS)
_BY_STEPS = (
    "the call runs by steps, each through the cache under its own rule, and those after one that "
    "misses may still hit; explain a step's request to see that step"
)
_SIMILAR = "The call may still be answered as `similar`, if a cached request is near enough"


@dataclass
class Explainer:
    """Answers the Explain RPC."""

    _models: ModelTable
    _local: LocalCache
    _cache: Cache
    _clock: Callable[[], float]

    async def explain(self, call: admin.ClientCall) -> admin.ExplainResponse:
        """Says what status a call would get, why, and what its key is made of.

        If it would miss as it is written, and hit as some client spells it, that is what is told.
        """
        routes = self._models.settings.routes
        best = await self._explain(read_call(call, routes))
        for other, how in other_spellings(call, routes, only_likely=False):
            if best.status not in _NOT_HELD:
                break
            told = await self._explain(other)
            if told.status != Status.BYPASS and _shortfall(told) < _shortfall(best):
                best = told
                best.explanation += f", but only for the request as it is sent with {how}"
            await asyncio.sleep(0)
        return best

    async def _explain(self, described: Described) -> admin.ExplainResponse:
        api, request, call = described.api, described.request, Call.on_behalf(described.metadata)
        model = await self._models.look_up(request.model_name)
        planned = plan(api, call, request, model, self._local.pinned)
        outcome, lookup = await self._foresee(planned)
        told = admin.ExplainResponse(
            status=outcome.status,
            reason=outcome.reason or planned.reason or "",
            tier=outcome.tier,
            age_seconds=outcome.age or 0,
        )
        if outcome.status is Status.BYPASS:
            told.explanation = explain_reason(model.name, model.policy, planned.reason)
            return told
        text = self._describe(lookup, told) if lookup else "whole answers are not stored"
        if outcome.reason is Reason.ROWS_DIFFER:
            text += ". They do not fit together, so the batch goes whole"
        if outcome.reason is Reason.RECHECK:
            text += ", but the upstream must first accept the call's credentials again"
        if "steps" in outcome.via:
            text = f"no fresh answer is stored whole; {_BY_STEPS}"
        may_be_similar = model.policy.similar and not (call.control.exact or call.control.no_cache)
        if may_be_similar and outcome.status in (Status.MISS, Status.PARTIAL):
            text += f". {_SIMILAR}"
        told.explanation = f"once its inputs are normalised, {text}" if planned.via else text
        return told

    async def _foresee(self, planned: Plan) -> tuple[Outcome, Lookup | None]:
        """Predicts a plan's outcome, which has a body only if the cache holds all of it."""
        if planned.mode in (Mode.BYPASS, Mode.SHADOW):
            return Outcome(status=Status.BYPASS), None
        outcome, lookup = Outcome(), None
        if isinstance(planned, Query):
            lookup = await self._cache.preview(planned)
            if lookup.found and access_of(planned) is not Access.ALLOWED:
                outcome.reason = Reason.RECHECK
            elif lookup.missing() and not lookup.stale:
                outcome.status = Status.PARTIAL if lookup.found else Status.MISS
            else:
                try:
                    outcome = assemble(lookup, self._clock())
                except BatchTooLargeError:
                    outcome.reason = Reason.BATCH_TOO_LARGE
                except UnsplittableError:
                    outcome.reason = Reason.ROWS_DIFFER
        only_if_cached = planned.call.control.only_if_cached
        fills_by_steps = planned.mode is Mode.WHOLE_BY_STEPS and not only_if_cached
        if planned.mode is Mode.STEPS or (fills_by_steps and not outcome.body):
            outcome = await self._foresee_steps(planned)
        if only_if_cached and not outcome.body:
            outcome = Outcome(reason=Reason.ONLY_IF_CACHED)
        return outcome, lookup

    async def _foresee_steps(self, planned: Plan) -> Outcome:
        """Runs the graph as far as the cache holds its steps' answers."""
        steps: list[Outcome] = []

        async def foresee(
            api: Api, call: Call, request: Request, model: Model, role: Role
        ) -> Outcome:
            outcome, _ = await self._foresee(
                plan(api, call, request, model, self._local.pinned, role)
            )
            steps.append(outcome)
            return outcome

        try:
            return await run_graph(planned, self._models, foresee)
        except NotReproducibleError as error:
            if error.reason is Reason.STEP_FAILED:  # which here means that it was not cached
                return combined(b"", steps)
            outcome = Outcome(reason=error.reason)
            outcome.via = ("steps",)
            return outcome

    def _describe(self, lookup: Lookup, told: admin.ExplainResponse) -> str:
        """Writes the first missing key and its parts in `told`, and says what is stored there."""
        query, now = lookup.query, self._clock()
        unserved = [key for key in lookup.missing() if key not in lookup.stale]
        key = (unserved or lookup.missing() or query.keys)[0]
        told.key = key.hex()
        for name, value in _key_parts(query.only([key])):
            told.key_parts.add(name=name, value=value)
        if query.batch is not None:
            hit, row = sum(each in lookup.found for each in query.keys), query.keys.index(key)
            text = f"{hit} of {len(query.keys)} rows are cached; the key is that of row {row}"
            stale = ". The rest have expired, and are served while they are refreshed"
            return text + stale if lookup.stale else text
        if key in lookup.found:
            return _WORDS[Freshness.FRESH]
        if key not in lookup.expired:
            return _NO_ENTRY
        entry, told.tier = lookup.expired[key]
        told.age_seconds = max(0, int(now - entry.created))
        return _WORDS[lookup.judge(entry, now)]


def _shortfall(told: admin.ExplainResponse) -> int:
    """Ranks a verdict: 0 if the cache answers, 1 if it does in part, and 2 for a miss."""
    return _NOT_HELD.index(told.status) + 1 if told.status in _NOT_HELD else 0


def _key_parts(query: Query) -> list[tuple[str, str]]:
    """Lists what a query's key is made of, as names and values for people to read."""
    model, version, space = query.model, query.version, query.version.keyspace
    keyed = [header for header in query.call.keyed.pairs if space.keys_header(header[0])]
    return [
        ("upstream", model.catalog.replicas.name),
        ("model", model.name),
        ("version", version.name or ""),
        ("revision", model.policy.rule.revision),
        ("generation", version.generation.hex()),
        ("config fingerprint", model.policy.facts.fingerprint.hex() if model.policy.facts else ""),
        *query.api.describe(space, query.request),
        *((f"metadata {name.decode('latin-1')}", space.brief(value)) for name, value in keyed),
    ]
