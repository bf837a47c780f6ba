"""A call as every layer behind the front ends sees it, whichever protocol it came by."""

from time import monotonic
from typing import TYPE_CHECKING

from infercache.protocol.cache_control import CacheControl, cache_control_of
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.status import Metadata

if TYPE_CHECKING:
    from infercache.telemetry.access_log import CallRecord


class Call:
    """All that a caller sends beside its messages. Times are on the monotonic clock."""

    streams: bool = False
    """Whether the caller takes a body piece by piece, and will read or close one that it gets."""
    record: "CallRecord | None" = None
    """What the access log knows of a gRPC call, if there is an access log. A copy has none."""

    def __init__(
        self,
        method: str,
        metadata: Metadata,
        keyed: KeyedHeaders,
        control: CacheControl,
        started: float,
        deadline: float | None,
        peer: str,
    ) -> None:
        self.method = method
        self.metadata = metadata
        """The headers that go on to the upstream."""
        self.keyed = keyed
        self.control = control
        self.started = started
        self.deadline = deadline
        self.peer = peer
        """Names the client's host."""

    @staticmethod
    def on_behalf(metadata: Metadata) -> "Call":
        """Makes the call that a client with this metadata would, for the gateway's own use."""
        keyed, control = KeyedHeaders(metadata), cache_control_of(metadata)
        return Call("", metadata, keyed, control, monotonic(), None, "")

    def copy(self) -> "Call":
        times = self.started, self.deadline
        call = Call(self.method, self.metadata, self.keyed, self.control, *times, self.peer)
        call.streams = self.streams
        return call

    def keying(self, addresses: frozenset[bytes]) -> "Call":
        """Returns a copy of the call in whose key these client addresses count too."""
        call = self.copy()
        call.keyed = KeyedHeaders(self.metadata, addresses)
        return call

    def time_left(self) -> float | None:
        """Returns the seconds until the call's deadline, or None if it has none."""
        return None if self.deadline is None else max(0.0, self.deadline - monotonic())
