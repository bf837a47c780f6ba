"""One model while the gateway runs: its current policy, what is learned of it, and calls to it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from time import monotonic
from typing import Final, Protocol

from cachetools import FIFOCache
from mypy_extensions import mypyc_attr

from infercache.config.prefixes import Prompt
from infercache.models.credentials import Access, Credentials
from infercache.models.fair_limit import FairLimit
from infercache.models.policy import Policy, Version
from infercache.models.timing import Timing
from infercache.models.trust import Trust
from infercache.protocol.call import Call
from infercache.protocol.caller import mark_of
from infercache.protocol.kserve.request import InferRequest
from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.protocol.status import Reply, RpcError, over_limit
from infercache.telemetry.counters import ModelCounts
from infercache.upstream.catalog import Catalog
from infercache.upstream.prefixes.keep_warm import KeepWarm
from infercache.upstream.prefixes.messages import with_retention
from infercache.upstream.prefixes.prompt import prompt_of
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement

_MAX_MISFITS: Final = 256


@mypyc_attr(native_class=False)
class Lifetime:
    """Stands for a model in weak tables, which cannot hold an instance of a compiled class."""


class Supervisor(Protocol):
    """Whom a worker's models tell what must be known in one place."""

    def tally(
        self,
        model: "Model",
        address: str,
        version: Version,
        sent: float,
        replied: float,
        answers: int,
    ) -> None: ...

    def note_misfit(self, model: "Model", kind: int, reason: Reason) -> None: ...

    async def steer(
        self, model: "Model", prompt: Prompt | None, affinity: bytes | None, to: Replica | None
    ) -> tuple[int, Placement | None]: ...


@dataclass(slots=True, eq=False)
class Model:
    """It outlives its policies, so what it has learned does too."""

    name: str
    catalog: Catalog
    policy: Policy
    counts: ModelCounts
    backlog: FairLimit
    """The bytes of all models' requests that wait for an upstream."""
    credentials: Credentials
    supervisor: Supervisor | None = None
    trust: Trust = field(default_factory=Trust)
    lifetime: Lifetime = field(default_factory=Lifetime)
    timing: Timing = field(default_factory=Timing)
    keep_warm: KeepWarm | None = None
    misfits: FIFOCache[int, Reason] = field(default_factory=lambda: FIFOCache(_MAX_MISFITS))
    """The kinds of request whose answers have turned out not to be rows."""

    def start_cold(self) -> None:
        self.timing.start_cold()
        if self.keep_warm:
            self.keep_warm.steering.start_cold()

    def access(self, call: Call) -> Access:
        """Whether this caller may be given the model's stored answers."""
        policy, replicas = self.policy, self.catalog.replicas
        caller = call.keyed.caller(policy.header_filter)
        access = self.credentials.access(
            caller, policy.mark, policy.upstream_mark, policy.recheck_credentials
        )
        if access is Access.UNCHECKED and not any(each.reachable for each in replicas.all):
            return Access.ALLOWED
        return access

    def note_verdict(self, call: Call, reply: Reply, sent: float) -> None:
        """Notes what the reply to an inference, sent at that time, says of its credentials."""
        policy = self.policy
        if not reply.code and policy.versions:
            caller = call.keyed.caller(policy.header_filter)
            self.credentials.note_accepted(caller, policy.mark, sent)
        elif reply.code and reply.refuses_the_caller:
            caller = call.keyed.caller(policy.header_filter)
            self.credentials.note_refused(caller, mark_of(self.catalog.replicas.name))

    def is_or_holds(self, names: Collection[str]) -> bool:
        return self.name in names or self.policy.holds_any(names)

    async def steer(
        self, request: InferRequest, affinity: bytes | None, to: Replica | None = None
    ) -> tuple[bytes, Placement | None]:
        """What to send upstream for a request, and how to place it, unless it goes `to` one."""
        facts, prefixes = self.policy.facts, self.policy.rule.prefixes
        if facts is None or prefixes is None:
            return request.outgoing(), None
        prompt = prompt_of(request, prefixes.input)
        if self.supervisor is not None:
            retained, placement = await self.supervisor.steer(self, prompt, affinity, to)
        else:
            retained, placement = self.keep_warm.steer(prompt) if self.keep_warm else (0, None)
            if placement is not None and to is not None:
                placement.note(to)
        if retained and facts.config:
            return with_retention(request, facts.config, retained), placement
        return request.message, placement

    async def infer(
        self, call: Call, request: InferRequest, *, is_fill: bool = False
    ) -> tuple[Replica | None, Reply]:
        """Asks the upstream. A fill is under no caller's deadline, and is safe to send twice."""
        if not self.backlog.admits(self.name, size := request.size):
            what = f"requests that wait for the upstream hold {self.backlog.used} bytes"
            return None, Outcome.of(
                over_limit("bytes_in_flight", what), Status.MISS, Reason.OVERLOADED
            )
        affinity, placement, sent = request.affinity(call.peer), None, monotonic()
        self.backlog.add(self.name, size)
        try:
            if self.policy.has_prefixes:
                message, placement = await self.steer(request, affinity)
            else:
                message = request.outgoing()
            replica, reply = await self.catalog.replicas.call(
                message,
                call.metadata,
                None if is_fill else call.time_left(),
                affinity=affinity,
                placement=placement,
                repeatable=is_fill,
            )
        except RpcError as error:
            return None, error.reply
        finally:
            self.backlog.add(self.name, -size)
        self.note_verdict(call, reply, sent)
        if self.policy.facts is None and not reply.code:
            self.catalog.note_served(self.name)
        return replica, reply

    def tally(self, replica: Replica | None, version: Version, sent: float, answers: int) -> None:
        """Notes a sound reply, which the replica's statistics must show unless it is reloaded."""
        address, replied = "" if replica is None else replica.address, monotonic()
        self.timing.note_latency((replied - sent) / answers)
        if self.supervisor is None:
            self.note_reply(replica, version.name or "", version.generation, sent, replied, answers)
        else:
            self.supervisor.tally(self, address, version, sent, replied, answers)

    def note_reply(
        self,
        replica: Replica | None,
        version: str,
        generation: bytes,
        sent: float,
        replied: float,
        answers: int,
    ) -> None:
        """What `tally` comes to, in the process that polls."""
        self.timing.note_call("" if replica is None else replica.address, sent, replied, answers)
        # One of an old generation may have been counted before a known reload.
        if replica is not None and generation == self.policy.generation:
            replica.tally(self.name, version, sent)

    def note_misfit(self, kind: int, reason: Reason) -> None:
        self.misfits[kind] = reason
        if self.supervisor is not None:
            self.supervisor.note_misfit(self, kind, reason)
