"""How one model's calls are treated: all that follows from its rule and from what is known."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

from infercache.config.reuse import Similar
from infercache.config.settings import Rule
from infercache.protocol.headers import HeaderFilter
from infercache.protocol.key import Keyspace
from infercache.protocol.outcome import Reason
from infercache.telemetry.counters import LookupCounts
from infercache.upstream.facts import ModelFacts

_EVERY_HEADER: Final = HeaderFilter(frozenset(), None, "")


@dataclass(frozen=True, slots=True)
class Version:
    """One version of a model in one generation, with the keyspace of its answers.

    A call reads this once, so a fill that outlasts the generation stores under a key that is no
    longer used.
    """

    name: str | None
    """None if the server has no versions."""
    generation: bytes
    keyspace: Keyspace
    counts: LookupCounts


@dataclass(frozen=True, slots=True)
class Policy:
    """All that follows from a model's rule and from what is known of it.

    A policy is never changed: the table of models puts a new one in its place.
    """

    rule: Rule
    facts: ModelFacts | None
    """None if the upstream does not serve the model."""
    bypass: Reason | None
    is_turned_off: bool = False
    """Whether a rule says `cache: false` of the model, as opposed to no rule matching it."""
    is_triton: bool = False
    generation: bytes = b""
    bans: frozenset[bytes] = frozenset()
    versions: dict[str, Version] = field(default_factory=dict)
    """By the name that a request gives. Empty unless the rule caches."""
    header_filter: HeaderFilter = _EVERY_HEADER
    suspended_tenant: bytes = b""
    """The tag of a tenant whose answers vary, and whose calls are therefore bypassed."""
    recheck_credentials: float = math.inf
    mark: int = 0
    upstream_mark: int = 0
    """These stand for the model and its upstream in the table of credentials."""
    lifetime: float = math.inf
    """The longest TTL that the rule allows."""
    age_limit: float = math.inf
    """Finite while a purge by another gateway could have gone unheard."""
    refreshes_ahead: bool = False
    reuses: bool = False
    """Whether the rule asks for rows, steps, normalising or similar answers."""
    by_rows: bool = False
    similar: Similar | None = None
    has_prefixes: bool = False
    status_in_parameters: bool = False
    """These three are the rule's, which is slow to read."""
    streams: bool = False
    """Whether its calls on ModelStreamInfer take the path of unary calls."""
    has_step_by_rows: bool = False
    has_similar: bool = False
    """Whether it, or a step of it, takes similar answers."""
    callees: frozenset[str] = frozenset()
    """The models that its answers are made from, at any depth: steps, and `depends_on`."""

    def version_for(self, asked: str) -> Version | None:
        """Returns the version that a request for `asked` is keyed under, or None if unknown."""
        if asked in self.versions:
            return self.versions[asked]
        if self.facts is None or not self.facts.versions:
            return self.versions.get("")
        resolved = self.resolve(asked)
        return None if resolved is None else self.versions.get(resolved)

    def resolve(self, asked: str) -> str | None:
        """Returns the version that the upstream would use, or None if it lists no such version."""
        facts = self.facts
        if facts is None or not facts.versions:
            return None
        if self.is_triton and asked.isascii() and asked.isdigit():
            asked = asked.lstrip("0") or "0"
        return facts.latest if not asked else asked if asked in facts.versions else None

    @property
    def grace(self) -> float:
        """How long an expired answer may still be of use."""
        return max(self.rule.stale_while_refresh, self.rule.stale_if_error)

    @property
    def is_verified(self) -> bool:
        """Whether the model is cached, and its hits are checked against the upstream."""
        return bool(self.rule.cache) and self.rule.verify_every < math.inf

    def holds_any(self, names: Collection[str]) -> bool:
        """Whether the model's answers are made from those of any of these models."""
        return not self.callees.isdisjoint(names)


def caches_streams(rule: Rule, facts: ModelFacts, is_triton: bool) -> bool:
    """Whether a model's calls on ModelStreamInfer are cached, unless something forbids caching.

    Unless the rule says, they are if Triton's own cache would take them. Another server's never
    are, since nothing there shows how many replies a request gets.
    """
    is_wanted = rule.streams if "streams" in rule.model_fields_set else facts.opted_in
    return is_wanted and is_triton and bool(rule.cache)
