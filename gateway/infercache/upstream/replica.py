"""One model server process: how it is doing, and what it has answered."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from enum import StrEnum
from time import monotonic

from infercache.protocol.status import Metadata, Reply
from infercache.telemetry.logs import log
from infercache.transport.methods import MODEL_INFER
from infercache.upstream.calls import UpstreamStream
from infercache.upstream.http_request import HttpRequest

Message = bytes | HttpRequest
"""What a replica is sent: a gRPC message, or an HTTP request."""


class Fault(StrEnum):
    """Why a replica is given no new calls, while another can take them."""

    UNREACHABLE = "unreachable"  # it refuses connections, or has not been reached yet
    UNHEALTHY = "unhealthy"  # its health check answers with an error, as while a model loads
    SILENT = "silent"  # its health check has no answer, so it is frozen or very busy
    FAILING = "failing"  # it passes its health check, but fails real calls that others serve


class Replica:
    """What balancing and verification know of a server, whichever protocol it speaks."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.reachable = False
        """Whether it is given new calls."""
        self.fault = Fault.UNREACHABLE
        """Why it is not, if it is not."""
        self.problem = ""
        """The same in words, for an operator."""
        self.out_since = self.answered_at = 0.0
        """When it was last taken out, and last began a reply, on the monotonic clock."""
        self.failures = self.successes = self.turns_to_skip = 0
        """Its latest run of failed or of successful calls, which `outliers.py` keeps."""
        self.in_flight = 0
        self.in_flight_elsewhere = 0
        """In a supervisor: its workers' calls."""
        self.connected_elsewhere = False
        """In a worker: whether the supervisor is connected to it, and no call here has failed."""
        self.unanswered = 0
        """Calls sent since its last reply, given up or not."""
        self.answered: dict[tuple[str, str], int] = {}
        """OK replies by model and version, to calls sent since the tally last restarted."""
        self.joined_at = 0.0
        self.takes_one_connection = False
        """Whether it serves one connection at a time, so an idle one would keep callers out."""
        self.on_disconnect: Callable[[], None] | None = None
        """Called when the server closes a connection that would have stayed open while it ran."""
        self._tally_since = 0.0

    def take_out(self, fault: Fault, problem: str) -> None:
        """Stops giving it new calls, and logs why."""
        if self.reachable or fault is not self.fault or not self.problem:
            self.out_since = monotonic()
            log.warning("replica is out", replica=self.address, why=str(fault), problem=problem)
        self.reachable, self.fault, self.problem = False, fault, problem

    def admit(self) -> None:
        """Starts giving it calls, for the first time or again."""
        if self.problem:
            log.info("replica is back", replica=self.address)
        self.reachable, self.fault, self.problem = True, Fault.UNREACHABLE, ""
        self.joined_at = monotonic()

    async def call(
        self,
        message: Message,
        metadata: Metadata,
        timeout: float | None,
        method: str = MODEL_INFER,
        *,
        repeatable: bool = False,
    ) -> Reply:
        """Makes a unary call. One that is `repeatable` is safe to send twice, or to give up.

        An HTTP response is returned as soon as its headers have come.
        """
        raise NotImplementedError

    async def connect(self) -> None:
        """Opens a connection for a later `stream`, or raises RpcError."""
        raise NotImplementedError

    async def stream(
        self, path: str, metadata: Metadata, timeout: float | None
    ) -> AbstractContextManager[UpstreamStream]:
        """Opens a streaming call, which is released when its context exits."""
        raise NotImplementedError

    @property
    def load(self) -> int:
        """How busy the replica is, in calls.

        Unanswered calls count, so that a frozen replica does not look idle once its callers have
        left.
        """
        return max(self.in_flight + self.in_flight_elsewhere, self.unanswered)

    @property
    def connected(self) -> bool:
        """Whether a connection to the replica is open, and has room for a call."""
        return False

    @property
    def may_hold_state(self) -> bool:
        """Whether a replica that is not reachable may still be the same process, with its state."""
        return self.connected or self.connected_elsewhere

    def tally(self, model: str, version: str, sent: float) -> None:
        """Counts an OK reply, which the replica's statistics must show unless it reloads."""
        if sent > self._tally_since:
            self.answered[model, version] = self.answered.get((model, version), 0) + 1

    def forget_tally(self, models: Collection[str]) -> None:
        """Drops the counts of these models' replies."""
        for key in [key for key in self.answered if key[0] in models]:
            del self.answered[key]

    def restart_tally(self) -> None:
        """Drops all counts of replies, and ignores replies to calls that are already sent."""
        self.answered.clear()
        self._tally_since = monotonic()

    def give_up_calls(self) -> None:
        """Ends as lost the calls in flight that may safely go to another replica."""

    def close(self) -> None:
        """Closes the replica's connections, if it holds any."""
