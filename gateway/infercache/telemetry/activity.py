"""Sums the calls in flight and the tiers' figures, over this process and its workers' reports."""

from collections.abc import Callable, Iterable, Sequence
from operator import add
from typing import NamedTuple

from infercache_backends.tiers.slow import SlowTier, TierCounts, TierLevels


class InFlight(NamedTuple):
    """How many calls, bytes and fills are in flight."""

    calls: int = 0
    bytes: int = 0
    fills: int = 0


class Activity:
    """Adds the workers' figures to this process's own."""

    def __init__(self, own: Callable[[], InFlight], tiers: Sequence[SlowTier]) -> None:
        self._own = own
        self._tiers = tiers
        self._counted = {tier.name: TierCounts() for tier in tiers}
        self._in_flight: dict[int, InFlight] = {}
        self._levels: dict[int, dict[str, TierLevels]] = {}

    def in_flight(self) -> InFlight:
        return InFlight(*_sums([self._own(), *self._in_flight.values()]))

    def tier_counts(self) -> dict[str, TierCounts]:
        return {t.name: TierCounts(*_sums([t.counts, self._counted[t.name]])) for t in self._tiers}

    def tier_levels(self) -> dict[str, TierLevels]:
        return {
            t.name: TierLevels(*_sums([t.levels, *(w[t.name] for w in self._levels.values())]))
            for t in self._tiers
        }

    def note(
        self,
        worker: int,
        in_flight: InFlight,
        levels: dict[str, TierLevels],
        counted: dict[str, TierCounts],
    ) -> None:
        """Records a worker's report. `counted` is what it has counted since its last report."""
        self._in_flight[worker], self._levels[worker] = in_flight, levels
        for name, more in counted.items():
            self._counted[name] = TierCounts(*map(add, self._counted[name], more))

    def forget(self, worker: int) -> None:
        """Drops the levels of a worker that has ended. Its counts stay in the totals."""
        self._in_flight.pop(worker, None)
        self._levels.pop(worker, None)


def _sums(rows: Iterable[Iterable[int]]) -> list[int]:
    """Adds up rows of numbers, column by column."""
    return [sum(column) for column in zip(*rows, strict=True)]
