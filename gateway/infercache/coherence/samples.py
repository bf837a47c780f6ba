"""Chooses which of a model's hits is verified next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

from infercache.cache.plan import Query
from infercache.coherence.drift import Drift
from infercache.models.policy import Policy

_MAX_MODELS_BEHIND: Final = 32
_IDLE_SECONDS: Final = 600.0
_TURNS_IF_IT_DRIFTS: Final = 8
"""Only several answers together can tell new weights from drift."""


@dataclass(slots=True)
class Sample:
    """An answer that was served, to be held against the upstream's."""

    query: Query
    bodies: list[bytes]
    """One for each of the query's keys."""
    created: float
    taken_at: float
    policy: Policy

    def has_lapsed(self, now: float) -> bool:
        """Whether the sample is retired, or so old that its credentials may no longer hold."""
        every = self.query.model.policy.rule.verify_every
        return now - self.taken_at > 2 * every or not self.query.is_current


@dataclass(slots=True)
class Sampler:
    """Chooses among the hits of one model, or of one of the models behind its name."""

    due_at: float = math.inf
    """When it is next verified, if it is one of several behind a name."""
    sample: Sample | None = None
    """The hit to verify next."""
    oldest_hit: float = 0.0
    """When the oldest answer that has been offered in its place was made."""
    checked: list[Sequence[bytes]] = field(default_factory=list)
    """The keys of the last few hits that were verified, with the latest last."""
    drift: Drift = field(default_factory=Drift)
    last_at: float = 0.0

    def consider(self, new: Sample) -> Sample:
        """Keeps the better of a new sample and the current one, and returns the one kept."""
        old, chosen = self.sample, new
        if old is None or old.has_lapsed(new.taken_at):
            self.oldest_hit = new.created
        elif not self._prefers(new, old):
            chosen, old.policy = old, new.policy
        self.sample, self.oldest_hit = chosen, min(self.oldest_hit, new.created)
        return chosen

    def note_check(self, sample: Sample, now: float) -> None:
        """Notes that a sample is being verified, and schedules the next check."""
        policy = sample.query.model.policy
        keys, remembered = sample.query.keys, _TURNS_IF_IT_DRIFTS if sample.query.api.drifts else 1
        self.checked = [*[each for each in self.checked if each != keys], keys][-remembered:]
        self.last_at = now
        if behind_of(sample.query):
            self.due_at = now + policy.rule.verify_every

    def _prefers(self, new: Sample, old: Sample) -> bool:
        """Whether a new sample is better to verify than the old. As a rule the older answer is.

        But one request may be refused now, or get the same answer from any weights. An answer that
        is older than the last check is as good a sample as the one checked, so they take turns.
        """
        new_turn, old_turn = self._turn_of(new), self._turn_of(old)
        if new_turn < old_turn and new.created <= self.last_at:
            return True
        if old_turn < new_turn and old.created <= self.last_at:
            return False
        return new.created < old.created

    def _turn_of(self, sample: Sample) -> int:
        """Ranks a sample by how lately it was verified. One that has not been comes first."""
        keys = sample.query.keys
        return self.checked.index(keys) if keys in self.checked else -1


@dataclass(slots=True)
class Samplers:
    """Holds a sampler for each model behind one name, as a check of one covers no other."""

    _shared: Sampler = field(default_factory=Sampler)
    _behind: dict[str, Sampler] = field(default_factory=dict)

    def of(self, query: Query, created: float) -> Sampler:
        """Returns the sampler for a hit, whose oldest answer was `created` then."""
        policy = query.model.policy
        if not (name := behind_of(query)):
            return self._shared
        if (sampler := self._behind.get(name)) is not None:
            return sampler
        if len(self._behind) >= _MAX_MODELS_BEHIND:
            self._shared.due_at = min(
                self._shared.due_at, self._shared.last_at + policy.rule.verify_every
            )
            return self._shared
        sampler = self._behind[name] = Sampler(created + policy.rule.verify_every)
        return sampler

    def named(self, behind: str) -> Sampler:
        """Returns the sampler of one model behind the name, or else the shared sampler."""
        return self._behind.get(behind, self._shared)

    def tidy(self, now: float, every: float) -> None:
        """Drops retired samples and idle samplers, and follows a change in `verify_every`."""
        for sampler in (self._shared, *self._behind.values()):
            if sampler.sample and not sampler.sample.query.is_current:
                sampler.sample = None  # a purge must let go of its request and answer too
        for sampler in self._behind.values():
            sampler.due_at = min(sampler.due_at, now + every)  # the rule may have changed
        self._behind = {
            n: each for n, each in self._behind.items() if now < each.due_at + _IDLE_SECONDS
        }


def behind_of(query: Query) -> str:
    """Names the model behind a query's model name, where its API can tell several apart."""
    return query.api.model_behind(query.request)
