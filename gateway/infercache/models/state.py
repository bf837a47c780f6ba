"""One model as the request's path sees it: its rule, its keyspaces and its counters."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from infercache.config.settings import Rule
from infercache.models.trust import Trust
from infercache.protocol.key import Keyspace
from infercache.protocol.request import Request
from infercache.telemetry.counters import LookupCounts, ModelCounts
from infercache.telemetry.outcomes import Reason
from infercache.upstream.catalog import Catalog
from infercache.upstream.facts import ModelFacts
from infercache.upstream.prefixes.keep_warm import KeepWarm
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement

_COST_SMOOTHING = 0.1
_MAX_ROWS = 16384
"""Where the server names no limit: more would hold the loop up."""


@dataclass(frozen=True, slots=True)
class Scope:
    """One version in one generation. Read once a call, so a late fill lands under a dead key."""

    version: str | None
    """None if the server has no versions."""
    generation: bytes
    keyspace: Keyspace
    counts: LookupCounts


@dataclass(slots=True, eq=False, weakref_slot=True)
class Model:
    name: str
    catalog: Catalog
    rule: Rule
    facts: ModelFacts | None
    counts: ModelCounts
    bypass: Reason | None
    scopes: dict[str, Scope] = field(default_factory=dict)
    """By the version that a request names."""
    cost: float = 0.0
    """Seconds that the upstream takes, smoothed."""
    lifetime: float = math.inf
    """The longest TTL that the rule allows."""
    age_limit: float = math.inf
    """Finite while a purge by another gateway could have gone unheard."""
    refreshes_ahead: bool = False
    by_rows: bool = False
    keep_warm: KeepWarm | None = None
    has_extras: bool = False
    """Whether its rule asks for anything beside the exact cache."""
    generation: bytes = b""
    trust: Trust = field(default_factory=Trust)
    verify_at: float = math.inf
    """The first hit from then on sets off a verification."""
    oldest_hit: float = math.inf
    """When the oldest answer served since the last verification was made."""

    def scope_for(self, version: str) -> Scope | None:
        if version in self.scopes:
            return self.scopes[version]
        if self.facts is None or not self.facts.versions:
            return self.scopes.get("")
        resolved = self.resolve(version)
        return None if resolved is None else self.scopes.get(resolved)

    def resolve(self, version: str) -> str | None:
        """The version that the upstream would use, if it names its versions and has that one."""
        facts = self.facts
        if facts is None or not facts.versions:
            return None
        if self.catalog.is_triton and version.isascii() and version.isdigit():
            version = version.lstrip("0") or "0"
        return facts.latest if not version else version if version in facts.versions else None

    @property
    def grace(self) -> float:
        """How long an expired answer may still be of use."""
        return max(self.rule.stale_while_refresh, self.rule.stale_if_error)

    @property
    def max_batch_size(self) -> int | None:
        """None if the server does not say."""
        return self.facts.config.max_batch_size if self.facts and self.facts.config else None

    @property
    def is_plain_ensemble(self) -> bool:
        return bool(self.facts and self.facts.steps and not self.facts.obstacle)

    def has_too_many_rows(self, request: Request) -> bool:
        inputs = request.envelope.parsed.inputs
        rows = inputs[0].shape[0] if inputs and inputs[0].shape else 0
        return rows > (self.max_batch_size or _MAX_ROWS)

    def steer(self, request: Request) -> tuple[bytes, Placement | None]:
        """What to send upstream for a request, and how to place it."""
        return self.keep_warm.steering.steer(request) if self.keep_warm else (request.message, None)

    def is_or_holds(self, names: Collection[str]) -> bool:
        return self.name in names or bool(self.facts and not self.facts.steps.isdisjoint(names))

    def wants_verified(self, created: float, now: float) -> bool:
        """Whether the verifier must hear of a hit on an answer of that time."""
        return now >= self.verify_at or created < self.oldest_hit

    def tally(self, replica: Replica, scope: Scope, sent: float) -> None:
        """Notes a sound answer, which the replica's statistics must show unless it is reloaded."""
        if scope.generation == self.generation:  # or it may have been counted before a known reload
            replica.tally(self.name, scope.version or "", sent)

    def observe_cost(self, seconds: float) -> None:
        self.cost += (seconds - self.cost) * (_COST_SMOOTHING if self.cost else 1)
