"""Sends a hit upstream now and then, to catch changes that no server announces."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Final

from infercache.cache.plan import Query
from infercache.coherence.invalidation import Cause, Invalidation
from infercache.coherence.row_check import rows_depend
from infercache.coherence.samples import Sample, Samplers
from infercache.coherence.stragglers import without_stragglers
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.models.trust import Event, Standing
from infercache.protocol.compare import answers_agree
from infercache.protocol.response import storable
from infercache.telemetry.background import Background
from infercache.telemetry.logs import log
from infercache.upstream.replica import Replica
from infercache_backends.tiers.stack import Found

COOL_OFF_SECONDS: Final = 1800.0
_RECHECK_SECONDS: Final = 2.0
_MAX_REPLICAS_ASKED: Final = 8
_LARGEST_BATCH_KEPT: Final = 1 << 20


class Verdict(StrEnum):
    """What verifying a hit showed."""

    SAME = "same"
    CHANGED = "changed"
    NONDETERMINISTIC = "nondeterministic"
    REPLICAS_DIFFER = "replicas-differ"
    ROWS_DEPEND = "rows-depend"
    INCONCLUSIVE = "inconclusive"


@dataclass(slots=True)
class _Checks:
    """The verifications of one model."""

    samplers: Samplers = field(default_factory=Samplers)
    disputed: Sample | None = None
    """The hit that last showed the replicas to differ."""
    last_batch: Query | None = None
    last_at: float = 0.0
    running: asyncio.Task[None] | None = None


@dataclass
class Verifier:
    """Samples hits, asks the replicas again, and retires or suspends a model that has changed."""

    _models: ModelTable
    _invalidation: Invalidation
    background: Background
    _clock: Callable[[], float]
    _checks: dict[Model, _Checks] = field(default_factory=lambda: defaultdict(_Checks))

    def note_hit(self, query: Query, body: bytes, created: float, now: float) -> None:
        """Verifies the oldest answer served of late: a newer one could hide that it is outdated."""
        model = query.model
        checks = self._checks[model]
        sampler = checks.samplers.of(query, created)
        old, is_due = sampler.sample, now >= model.trust.verify_at or now >= sampler.due_at
        if old and old.policy is model.policy and created >= sampler.oldest_hit and not is_due:
            return
        if (every := model.policy.rule.verify_every) == math.inf:
            return
        new = Sample(query, body, created, now, model.policy)
        # The credentials of one that was taken long ago may have lapsed.
        if old is None or now - old.taken_at > 2 * every or not old.query.is_current:
            sampler.oldest_hit = created
        elif not sampler.prefers(new, old):
            new, old.policy = old, model.policy
        sampler.sample, sampler.oldest_hit = new, min(sampler.oldest_hit, created)
        if is_due and not checks.running:
            sampler.sample, model.trust.verify_at = None, now + every
            self._begin(new)

    def note_batch(self, query: Query) -> None:
        """The hit that shows a difference may be a single row, which has no neighbours to vary."""
        if len(query.keys) > 1 and len(query.request.message) <= _LARGEST_BATCH_KEPT:
            self._checks[query.model].last_batch = query

    async def trusted(self, query: Query, found: list[Found]) -> list[Found]:
        """The model may have changed while no gateway watched, so one old answer is checked.

        Even under `verify_every: never`: the only other safe course is to drop them all.
        """
        model, trust = query.model, query.model.trust
        old = next((entry for entry, _ in found if trust.is_inherited(entry.created)), None)
        if old and trust.standing is Standing.INHERITED and query.is_current:
            one = query.only([old.key])
            sample = Sample(one, old.body, old.created, self._clock(), model.policy)
            await asyncio.wait([self._checks[model].running or self._begin(sample)])
        trusted = [each for each in found if not trust.is_inherited(each.entry.created)]
        return trusted if query.is_current else []

    def review_suspensions(self) -> None:
        """Ends those that have cooled off, and asks again of replicas that differed."""
        now = self._clock()
        for model, checks in list(self._checks.items()):
            if checks.running:
                continue
            checks.samplers.tidy(now, model.policy.rule.verify_every)
            pause = min(model.policy.rule.verify_every, _RECHECK_SECONDS)
            if model.policy.facts is None:
                del self._checks[model]
            elif model.trust.suspension and now - model.trust.since >= COOL_OFF_SECONDS:
                self._clear(model, Cause.COOL_OFF)
            elif model.trust.standing is not Standing.REPLICAS_DIFFER:
                checks.disputed = None
            elif checks.disputed and now - checks.last_at >= pause:
                self._begin(checks.disputed)

    def _begin(self, sample: Sample) -> asyncio.Task[None]:
        query, now = sample.query, self._clock()
        checks, policy = self._checks[query.model], query.model.policy
        sampler = checks.samplers.of(query, sample.created)
        checks.last_at, sampler.last_at, sampler.last_keys = now, now, query.keys
        if policy.is_route:
            sampler.due_at = now + policy.rule.verify_every
        checks.running = self.background.spawn(self._verify(sample, checks))
        return checks.running

    async def _verify(self, sample: Sample, checks: _Checks) -> None:
        query, model = sample.query, sample.query.model
        generation, suspended = model.policy.generation, model.trust.suspension is not None
        try:
            verdict = await self._compare(query, None if suspended else sample.body)
            by_rows = verdict is Verdict.CHANGED and model.policy.by_rows
            if by_rows and await rows_depend([query, checks.last_batch]):
                verdict = Verdict.ROWS_DEPEND
        finally:
            checks.running = None
        moved_on = model.policy.generation != generation or not (suspended or query.is_current)
        if moved_on and verdict is not Verdict.REPLICAS_DIFFER:
            verdict = Verdict.INCONCLUSIVE  # a reload fell between the questions
        model.counts.verifications[verdict] += 1
        trust, now = model.trust, self._clock()
        is_exempt = model.policy.rule.verify_every == math.inf
        match verdict:
            case Verdict.SAME if suspended:
                self._clear(model, Cause.ROLLOUT)
            case Verdict.SAME if trust.is_inherited(sample.created):
                trust.note(Event.CONFIRMED, now)
            case Verdict.NONDETERMINISTIC | Verdict.REPLICAS_DIFFER if is_exempt and not suspended:
                trust.note(Event.CHECK_FAILED, now)
            case Verdict.ROWS_DEPEND:
                log.warning("rows turned off", model=model.name, why="they depend on each other")
                trust.rows_depend = True
                self._invalidation.rotate([model.name], Cause.VERIFICATION)
            case Verdict.CHANGED if is_exempt or not trust.changes_too_often(now):
                self._invalidation.rotate([model.name], Cause.VERIFICATION)
            case Verdict.CHANGED | Verdict.NONDETERMINISTIC:
                trust.note(Event.VARIED, now)
                self._invalidation.rotate([model.name], Cause.VERIFICATION)
            case Verdict.REPLICAS_DIFFER:
                trust.note(Event.DIVERGED, now)
                checks.disputed = sample
                self._models.update(model)

    async def _compare(self, query: Query, cached: bytes | None) -> Verdict:
        """With nothing `cached` to compare, the replicas are compared with each other."""

        async def all_same(pairs: Iterable[tuple[bytes, bytes]]) -> bool:
            tolerance = query.model.policy.rule.tolerance
            return all([await answers_agree(*pair, tolerance) for pair in pairs])

        replicas = query.model.catalog.replicas.sample(_MAX_REPLICAS_ASKED if cached else None)
        answers = await self._ask(query, replicas)
        if not answers or (cached is None and len(answers) < len(replicas)):
            return Verdict.INCONCLUSIVE
        expected = next(iter(answers.values())) if cached is None else cached
        if await all_same((expected, answer) for answer in answers.values()):
            return Verdict.SAME
        again = await self._ask(query, list(answers))
        if not await all_same((answers[replica], answer) for replica, answer in again.items()):
            return Verdict.NONDETERMINISTIC
        first, *others = answers.values()
        if cached is not None and await all_same((first, answer) for answer in others):
            return Verdict.CHANGED
        return Verdict.REPLICAS_DIFFER

    async def _ask(self, query: Query, replicas: Sequence[Replica]) -> dict[Replica, bytes]:
        """The sound answers. An error proves nothing."""
        message, metadata = query.request.message, query.call.metadata
        # The latest version can move on while replicas are being compared.
        version = query.model.policy.version_for(query.request.envelope.version) or query.version
        timeout, sent = self._models.settings.limits.fill_time, time.monotonic()
        calls = {each: each.call(message, metadata, timeout, repeatable=True) for each in replicas}
        answers = {}
        for replica, reply in (await without_stragglers(calls)).items():
            body, fault = storable(reply, version.name, by_rows=query.model.policy.by_rows)
            if body is not None and not fault:
                answers[replica] = body
                query.model.tally(replica, version, sent)
        return answers

    def _clear(self, model: Model, cause: Cause) -> None:
        model.trust.note(Event.CLEARED, self._clock())
        self._invalidation.rotate([model.name], cause)
