"""Spaces out a question to a server by what it costs that server to answer."""

from collections import deque

_LONGEST_REST_SECONDS = 600.0


class Pace:
    """Holds repeated work to a `share` of the time, counted in polls that are `period` apart."""

    def __init__(self, share: float, period: float) -> None:
        self._share = share
        self._period = period
        self._costs: deque[float] = deque(maxlen=3)
        self._rested = 0.0

    @property
    def cost(self) -> float:
        """The least of late, so that one stall does not pass for the price."""
        return min(self._costs, default=0.0)

    @property
    def is_due(self) -> bool:
        return self._rested >= min(max(self.cost / self._share, 1e-9), _LONGEST_REST_SECONDS)

    def tick(self) -> None:
        self._rested += self._period

    def spent(self, seconds: float) -> None:
        self._costs.append(max(seconds, 0.0))
        self._rested = 0.0
