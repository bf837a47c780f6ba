"""Samples each model's recent hit ratio from the counters, away from any call's path."""

import math
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from infercache.protocol.outcome import Status
from infercache.telemetry.counters import Counters

SAMPLE_SECONDS = 5.0
SAMPLES = 360
_RAN_THE_MODEL = (Status.MISS, Status.PARTIAL)


class Tally(NamedTuple):
    """The two counts behind a hit ratio."""

    hits: int
    """Calls answered without an upstream call of their own."""
    lookups: int

    @classmethod
    def of(cls, calls_by_status: Mapping[str, int]) -> "Tally":
        """Counts the hits and the lookups among calls. A bypass is not a lookup."""
        lookups = sum(calls_by_status.values()) - calls_by_status.get(Status.BYPASS, 0)
        misses = sum(calls_by_status.get(status, 0) for status in _RAN_THE_MODEL)
        return cls(lookups - misses, lookups)

    @property
    def ratio(self) -> float:
        """The hit ratio, or NaN without lookups."""
        return self.hits / self.lookups if self.lookups else math.nan


@dataclass
class History:
    """Keeps the samples behind each model's chart, at four bytes each."""

    _counters: Counters
    _last: dict[str, Tally] = field(default_factory=dict)
    _ratios: "dict[str, array[float]]" = field(default_factory=dict)

    async def sample(self) -> None:
        """Appends each model's hit ratio since the last sample."""
        for name, counts in self._counters.models.items():
            now = Tally.of(counts.calls_by_status())
            if not now.lookups:
                continue
            before, self._last[name] = self._last.get(name, Tally(0, 0)), now
            ratios = self._ratios.setdefault(name, array("f"))
            ratios.append(Tally(now.hits - before.hits, now.lookups - before.lookups).ratio)
            del ratios[:-SAMPLES]

    def of(self, model: str) -> Sequence[float]:
        """Returns a model's samples, oldest first. NaN marks an interval without lookups."""
        return self._ratios.get(model, ())
