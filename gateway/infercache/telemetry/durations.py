"""A histogram of how long calls took, in plain numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Final

BOUNDS: Final[list[float]] = [
    *(0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0),
]


@dataclass(slots=True)
class Durations:
    """Counts calls by duration. A call that was not timed is counted as the last sample was."""

    _buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    _count: int = 0
    _seconds: float = 0.0
    _last_sample: float = 0.0

    def add(self, seconds: float, calls: int = 1) -> None:
        """Counts `calls` calls that each took `seconds`."""
        bucket = 0
        for bound in BOUNDS:  # compiled, this is quicker than `bisect`
            if seconds <= bound:
                break
            bucket += 1
        self._buckets[bucket] += calls
        self._count += calls
        self._seconds += seconds * calls

    def sample(self, seconds: float, counted: int) -> None:
        """Records a timed call, whose duration then stands for it and the untimed calls after it.

        `counted` is the number of calls so far, this call included.
        """
        self.catch_up(counted - 1)
        self._last_sample = seconds

    def catch_up(self, counted: int) -> None:
        """Counts the untimed calls at the last sample's duration, up to `counted` calls in all."""
        self.add(self._last_sample, counted - self._count)

    def take(self) -> tuple[list[int], float]:
        """Returns the buckets and the total seconds, and resets both to zero."""
        taken = self._buckets, self._seconds
        self._buckets, self._count, self._seconds = [0] * len(self._buckets), 0, 0.0
        return taken

    def absorb(self, buckets: list[int], seconds: float) -> None:
        """Adds the buckets and seconds that `take` returned in another process."""
        self._buckets = [own + more for own, more in zip(self._buckets, buckets, strict=True)]
        self._count += sum(buckets)
        self._seconds += seconds

    @staticmethod
    def merged(parts: Iterable["Durations"]) -> tuple[list[int], float]:
        """Sums histograms into cumulative buckets, ending with all calls, and total seconds."""
        parts = list(parts)
        buckets = map(sum, zip(*[part._buckets for part in parts], strict=True))
        return list(accumulate(buckets)), sum(part._seconds for part in parts)
