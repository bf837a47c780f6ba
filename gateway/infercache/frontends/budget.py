"""The bytes of requests and replies that the gateway holds for calls in flight."""

from dataclasses import dataclass

from infercache.protocol.status import RpcError, over_limit


@dataclass(slots=True)
class ByteBudget:
    """What all of a listener's connections hold, and may."""

    limit: int
    used: int = 0


@dataclass(slots=True)
class Account:
    """One connection's part of a budget: at most half, so that it starves no other."""

    _budget: ByteBudget
    _held: int = 0

    def add(self, size: int) -> None:
        self._held += size
        self._budget.used += size

    def check(self, more: int = 0) -> None:
        """Raises RpcError if what is held, and `more`, is too much."""
        limit = self._budget.limit
        if self._budget.used + more > limit:
            what = f"calls in flight hold over {limit} bytes"
            raise RpcError(over_limit("bytes_in_flight", what))
        if self._held + more > limit // 2:
            what = f"this connection's calls hold over half of {limit} bytes"
            raise RpcError(over_limit("bytes_in_flight", what))
