"""Stops calling a store that keeps failing, and tries it again now and then."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

_FAILURES_TO_OPEN = 3
_RETRY_SECONDS = 1.0


@dataclass
class Breaker:
    """A circuit breaker: it opens after a run of failures, and closes at the first success."""

    _on_change: Callable[[str], None]
    """Called with the problem when the breaker opens, and with "" when it closes."""
    _clock: Callable[[], float] = time.monotonic
    is_open: bool = False
    _in_a_row: int = 0
    _retry_at: float = 0.0

    def retry_is_due(self) -> bool:
        """Whether to try the store again now. True at most once a second, and only while open."""
        if not self.is_open or self._clock() < self._retry_at:
            return False
        self._retry_at = self._clock() + _RETRY_SECONDS
        return True

    def succeeded(self) -> None:
        self._in_a_row = 0
        if self.is_open:
            self.is_open = False
            self._on_change("")

    def failed(self, problem: str) -> None:
        self._in_a_row += 1
        self._retry_at = self._clock() + _RETRY_SECONDS
        if self._in_a_row >= _FAILURES_TO_OPEN and not self.is_open:
            self.is_open = True
            self._on_change(problem)


@dataclass
class Breakers:
    """A breaker for each failing shard of a store, so that losing one costs only its share."""

    _on_change: Callable[[str], None]
    failures: int = 0
    _failing: dict[str, tuple[Breaker, bytes]] = field(default_factory=dict)
    """Each failing shard's breaker, and a key that the shard failed on."""

    @property
    def is_open(self) -> bool:
        """Whether any shard's breaker is open."""
        return any(breaker.is_open for breaker, _ in self._failing.values())

    def stops(self, shard: str) -> bool:
        """Whether this shard's breaker is open."""
        return shard in self._failing and self._failing[shard][0].is_open

    def retry_is_due(self, shard: str) -> bool:
        return shard in self._failing and self._failing[shard][0].retry_is_due()

    def failed_keys(self) -> dict[str, bytes]:
        """Returns a key of each failing shard, with which the shard can be probed."""
        return {shard: key for shard, (_, key) in self._failing.items()}

    def succeeded(self, shard: str) -> None:
        if shard in self._failing:
            self._failing.pop(shard)[0].succeeded()

    def failed(self, shard: str, key: bytes, problem: str) -> None:
        self.failures += 1
        breaker, _ = self._failing.setdefault(shard, (Breaker(self._on_change), key))
        breaker.failed(f"{shard}: {problem}" if shard else problem)
