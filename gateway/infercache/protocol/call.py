"""A call as every layer behind the front ends sees it, whichever protocol it came by."""

import time
from dataclasses import dataclass

from infercache.protocol.cache_control import CacheControl, cache_control_of
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.status import Metadata


@dataclass(slots=True)
class Call:
    """All that a caller sends beside its messages. Times are on the monotonic clock."""

    method: str
    metadata: Metadata
    """The headers that go on to the upstream."""
    keyed: KeyedHeaders
    control: CacheControl
    started: float
    deadline: float | None
    peer: str
    """Names the client's host."""

    @staticmethod
    def on_behalf(metadata: Metadata) -> "Call":
        """The call that a client with this metadata would make, for the gateway to make itself."""
        keyed, control = KeyedHeaders(metadata), cache_control_of(metadata)
        return Call("", metadata, keyed, control, time.monotonic(), None, "")

    def time_left(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())
