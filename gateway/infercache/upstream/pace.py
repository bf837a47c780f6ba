"""Spaces out a repeated call to a server by how long the server takes to answer it."""

from collections import deque

_LONGEST_REST_SECONDS = 600.0


class Pace:
    """Limits repeated work to a `share` of the time, counted in polls that are `period` apart."""

    def __init__(self, share: float, period: float) -> None:
        self._share = share
        self._period = period
        self._costs: deque[float] = deque(maxlen=3)
        self._rested = 0.0

    @property
    def cost(self) -> float:
        """The shortest of the last few durations, so that one stall is not taken for the norm."""
        return min(self._costs, default=0.0)

    @property
    def is_due(self) -> bool:
        """Whether enough time has passed to do the work again."""
        return self._rested >= min(max(self.cost / self._share, 1e-9), _LONGEST_REST_SECONDS)

    def tick(self) -> None:
        """Counts the time of one poll as passed."""
        self._rested += self._period

    def spent(self, seconds: float) -> None:
        """Records that the work was just done, and took this long."""
        self._costs.append(max(seconds, 0.0))
        self._rested = 0.0
