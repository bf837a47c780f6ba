"""A cacheable call, with its key."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from infercache.cache.outcome import Answer
from infercache.models.state import Model, Scope
from infercache.protocol.call import Call
from infercache.protocol.request import Request
from infercache.telemetry.outcomes import Reason


@dataclass(slots=True)
class Query:
    call: Call
    request: Request
    model: Model
    scope: Scope
    key: bytes
    source: "Source | None" = None

    @property
    def is_current(self) -> bool:
        """False once the model has changed, been purged or been suspended under the call."""
        scope = self.model.scope_for(self.request.envelope.version)
        usable = self.model.bypass in (None, Reason.SHADOW)
        return usable and scope is not None and scope.keyspace.digest == self.scope.keyspace.digest


Source = Callable[[Query], Awaitable[Answer]]
"""Computes a missing answer in the upstream's place."""
