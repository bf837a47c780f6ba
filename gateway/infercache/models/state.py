"""The live state of one model."""

from collections.abc import Collection
from dataclasses import dataclass, field
from time import monotonic
from typing import Final

from cachetools import FIFOCache
from mypy_extensions import mypyc_attr

from infercache.models.coordinator import Coordinator, Tally
from infercache.models.credentials import Credentials
from infercache.models.fair_limit import FairLimit
from infercache.models.policy import Policy, Version
from infercache.models.timing import Timing
from infercache.models.trust import Trust
from infercache.protocol.outcome import Reason
from infercache.telemetry.counters import Culprit, ModelCounts
from infercache.upstream.catalog import Catalog
from infercache.upstream.prefixes.keep_warm import KeepWarm
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Replicas

_MAX_UNSPLITTABLE: Final = 256


@mypyc_attr(native_class=False)
class Lifetime:
    """Stands for a model in weak tables, which cannot hold an instance of a compiled class."""


@dataclass(slots=True, eq=False)
class Model:
    """The live state of one model: its counters, timings and verification.

    It is kept when the policy is replaced.
    """

    name: str
    catalog: Catalog
    http_replicas: Replicas
    """The replicas of its upstream's `urls`."""
    policy: Policy
    counts: ModelCounts
    backlog: FairLimit
    """The bytes of all models' requests that wait for an upstream."""
    credentials: Credentials
    coordinator: Coordinator
    trust: Trust = field(default_factory=Trust)
    lifetime: Lifetime = field(default_factory=Lifetime)
    timing: Timing = field(default_factory=Timing)
    keep_warm: KeepWarm | None = None
    unsplittable: FIFOCache[int, Reason] = field(
        default_factory=lambda: FIFOCache(_MAX_UNSPLITTABLE)
    )
    """The kinds of request whose replies could not be cached by rows, and why."""
    hints_logged: set[Culprit] = field(default_factory=set)

    def start_cold(self) -> None:
        """Forgets what was learned of the model's speed and prefixes, after a reload."""
        self.timing.start_cold()
        if self.keep_warm:
            self.keep_warm.steering.start_cold()

    def is_or_holds(self, names: Collection[str]) -> bool:
        """Whether this model is among `names`, or makes its answers from one that is."""
        return self.name in names or self.policy.holds_any(names)

    def tally(self, replica: Replica | None, version: Version, sent: float, answers: int) -> None:
        """Notes a sound reply that has just come. `sent` is on the monotonic clock."""
        replied = monotonic()
        self.timing.note_latency((replied - sent) / answers)
        reply = Tally(replica, version.name or "", version.generation, sent, replied, answers)
        self.coordinator.tally(self, reply)
