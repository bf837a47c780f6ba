"""Counts what became of each inference. Nothing else adds to these counters."""

from functools import partial
from time import monotonic
from typing import Final

from infercache.cache.growing import Reader
from infercache.cache.plan import Mode, Plan, Query, Role
from infercache.models.state import Model
from infercache.protocol.outcome import Outcome, Reason, Status

_TIME_EVERY: Final = 31
"""Timing every hit would slow it. A prime, so as not to fall in step with a client's batches."""
_SERVED_AFTER_A_MISS: Final = (Status.COALESCED, Status.STALE, Status.SIMILAR)


def count(plan: Plan, outcome: Outcome, role: Role, waited: bool) -> None:
    """Counts a call. A step or an embedding counts as a lookup of its model, but not as a call."""
    counts = plan.model.counts
    rest = None if outcome.http is None else outcome.http.rest
    if role is Role.CLIENT and isinstance(rest, Reader) and rest.is_open:
        # Only its end shows whether it was stored, and a counter cannot be taken back.
        seconds = monotonic() - plan.call.started
        rest.report = partial(_count_streamed, plan, outcome.status, outcome.reason, seconds)
    elif role is Role.CLIENT:
        label = outcome.status, outcome.reason or ""
        counts.calls[label] = calls = counts.calls[label] + 1
        if waited:
            counts.durations[label].add(monotonic() - plan.call.started)
        elif calls % _TIME_EVERY == 1:
            counts.durations[label].sample(monotonic() - plan.call.started, calls)
    if not isinstance(plan, Query):
        return
    if plan.mode is Mode.SHADOW:
        if outcome.reason is Reason.SHADOW and not plan.call.control.only_if_cached:
            counts.shadow.lookups += len(plan.keys)
            counts.shadow.hits += outcome.answers_saved
            counts.shadow.seconds_saved += outcome.seconds_saved
        return
    lookups, by_steps = plan.version.counts, bool(outcome.via) and "steps" in outcome.via
    lookups.answers_saved += outcome.answers_saved
    lookups.seconds_saved += outcome.seconds_saved
    if outcome.tokens and outcome.status is not Status.MISS:
        lookups.tokens_saved += outcome.tokens
    if outcome.status is Status.HIT and not by_steps:
        lookups.hits += 1
        lookups.hit_seconds += outcome.lookup_seconds
    else:
        lookups.misses += 1
        lookups.miss_seconds += outcome.lookup_seconds
        lookups.insert_seconds += outcome.insert_seconds
        # Not one that steps or another gateway answered: they have counted it.
        if outcome.reason is not Reason.INEXACT and not by_steps:
            lookups.misses_served += outcome.status in _SERVED_AFTER_A_MISS and not outcome.failed
    if outcome.rows_hit is not None:
        counts.rows += len(plan.keys)
        counts.rows_hit += outcome.rows_hit


def count_relayed(model: Model, reason: Reason) -> None:
    """Counts a request that is relayed on a stream. It is not timed: it may have many replies."""
    model.counts.calls[Status.BYPASS, reason] += 1


def _count_streamed(
    plan: Plan, status: Status, at_first: Reason | None, seconds: float, at_last: Reason | None
) -> None:
    """Counts a call whose response has been streamed. `seconds` is how long its head took."""
    counts, label = plan.model.counts, (status, at_last or at_first or "")
    counts.calls[label] += 1
    counts.durations[label].add(seconds)
