"""Sends a hit upstream now and then, to catch changes that no server announces."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence

from infercache.cache.query import Query
from infercache.coherence.invalidation import Invalidation
from infercache.models.state import Model
from infercache.models.table import Models
from infercache.protocol.compare import same_answer
from infercache.protocol.response import inspect_reply
from infercache.telemetry.background import Background
from infercache.telemetry.logs import log
from infercache.telemetry.outcomes import Cause, Reason, Verdict
from infercache.transport.methods import MODEL_INFER
from infercache.upstream.replica import Replica
from infercache_backends.entry import Entry

COOL_OFF_SECONDS = 1800.0
_RECHECK_SECONDS = 2.0
_MAX_REPLICAS_ASKED = 8


class Verifier:
    def __init__(
        self, models: Models, invalidation: Invalidation, clock: Callable[[], float]
    ) -> None:
        self.background = Background()
        self.rows_depend: Callable[[Query], Awaitable[bool]] | None = None
        self._models = models
        self._invalidation = invalidation
        self._clock = clock

    def note_hit(self, query: Query, entry: Entry, now: float) -> None:
        """Verifies the oldest answer served of late: a newer one could hide that it is outdated."""
        model, trust = query.model, query.model.trust
        every = model.rule.verify_every
        if every == math.inf:
            model.oldest_hit = -math.inf
            return
        lapsed = now - trust.sampled_at > 2 * every  # its credentials may have, too
        superseded = trust.sample is not None and not trust.sample[0].is_current
        if trust.sample is None or lapsed or superseded:
            trust.sample, trust.sampled_at, model.oldest_hit = (query, entry), now, entry.created
        elif trust.prefers(query.key, entry, over=trust.sample):
            trust.sample, trust.sampled_at = (query, entry), now
        model.oldest_hit = min(model.oldest_hit, entry.created)
        if now >= model.verify_at and not trust.checking:
            sample, trust.sample, model.oldest_hit = trust.sample, None, math.inf
            model.verify_at = now + every
            self._begin(*sample)

    async def vouches_for(self, query: Query, entry: Entry) -> bool:
        """The model may have changed while no gateway watched, so one old answer is checked.

        Even under `verify_every: never`: the only other safe course is to drop them all.
        """
        trust = query.model.trust
        if entry.created >= trust.inherited_before:
            return True
        if query.is_current and not trust.inheritance_refused:
            await asyncio.wait([trust.checking or self._begin(query, entry)])
        return entry.created >= trust.inherited_before

    def review_suspensions(self) -> None:
        now = self._clock()
        for model in list(self._models.known.values()):
            trust = model.trust
            if trust.suspension is None or trust.checking:
                continue
            if now - trust.suspended_at >= COOL_OFF_SECONDS:
                self._lift(model, Cause.COOL_OFF)
            elif (
                trust.suspension is Reason.REPLICAS_DIFFER
                and trust.sample
                and now - trust.checked_at >= min(model.rule.verify_every, _RECHECK_SECONDS)
            ):
                self._begin(*trust.sample)

    def _begin(self, query: Query, entry: Entry) -> asyncio.Task[None]:
        trust = query.model.trust
        trust.checked_at, trust.checked_key = self._clock(), query.key

        def done(_: object) -> None:
            trust.checking = None

        trust.checking = self.background.spawn(self._verify(query, entry))
        trust.checking.add_done_callback(done)
        return trust.checking

    async def _verify(self, query: Query, entry: Entry) -> None:
        model = query.model
        generation, suspended = model.generation, model.trust.suspension is not None
        verdict = await self._judge(query, None if suspended else entry.body)
        by_rows = verdict is Verdict.CHANGED and model.by_rows
        if by_rows and self.rows_depend and await self.rows_depend(query):
            verdict = Verdict.ROWS_DEPEND
        moved_on = model.generation != generation or not (suspended or query.is_current)
        if moved_on and verdict is not Verdict.REPLICAS_DIFFER:
            verdict = Verdict.INCONCLUSIVE  # a reload fell between the questions
        model.counts.verifications[verdict] += 1
        match verdict:
            case Verdict.SAME if suspended:
                self._lift(model, Cause.ROLLOUT)
            case Verdict.SAME if entry.created < model.trust.inherited_before:
                model.trust.inherited_before = 0.0
            case Verdict.ROWS_DEPEND:
                log.warning("rows turned off", model=model.name, why="they depend on each other")
                model.trust.rows_depend = True
                self._invalidation.rotate([model.name], Cause.VERIFICATION)
            case Verdict.CHANGED if model.rule.verify_every == math.inf:
                self._invalidation.rotate([model.name], Cause.VERIFICATION)
            case Verdict.NONDETERMINISTIC | Verdict.REPLICAS_DIFFER if (
                model.rule.verify_every == math.inf and not suspended
            ):
                model.trust.inheritance_refused = True  # the operator wants it cached regardless
            case Verdict.CHANGED if not model.trust.note_change(self._clock()):
                self._invalidation.rotate([model.name], Cause.VERIFICATION)
            case Verdict.CHANGED | Verdict.NONDETERMINISTIC:
                self._suspend(model, Reason.NONDETERMINISTIC)
            case Verdict.REPLICAS_DIFFER:
                self._suspend(model, Reason.REPLICAS_DIFFER)
                model.trust.sample = query, entry

    async def _judge(self, query: Query, cached: bytes | None) -> Verdict:
        """With nothing `cached` to compare, the replicas are compared with each other."""

        def same(one: bytes, other: bytes) -> bool:
            return same_answer(one, other, query.model.rule.tolerance)

        replicas = query.model.catalog.replicas.sample(_MAX_REPLICAS_ASKED if cached else None)
        answers = await self._ask(query, replicas)
        if not answers or (cached is None and len(answers) < len(replicas)):
            return Verdict.INCONCLUSIVE
        expected = next(iter(answers.values())) if cached is None else cached
        if all(same(expected, answer) for answer in answers.values()):
            return Verdict.SAME
        again = await self._ask(query, list(answers))
        if any(not same(answers[replica], answer) for replica, answer in again.items()):
            return Verdict.NONDETERMINISTIC
        first, *others = answers.values()
        if cached is not None and all(same(first, answer) for answer in others):
            return Verdict.CHANGED
        return Verdict.REPLICAS_DIFFER

    async def _ask(self, query: Query, replicas: Sequence[Replica]) -> dict[Replica, bytes]:
        """The sound answers. An error proves nothing."""
        message, headers = query.request.message, query.call.headers
        # The latest version can move on while replicas are being compared.
        scope = query.model.scope_for(query.request.envelope.version) or query.scope
        timeout, sent = self._models.settings.limits.fill_time, time.monotonic()
        replies = await asyncio.gather(
            *(replica.call(MODEL_INFER, message, headers, timeout) for replica in replicas)
        )
        answers = {}
        for replica, reply in zip(replicas, replies, strict=True):
            body, fault = inspect_reply(reply.body, scope.version)
            if not reply.code and not fault and body is not None:
                answers[replica] = body
                query.model.tally(replica, scope, sent)
        return answers

    def _suspend(self, model: Model, reason: Reason) -> None:
        trust = model.trust
        trust.suspended_at = self._clock()
        if trust.suspension is not reason:
            trust.suspension = reason
            if reason is Reason.NONDETERMINISTIC:
                self._invalidation.rotate([model.name], Cause.VERIFICATION)
            self._models.update(model)

    def _lift(self, model: Model, cause: Cause) -> None:
        model.trust.suspension = None
        self._invalidation.rotate([model.name], cause)
