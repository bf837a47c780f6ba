"""Sends a hit upstream now and then, to catch changes that no server announces."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Final

from infercache.cache.api import Answers, all_agree, answers_in
from infercache.cache.asking import note_verdict
from infercache.cache.comparison import Comparison
from infercache.cache.plan import Mode, Query
from infercache.coherence.invalidation import Cause, Invalidation
from infercache.coherence.row_check import rows_depend
from infercache.coherence.samples import Sample, behind_of
from infercache.coherence.sampling import Checks, Sampling
from infercache.coherence.stragglers import ask_replica, without_stragglers
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.models.trust import Event, Standing
from infercache.protocol.request import BatchTooLargeError, UnsplittableError
from infercache.protocol.status import Reply
from infercache.telemetry.logs import log
from infercache.upstream.replica import Replica

COOL_OFF_SECONDS: Final = 1800.0
_RECHECK_SECONDS: Final = 2.0
_MAX_REPLICAS_ASKED: Final = 8
_MOST_FIELDS_NAMED: Final = 16
_LONGEST_PATH: Final = 512


class Verdict(StrEnum):
    """What verifying a hit showed."""

    SAME = "same"
    CHANGED = "changed"
    DRIFTED = "drifted"
    NONDETERMINISTIC = "nondeterministic"
    REPLICAS_DIFFER = "replicas-differ"
    ROWS_DEPEND = "rows-depend"
    INCONCLUSIVE = "inconclusive"


class Verifier:
    """Asks the replicas about sampled hits, and retires or suspends a model that has changed."""

    def __init__(
        self, models: ModelTable, invalidation: Invalidation, clock: Callable[[], float]
    ) -> None:
        self.sampling = Sampling(self._verify, clock)
        self._models = models
        self._invalidation = invalidation
        self._clock = clock

    def review_suspensions(self) -> None:
        """Ends the suspensions that have cooled off, and checks again replicas that differed."""
        now = self._clock()
        for model, checks in self.sampling.tidy():
            pause = min(model.policy.rule.verify_every, _RECHECK_SECONDS)
            if model.trust.varying_tenant and now - model.trust.varying_since >= COOL_OFF_SECONDS:
                model.trust.varying_tenant = b""
                self._models.update(model)
            if model.trust.suspension and now - model.trust.since >= COOL_OFF_SECONDS:
                self._clear(model, Cause.COOL_OFF)
            elif model.trust.standing is not Standing.REPLICAS_DIFFER:
                checks.disputed = None
            elif checks.disputed and now - checks.last_at >= pause:
                self.sampling.begin(checks.disputed)

    async def _verify(self, sample: Sample, checks: Checks) -> None:
        """Reaches a verdict on one sample, and acts on it."""
        query, model = sample.query, sample.query.model
        generation, suspended = model.policy.generation, model.trust.suspension is not None
        doubted_at = model.trust.doubted_at if query.is_in_doubt(sample.created) else 0.0
        if query.api.drifts and not suspended:
            verdict = await self._compare_allowing_drift(sample, checks, bool(doubted_at))
            if verdict is Verdict.CHANGED and await self._is_a_rollout(query):
                verdict = Verdict.REPLICAS_DIFFER
        else:
            cached = None if suspended else sample.bodies
            verdict = await self._compare(query, cached, bool(doubted_at))
            if query.api.drifts and verdict is Verdict.NONDETERMINISTIC:
                verdict = Verdict.INCONCLUSIVE
        by_rows = verdict is Verdict.CHANGED and query.mode is Mode.ROWS
        if by_rows and await rows_depend([query, checks.last_batch], self._models.settings.limits):
            verdict = Verdict.ROWS_DEPEND
        moved_on = model.policy.generation != generation or not (suspended or query.is_current)
        if moved_on and verdict is not Verdict.REPLICAS_DIFFER:
            verdict = Verdict.INCONCLUSIVE  # a reload fell between the questions
        model.counts.verifications[verdict] += 1
        trust, now = model.trust, self._clock()
        is_exempt = model.policy.rule.verify_every == math.inf
        if verdict is Verdict.SAME and 0 < doubted_at == trust.doubted_at:
            trust.confirm(behind_of(query))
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
            case Verdict.CHANGED:
                # A change that follows a restart or another's reload is no sign of a random model.
                varying = set() if is_exempt or doubted_at else trust.note_change(query.tenant, now)
                if not (varying and self._suspend(model, varying)):
                    self._invalidation.rotate([model.name], Cause.VERIFICATION)
            case Verdict.NONDETERMINISTIC:
                self._suspend(model, {query.tenant})
            case Verdict.REPLICAS_DIFFER:
                trust.note(Event.DIVERGED, now)
                checks.disputed = sample
                self._models.update(model)

    def _suspend(self, model: Model, tenants: set[bytes]) -> bool:
        """Bypasses the one tenant whose answers vary, or the whole model if it is not just one.

        Returns whether the model was suspended.
        """
        tenants = tenants | {model.trust.varying_tenant or min(tenants)}
        if len(tenants) == 1 and b"" not in tenants and model.trust.suspension is None:
            self._invalidation.suspend_tenant(model, min(tenants))
            return False
        model.trust.note(Event.VARIED, self._clock())
        self._invalidation.rotate([model.name], Cause.VERIFICATION)
        return True

    async def _compare(self, query: Query, cached: list[bytes] | None, in_doubt: bool) -> Verdict:
        """Compares the replicas' answers with the cached ones, or with None with each other."""

        async def all_same(pairs: Iterable[tuple[list[bytes], list[bytes]]]) -> bool:
            comparison = Comparison.under(query.model.policy)
            if all([await all_agree(query, one, other, comparison) for one, other in pairs]):
                return True
            named = sorted({path[:_LONGEST_PATH] for path in comparison.differing})
            query.model.trust.varying_fields = tuple(named[:_MOST_FIELDS_NAMED])
            return False

        everyone = query.api.replicas(query.model)
        replicas = everyone.sample(_MAX_REPLICAS_ASKED if cached else None)
        if in_doubt and not replicas:  # one may be back before its next probe
            replicas = everyone.all[:_MAX_REPLICAS_ASKED]
        answers = await self._ask(query, replicas, in_doubt)
        if not answers or (cached is None and len(answers) < len(replicas)):
            return Verdict.INCONCLUSIVE
        expected = next(iter(answers.values())) if cached is None else cached
        if await all_same([(expected, answer) for answer in answers.values()]):
            return Verdict.SAME
        again = await self._ask(query, list(answers), in_doubt)
        if not await all_same([(answers[replica], answer) for replica, answer in again.items()]):
            return Verdict.NONDETERMINISTIC
        first, *others = answers.values()
        if cached is not None and await all_same([(first, answer) for answer in others]):
            return Verdict.CHANGED
        return Verdict.REPLICAS_DIFFER

    async def _compare_allowing_drift(
        self, sample: Sample, checks: Checks, in_doubt: bool
    ) -> Verdict:
        """Compares one replica's answer with the cached one, where a lone difference is only drift.

        After a restart, hits wait for this one check, so it asks every replica, and a
        difference counts as a change.
        """
        query, model = sample.query, sample.query.model
        everyone = query.api.replicas(model)
        replicas = everyone.sample(_MAX_REPLICAS_ASKED if in_doubt else 1)
        if in_doubt and not replicas:  # one may be back before its next probe
            replicas = everyone.all[:_MAX_REPLICAS_ASKED]
        if not (answers := list((await self._ask(query, replicas, in_doubt)).values())):
            return Verdict.INCONCLUSIVE
        if not all(
            each and query.api.are_of_one_model(sample.bodies[0], each[0]) for each in answers
        ):
            return Verdict.CHANGED
        differs = not all([await all_agree(query, sample.bodies, each) for each in answers])
        drift = checks.samplers.of(query, sample.created).drift
        if drift.is_too_much(query.version.generation, query.keys, differs):
            return Verdict.CHANGED
        if differs and (in_doubt or model.trust.is_inherited(sample.created)):
            return Verdict.CHANGED
        return Verdict.DRIFTED if differs else Verdict.SAME

    async def _is_a_rollout(self, query: Query) -> bool:
        """Whether the replicas differ from each other, twice running.

        Retiring the answers would then not do, as the old replicas would store theirs again.
        """
        if len(query.api.replicas(query.model).sample(2)) < 2:
            return False
        return await self._compare(query, None, False) is Verdict.REPLICAS_DIFFER

    async def _ask(
        self, query: Query, replicas: Sequence[Replica], in_doubt: bool
    ) -> dict[Replica, list[bytes]]:
        """Returns each replica's answers: empty if it now gives none. Errors are left out."""
        # The latest version can move on while replicas are being compared.
        whole = query.request
        query = query.asking(query.call, query.api.probe(whole), query.keys)
        query.version = query.model.policy.version_for(query.request.version) or query.version
        limits, sent = self._models.settings.limits, time.monotonic()
        calls = {each: ask_replica(query, each, limits) for each in replicas}
        found: dict[Replica, list[bytes]] = {}
        for replica, reply in (await without_stragglers(calls)).items():
            note_verdict(query, reply, sent)
            try:
                answers = await answers_in(query, reply)
            except BatchTooLargeError:
                continue
            except UnsplittableError:
                answers = Answers([])
            if not answers.fault:
                found[replica] = answers.bodies
                if query.request is whole:  # a cheaper probe says nothing of an answer's cost
                    query.model.tally(replica, query.version, sent, len(query.keys))
            elif _shows_a_change(reply, in_doubt):
                found[replica] = []
        return found

    def _clear(self, model: Model, cause: Cause) -> None:
        """Ends a model's suspension, and retires what was stored before it."""
        model.trust.note(Event.CLEARED, self._clock())
        self._invalidation.rotate([model.name], cause)


def _shows_a_change(reply: Reply, in_doubt: bool) -> bool:
    """Whether a reply that cannot be stored shows that the stored one is no longer the server's.

    As a rule an error proves nothing. But after a restart, a model that is gone must not hit.
    """
    if not reply.failed and reply.http is not None and reply.http.terms is None:
        return True  # the server now forbids reusing it
    return in_doubt and not (reply.is_outage or reply.refuses_the_caller)
