"""Watches hits, and has one verified when that is due."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Final

from infercache.cache.plan import Query
from infercache.coherence.samples import Sample, Sampler, Samplers
from infercache.models.state import Model
from infercache.models.trust import Standing
from infercache.telemetry.background import Background
from infercache_backends.entry import Entry
from infercache_backends.tiers.stack import Found

_LARGEST_BATCH_KEPT: Final = 1 << 20
_LEAST_PATIENCE = 10.0
"""A model's first inference after a restart can be far slower than its others."""
_PATIENCE_IN_AN_OUTAGE: Final = 1.0
_REST_TIMES_THE_WAIT: Final = 10
_HARDLY_A_WAIT: Final = 0.5
"""A check that fails within this, as when the connection is refused, is tried on every hit."""


@dataclass(slots=True)
class Checks:
    """The verifications of one model."""

    samplers: Samplers = field(default_factory=Samplers)
    disputed: Sample | None = None
    """The hit that last showed the replicas to differ."""
    last_batch: Query | None = None
    last_at: float = 0.0
    running: asyncio.Task[None] | None = None
    began: float = 0.0
    """When the running check began, on the monotonic clock."""
    rests_until: float = 0.0
    """Until when hits do not wait for a new check, as the last one got no answer."""


class Sampling:
    """Chooses the hits to verify, and runs one `check` of a model at a time."""

    def __init__(
        self,
        check: Callable[[Sample, Checks], Awaitable[None]],
        clock: Callable[[], float],
    ) -> None:
        self.background = Background()
        self._check = check
        self._clock = clock
        self._checks: dict[Model, Checks] = defaultdict(Checks)

    def note_hit(self, query: Query, bodies: list[bytes], created: float, now: float) -> None:
        """Considers a hit as the next sample, and begins a check if one is due.

        The oldest answer served of late is preferred: a newer one could hide that it is outdated.
        """
        model = query.model
        checks = self._checks[model]
        sampler = checks.samplers.of(query, created)
        old, due = sampler.sample, is_due(model, sampler, now)
        if old and old.policy is model.policy and created >= sampler.oldest_hit and not due:
            return
        if (every := model.policy.rule.verify_every) == math.inf:
            return
        chosen = sampler.consider(Sample(query, bodies, created, now, model.policy))
        if due and not checks.running:
            sampler.sample, model.trust.verify_at = None, now + every
            self.begin(chosen)

    def note_batch(self, query: Query) -> None:
        """Keeps a recent batch, with which to test whether rows depend on each other.

        The hit that shows a difference may be a single row, which has no neighbours to vary.
        """
        if len(query.keys) > 1 and query.request.size <= _LARGEST_BATCH_KEPT:
            self._checks[query.model].last_batch = query

    async def settle_doubt(self, query: Query, entry: Entry) -> None:
        """Waits for the verification of an answer from before the upstream may have changed.

        While the upstream hangs or fails, the cache is all there is, so no call waits for long.
        """
        model, checks = query.model, self._checks[query.model]
        is_up = query.api.replicas(model).is_up
        patience = query.patience(_LEAST_PATIENCE) if is_up else _PATIENCE_IN_AN_OUTAGE
        if checks.running:  # which may be of another answer, and have begun before the doubt
            if not is_up or monotonic() - checks.began > patience:
                return
            await asyncio.wait([checks.running], timeout=patience)
        if (
            query.is_in_doubt(entry.created)
            and query.is_current
            and monotonic() >= checks.rests_until
        ):
            one = query.only([entry.key])
            sample = Sample(one, [entry.body], entry.created, self._clock(), model.policy)
            await asyncio.wait([checks.running or self.begin(sample)], timeout=patience)

    async def trusted(self, query: Query, found: list[Found]) -> list[Found]:
        """Returns those of a slow tier's answers that may be served.

        The model may have changed while no gateway watched, so one inherited answer is checked
        first. That holds even under `verify_every: never`: the only other safe course is to drop
        them all.
        """
        model, trust = query.model, query.model.trust
        old = next((entry for entry, _ in found if trust.is_inherited(entry.created)), None)
        if old and trust.standing is Standing.INHERITED and query.is_current:
            one = query.only([old.key])
            sample = Sample(one, [old.body], old.created, self._clock(), model.policy)
            await asyncio.wait([self._checks[model].running or self.begin(sample)])
        trusted = [each for each in found if not trust.is_inherited(each.entry.created)]
        return trusted if query.is_current else []

    def checks_of(self, model: Model) -> Checks:
        return self._checks[model]

    def begin(self, sample: Sample) -> asyncio.Task[None]:
        """Starts the check of a sample in the background. The model must have none running."""
        checks, now = self._checks[sample.query.model], self._clock()
        checks.samplers.of(sample.query, sample.created).note_check(sample, now)
        checks.began = monotonic()
        checks.last_at, checks.running = now, self.background.spawn(self._run(sample, checks))
        return checks.running

    def tidy(self) -> list[tuple[Model, Checks]]:
        """Lets go of what is no longer needed. Returns the models with no check under way."""
        idle = [(model, checks) for model, checks in self._checks.items() if not checks.running]
        for model, checks in idle:
            checks.samplers.tidy(self._clock(), model.policy.rule.verify_every)
            if checks.last_batch and not checks.last_batch.is_current:
                checks.last_batch = None
            if model.policy.facts is None:
                del self._checks[model]
        return [each for each in idle if each[0].policy.facts is not None]

    async def _run(self, sample: Sample, checks: Checks) -> None:
        try:
            await self._check(sample, checks)
        finally:
            checks.running = None
        waited = monotonic() - checks.began
        if waited > _HARDLY_A_WAIT and sample.query.is_in_doubt(sample.created):
            checks.rests_until = monotonic() + _REST_TIMES_THE_WAIT * waited


def is_due(model: Model, sampler: Sampler, now: float) -> bool:
    """Whether the next hit that this sampler sees should set off a verification."""
    return now >= model.trust.verify_at or now >= sampler.due_at
