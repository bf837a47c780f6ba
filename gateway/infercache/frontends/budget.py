"""The bytes of requests and replies that the gateway holds for calls in flight."""

from collections.abc import Callable
from dataclasses import dataclass

from infercache.protocol.status import RpcError, over_limit
from infercache.shared_counters import Gauge


@dataclass(slots=True)
class ByteBudget:
    """Counts the bytes that all of a listener's connections hold, against their limit."""

    limit: int
    make_room: Callable[["Account", int], None]
    """Frees what it can for an account that needs this much more."""
    gauge: Gauge | None = None
    """If there is a gauge, the limit is for all workers together."""
    used: int = 0

    def has_room(self, size: int) -> bool:
        elsewhere = 0 if self.gauge is None else self.gauge.elsewhere()
        return self.used + elsewhere + size <= self.limit


@dataclass(slots=True)
class Account:
    """Counts one connection's part of a budget.

    A connection may hold at most half, so that it cannot starve the others.
    """

    budget: ByteBudget
    held: int = 0

    def add(self, size: int) -> None:
        """Charges `size` bytes, or refunds them if it is negative. No limit is checked."""
        self.held += size
        self.budget.used += size
        if size and self.budget.gauge is not None:
            self.budget.gauge.add(size)

    def check(self, more: int = 0) -> None:
        """Raises RpcError unless `more` bytes fit beside those held, if need be by making room."""
        budget = self.budget
        limit = budget.limit
        if self.held + more > limit // 2:
            what = f"this connection's calls hold over half of {limit} bytes"
            raise RpcError(over_limit("bytes_in_flight", what))
        if not budget.has_room(more):
            budget.make_room(self, more)
            if not budget.has_room(more):
                what = f"calls in flight hold over {limit} bytes"
                raise RpcError(over_limit("bytes_in_flight", what))
