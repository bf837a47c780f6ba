"""Learns how near a neighbour must be for its answer to be right often enough.

Every request with a neighbour is a record: its distance and, if it went upstream, whether the
neighbour was wrong. Records are ranked by distance. Misses show the error beyond the threshold, and
audits within it, so a record that was not checked borrows the error rate of those around it.

A threshold is safe if a strict confidence bound on the error within it meets the budget. That takes
many checks, so a looser bound will do if a curve through all the records strictly agrees: the many
errors beyond a threshold expose a lucky run within it.
"""

import math
import random

import numpy as np
from numpy.typing import NDArray

from infercache.config.reuse import Similar

Floats = NDArray[np.float64]

_STRICT_Z, _LOOSE_Z = 3.5, 1.28
"""The widths of the two bounds, in standard errors.

The strict one is large because many thresholds are tried, many times.
"""
_RECORDS = 16384
_MIN_REFIT_GAP, _MAX_REFIT_GAP = 32, 128
_NEWTON_STEPS = 10
_RIDGE = 0.1 * np.eye(2)
"""Keeps the curve finite when no record is wrong, or when distance tells them apart exactly."""
_STRATUM = 16
"""How many checked records share one error rate."""
_MIN_AUDIT_SHARE, _MAX_AUDIT_SHARE = 0.05, 0.6
_NEAREST_AUDITED = 0.3
_WRONG_ANSWERS_AUDITED = 6.0
"""At the full budget, about this many audits should differ among the records."""
_DRIFT_RATIO = 4.0
_DRIFT_EVIDENCE = 6.0
"""The log odds that the error is _DRIFT_RATIO times its budget, at which the past is dropped."""


class Threshold:
    """Holds the greatest distance at which one model's neighbours are served, fixed or learned."""

    def __init__(self, how: Similar, chance: random.Random | None = None) -> None:
        self._budget = how.max_error
        self._ceiling = how.max_distance or math.inf
        self._chance = chance or random.Random()
        self._distances = np.zeros(_RECORDS)
        self._wrong = np.zeros(_RECORDS)
        """For each record: 1 if the neighbour was wrong, 0 if right, and NaN if unchecked."""
        self._forget()

    def decide(self, distance: float, *, may_audit: bool) -> tuple[bool, bool]:
        """Returns whether to serve a neighbour at this distance, and whether to audit instead."""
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
        """Records whether the neighbour of a request that went upstream would have been right."""
        if self._budget is None:
            return
        if audited and self._has_drifted(agreed, self._budget):
            self._forget()
        self._record(distance, not agreed)

    def _forget(self) -> None:
        """Drops all records, and returns to the starting threshold."""
        self._count = 0
        self._refit_at = _MIN_REFIT_GAP
        self._drift = 0.0
        is_fixed = self._budget is None
        self.distance = self._ceiling if is_fixed else 0.0
        self._audit_share = _MIN_AUDIT_SHARE if is_fixed else _MAX_AUDIT_SHARE

    def _has_drifted(self, agreed: bool, budget: float) -> bool:
        """Adds an audit to a CUSUM test, and returns whether the error has risen past its budget.

        Without the test, old records would outweigh new ones for thousands of requests.
        """
        drifted = min(_DRIFT_RATIO * budget, (1 + budget) / 2)
        odds = (1 - drifted) / (1 - budget) if agreed else drifted / budget
        self._drift = max(0.0, self._drift + math.log(odds))
        return self._drift > _DRIFT_EVIDENCE

    def _record(self, distance: float, wrong: float) -> None:
        """Adds a record in place of the oldest, and fits the threshold again when that is due."""
        if self._budget is None:
            return
        at = self._count % _RECORDS
        self._distances[at], self._wrong[at] = distance, wrong
        self._count += 1
        if self._count == self._refit_at:
            self._refit_at += min(_MAX_REFIT_GAP, max(_MIN_REFIT_GAP, self._count // 32))
            self._refit(self._budget)

    def _refit(self, budget: float) -> None:
        """Sets the threshold to the greatest distance whose error bound meets the budget."""
        self.distance, self._audit_share = 0.0, _MAX_AUDIT_SHARE
        order = np.argsort(self._distances[: self._count])
        distances, wrong = self._distances[order], self._wrong[order]
        checked = np.flatnonzero(~np.isnan(wrong))
        strata = checked[: len(checked) // _STRATUM * _STRATUM].reshape(-1, _STRATUM)
        if not len(strata):
            return
        ends = strata[:, -1] + 1
        edges, middles = distances[ends - 1], distances[strata[:, _STRATUM // 2]]
        sizes = np.diff(ends, prepend=0).astype(float)
        safe = _error_bounds(wrong[strata].mean(axis=1), sizes, middles) <= budget
        # A threshold cannot fall between strata at one distance.
        safe[:-1] &= edges[:-1] < edges[1:]
        # What lies beyond the ceiling is never served, so it cannot make up for what is.
        safe &= edges <= edges[edges >= self._ceiling].min(initial=math.inf)
        if safe.any():
            last = np.flatnonzero(safe)[-1]
            self.distance = min(self._ceiling, max(float(edges[last]), math.ulp(0)))
            wanted = _WRONG_ANSWERS_AUDITED / budget / int(ends[last])
            self._audit_share = min(_MAX_AUDIT_SHARE, max(_MIN_AUDIT_SHARE, wanted))


def _error_bounds(rates: Floats, sizes: Floats, distances: Floats) -> Floats:
    """Returns, for each stratum, an upper bound on the error rate of all records up to its end."""
    served = np.cumsum(sizes)
    rate = np.cumsum(rates * sizes) / served
    checks = served**2 / np.cumsum(sizes**2 / _STRATUM)  # what the uneven sample is worth
    return np.minimum(
        _wilson_bound(rate, checks, _STRICT_Z),
        np.maximum(_wilson_bound(rate, checks, _LOOSE_Z), _curve_bound(rates, sizes, distances)),
    )


def _wilson_bound(rate: Floats, checks: Floats, z: float) -> Floats:
    """Returns the upper end of the Wilson score interval for a rate seen in `checks` trials."""
    spread = z**2 / checks
    margin = np.sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    return (rate + spread / 2 + margin) / (1 + spread)


def _curve_bound(rates: Floats, sizes: Floats, distances: Floats) -> Floats:
    """Returns upper bounds on the error rate, from a logistic regression on log distance.

    The bounds also allow for chance among the answers that are served.
    """
    logs = np.log(distances + distances[len(distances) // 2] / 100 + 1e-30)
    features = np.column_stack([np.ones_like(logs), (logs - logs.mean()) / (logs.std() + 1e-6)])
    weights = np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        fitted = (1 + np.tanh(features @ weights / 2)) / 2
        slopes = features.T * fitted * (1 - fitted)
        covariance = np.linalg.inv(_STRATUM * slopes @ features + _RIDGE)
        weights += covariance @ (_STRATUM * (rates - fitted) @ features - _RIDGE @ weights)
    errors, gradients = np.cumsum(fitted * sizes), np.cumsum(slopes * sizes, axis=1)
    variance = (covariance @ gradients * gradients).sum(axis=0) + errors
    bounds: Floats = (errors + _STRICT_Z * np.sqrt(variance)) / np.cumsum(sizes)
    return bounds
