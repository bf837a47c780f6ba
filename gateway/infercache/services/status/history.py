"""Samples each model's recent hits and lookups from the counters, away from any call's path."""

import math
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from infercache.protocol.outcome import Status
from infercache.telemetry.counters import Counters

SAMPLE_SECONDS = 5.0
SAMPLES = 360
COLUMNS = 30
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
class _Series:
    """One model's counts in each interval, oldest first, and its totals at the latest sample."""

    totals: Tally = field(default_factory=lambda: Tally(0, 0))
    hits: "array[int]" = field(default_factory=lambda: array("I"))
    lookups: "array[int]" = field(default_factory=lambda: array("I"))


@dataclass
class History:
    """Keeps the samples behind each model's chart, at eight bytes each."""

    _counters: Counters
    _series: dict[str, _Series] = field(default_factory=dict)
    _taken: int = 0

    async def sample(self) -> None:
        """Appends each model's hits and lookups since the last sample."""
        self._taken += 1
        for name, counts in self._counters.models.items():
            now = Tally.of(counts.calls_by_status())
            if not now.lookups:
                continue
            series = self._series.setdefault(name, _Series())
            series.hits.append(now.hits - series.totals.hits)
            series.lookups.append(now.lookups - series.totals.lookups)
            series.totals = now
            del series.hits[:-SAMPLES], series.lookups[:-SAMPLES]

    @property
    def samples_per_column(self) -> int:
        """How many samples each column of a chart sums, so that `COLUMNS` hold all there are."""
        return max(1, math.ceil(min(self._taken, SAMPLES) / COLUMNS))

    def columns_of(self, model: str) -> list[Tally]:
        """Returns the counts in each of a model's `COLUMNS` columns, oldest first."""
        series, width = self._series.get(model) or _Series(), self.samples_per_column
        # The last column may still be filling. That keeps each sample in its column as time passes.
        end = len(series.hits) + -self._taken % width
        starts = range(end - COLUMNS * width, end, width)
        spans = [slice(max(0, start), max(0, start + width)) for start in starts]
        return [Tally(sum(series.hits[span]), sum(series.lookups[span])) for span in spans]
