"""Sends a hit upstream now and then, to catch changes that no server announces."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Final

from infercache.cache.plan import Query
from infercache.coherence.invalidation import Cause, Invalidation
from infercache.coherence.row_check import rows_depend
from infercache.coherence.samples import Sample
from infercache.coherence.sampling import Checks, Sampling
from infercache.coherence.stragglers import without_stragglers
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.models.trust import Event, Standing
from infercache.protocol.kserve.compare import answers_agree
from infercache.protocol.kserve.response import storable
from infercache.telemetry.logs import log
from infercache.upstream.replica import Replica

COOL_OFF_SECONDS: Final = 1800.0
_RECHECK_SECONDS: Final = 2.0
_MAX_REPLICAS_ASKED: Final = 8


class Verdict(StrEnum):
    """What verifying a hit showed."""

    SAME = "same"
    CHANGED = "changed"
    NONDETERMINISTIC = "nondeterministic"
    REPLICAS_DIFFER = "replicas-differ"
    ROWS_DEPEND = "rows-depend"
    INCONCLUSIVE = "inconclusive"


class Verifier:
    """Asks the replicas about sampled hits, and retires or suspends a model that has changed."""

    def __init__(
        self, models: ModelTable, invalidation: Invalidation, clock: Callable[[], float]
    ) -> None:
        self.sampling = Sampling(self._verify, invalidation.retire_changed, clock)
        self._models = models
        self._invalidation = invalidation
        self._clock = clock

    def review_suspensions(self) -> None:
        """Ends those that have cooled off, and asks again of replicas that differed."""
        now = self._clock()
        for model, checks in self.sampling.tidy():
            pause = min(model.policy.rule.verify_every, _RECHECK_SECONDS)
            if model.trust.suspension and now - model.trust.since >= COOL_OFF_SECONDS:
                self._clear(model, Cause.COOL_OFF)
            elif model.trust.standing is not Standing.REPLICAS_DIFFER:
                checks.disputed = None
            elif checks.disputed and now - checks.last_at >= pause:
                self.sampling.begin(checks.disputed)

    async def _verify(self, sample: Sample, checks: Checks) -> None:
        query, model = sample.query, sample.query.model
        generation, suspended = model.policy.generation, model.trust.suspension is not None
        doubted_at = model.trust.doubted_at
        verdict = await self._compare(query, None if suspended else sample.body)
        by_rows = verdict is Verdict.CHANGED and model.policy.by_rows
        if by_rows and await rows_depend([query, checks.last_batch]):
            verdict = Verdict.ROWS_DEPEND
        moved_on = model.policy.generation != generation or not (suspended or query.is_current)
        if moved_on and verdict is not Verdict.REPLICAS_DIFFER:
            verdict = Verdict.INCONCLUSIVE  # a reload fell between the questions
        model.counts.verifications[verdict] += 1
        trust, now = model.trust, self._clock()
        is_exempt = model.policy.rule.verify_every == math.inf
        if verdict is Verdict.SAME and sample.created < doubted_at == trust.doubted_at:
            trust.doubted_at = 0.0
            self._models.update(model)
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
        if not replicas and query.model.trust.doubted_at:  # one may be back before its next probe
            replicas = query.model.catalog.replicas.all[:_MAX_REPLICAS_ASKED]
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
            query.model.note_verdict(query.call, reply, sent)
            body, fault = storable(reply, version.name, by_rows=query.model.policy.by_rows)
            if body is not None and not fault:
                answers[replica] = body
                query.model.tally(replica, version, sent, len(query.keys))
        return answers

    def _clear(self, model: Model, cause: Cause) -> None:
        model.trust.note(Event.CLEARED, self._clock())
        self._invalidation.rotate([model.name], cause)
