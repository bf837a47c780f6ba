"""One model while the gateway runs: its current policy, what is learned of it, and calls to it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

from cachetools import FIFOCache
from mypy_extensions import mypyc_attr

from infercache.models.fair_limit import FairLimit
from infercache.models.policy import Policy, Version
from infercache.models.trust import Trust
from infercache.protocol.call import Call
from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.protocol.request import Request
from infercache.protocol.status import Reply, RpcError, over_limit
from infercache.telemetry.counters import ModelCounts
from infercache.upstream.catalog import Catalog
from infercache.upstream.prefixes.keep_warm import KeepWarm
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement

_COST_SMOOTHING: Final = 0.1
_MAX_MISFITS: Final = 256


@mypyc_attr(native_class=False)
class Lifetime:
    """Stands for a model in weak tables, which cannot hold an instance of a compiled class."""


@dataclass(slots=True, eq=False)
class Model:
    """It outlives its policies, so what it has learned does too."""

    name: str
    catalog: Catalog
    policy: Policy
    counts: ModelCounts
    backlog: FairLimit
    """The bytes of all models' requests that wait for an upstream."""
    trust: Trust = field(default_factory=Trust)
    lifetime: Lifetime = field(default_factory=Lifetime)
    cost: float = 0.0
    """Seconds that the upstream takes for one answer, smoothed."""
    keep_warm: KeepWarm | None = None
    misfits: FIFOCache[int, Reason] = field(default_factory=lambda: FIFOCache(_MAX_MISFITS))
    """The kinds of request whose answers have turned out not to be rows."""

    def is_or_holds(self, names: Collection[str]) -> bool:
        return self.name in names or self.policy.holds_any(names)

    def steer(self, request: Request) -> tuple[bytes, Placement | None]:
        """What to send upstream for a request, and how to place it."""
        return self.keep_warm.steer(request) if self.keep_warm else (request.outgoing(), None)

    async def infer(
        self, call: Call, request: Request, *, is_fill: bool = False
    ) -> tuple[Replica | None, Reply]:
        """Asks the upstream. A fill is under no caller's deadline, and is safe to send twice."""
        if not self.backlog.admits(self.name, size := request.size):
            what = f"requests that wait for the upstream hold {self.backlog.used} bytes"
            return None, Outcome.of(
                over_limit("bytes_in_flight", what), Status.MISS, Reason.OVERLOADED
            )
        message, placement = self.steer(request)
        self.backlog.add(self.name, size)
        try:
            replica, reply = await self.catalog.replicas.call(
                message,
                call.metadata,
                None if is_fill else call.time_left(),
                affinity=request.affinity(call.peer),
                placement=placement,
                repeatable=is_fill,
            )
        except RpcError as error:
            return None, error.reply
        finally:
            self.backlog.add(self.name, -size)
        if self.policy.facts is None and not reply.code:
            self.catalog.note_served(self.name)
        return replica, reply

    def tally(self, replica: Replica | None, version: Version, sent: float) -> None:
        """Notes a sound answer, which the replica's statistics must show unless it is reloaded."""
        # One of an old generation may have been counted before a known reload.
        if replica is not None and version.generation == self.policy.generation:
            replica.tally(self.name, version.name or "", sent)

    def observe_cost(self, seconds: float) -> None:
        self.cost += (seconds - self.cost) * (_COST_SMOOTHING if self.cost else 1)
