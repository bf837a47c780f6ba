"""Learns how near a neighbour must be for its answer to be right often enough.

Every request with a neighbour is a record: its distance and, if it went upstream, whether the
neighbour was wrong. Records are ranked by distance. Misses show the error beyond the threshold, and
audits within it, so a record that was not checked borrows the error rate of those around it.
"""

import math
import random

import numpy as np
from numpy.typing import NDArray

from infercache.config.reuse import Similar

_Z = 1.96
"""One-sided 97.5% confidence."""
_RECORDS = 16384
_REFIT_EVERY = 32
_STRATUM = 16
"""Checked records that share one error rate."""
_MIN_AUDIT_SHARE, _MAX_AUDIT_SHARE = 0.05, 0.6
_NEAREST_AUDITED = 0.3
_WRONG_ANSWERS_AUDITED = 8.0
"""At the full budget, about this many audits should differ among the records."""
_DRIFT_RATIO = 4.0
_DRIFT_EVIDENCE = 6.0
"""The log odds that the error is _DRIFT_RATIO times its budget, at which the past is dropped."""


class Threshold:
    def __init__(self, how: Similar, chance: random.Random | None = None) -> None:
        self._budget = how.max_error
        self._ceiling = how.max_distance or math.inf
        self._chance = chance or random.Random()
        self._distances = np.zeros(_RECORDS)
        self._wrong = np.zeros(_RECORDS)
        """1, 0, or NaN for a neighbour that was served unchecked."""
        self._forget()

    def decide(self, distance: float, *, may_audit: bool) -> tuple[bool, bool]:
        """Whether to serve the neighbour; and if not, whether that is only for an audit."""
        if not self.distance or distance > self.distance:
            return False, False
        # Wrong neighbours are mostly the farthest, so that is where an audit tells most.
        nearness = _NEAREST_AUDITED + (1 - _NEAREST_AUDITED) * (distance / self.distance) ** 2
        if may_audit and self._chance.random() < self._audit_share * (
            nearness if self._budget else 1
        ):
            return False, True
        self._record(distance, math.nan)
        return True, False

    def observe(self, distance: float, *, agreed: bool, audited: bool) -> None:
        """Whether the neighbour of a request that went upstream would have been right."""
        if self._budget is None:
            return
        if audited and self._has_drifted(agreed, self._budget):
            self._forget()
        self._record(distance, not agreed)

    def _forget(self) -> None:
        self._count = 0
        self._drift = 0.0
        is_fixed = self._budget is None
        self.distance = self._ceiling if is_fixed else 0.0
        self._audit_share = _MIN_AUDIT_SHARE if is_fixed else _MAX_AUDIT_SHARE

    def _has_drifted(self, agreed: bool, budget: float) -> bool:
        """A CUSUM test: old records would outweigh new ones for thousands of requests."""
        drifted = min(_DRIFT_RATIO * budget, (1 + budget) / 2)
        odds = (1 - drifted) / (1 - budget) if agreed else drifted / budget
        self._drift = max(0.0, self._drift + math.log(odds))
        return self._drift > _DRIFT_EVIDENCE

    def _record(self, distance: float, wrong: float) -> None:
        if self._budget is None:
            return
        self._distances[self._count % _RECORDS], self._wrong[self._count % _RECORDS] = (
            distance,
            wrong,
        )
        self._count += 1
        if not self._count % _REFIT_EVERY:
            self._refit(self._budget)

    def _refit(self, budget: float) -> None:
        size = min(self._count, _RECORDS)
        order = np.argsort(self._distances[:size], kind="stable")
        distances, wrong = self._distances[order], self._wrong[order]
        ends, bounds = _error_bounds(wrong)
        # A threshold cannot fall between records at one distance.
        apart = distances[ends - 1] < distances[np.minimum(ends, size - 1)]
        safe = np.flatnonzero((bounds <= budget) & (apart | (ends == size)))
        if not len(safe):
            self.distance, self._audit_share = 0.0, _MAX_AUDIT_SHARE
            return
        served = ends[safe[-1]]
        self.distance = min(self._ceiling, max(float(distances[served - 1]), math.ulp(0)))
        wanted = _WRONG_ANSWERS_AUDITED / budget / served
        self._audit_share = min(_MAX_AUDIT_SHARE, max(_MIN_AUDIT_SHARE, wanted))


def _error_bounds(wrong: NDArray[np.float64]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """For each stratum, where it ends, and a bound on the error of all records up to there."""
    checked = np.flatnonzero(~np.isnan(wrong))
    strata = len(checked) // _STRATUM
    grouped = checked[: strata * _STRATUM].reshape(strata, _STRATUM)
    ends = grouped[:, -1] + 1
    sizes = np.diff(ends, prepend=0)
    rate = np.cumsum(wrong[grouped].mean(axis=1) * sizes) / ends
    effective = ends.astype(float) ** 2 / np.cumsum(sizes.astype(float) ** 2 / _STRATUM)
    # Wilson's bound, with the number of checks that the uneven sample is worth.
    spread = _Z**2 / effective
    upper = (rate + spread / 2 + np.sqrt(spread * rate * (1 - rate) + spread**2 / 4)) / (1 + spread)
    return ends, upper
