"""Identical calls share one fill, which belongs to this table and not to any of them.

A fill has no deadline, so the table ends those that nobody waits for. A few for each model run on,
so that a model slower than its clients' timeout still gets cached. The rest are cancelled upstream,
just as their callers' own calls would have been.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from time import monotonic
from typing import Any, Final, Generic, TypeVar

from infercache.config.settings import Limits
from infercache.eager import EagerTask, all_ended
from infercache.models.fair_limit import FairLimit
from infercache.models.state import Model
from infercache.protocol.status import Reply, over_limit
from infercache.shared_counters import Gauge
from infercache.telemetry.logs import log

T = TypeVar("T")

_REFRESHES_PER_MODEL: Final = 32
_OVERDUE: Final = 3.0
"""A flight that a caller has given up on looks stuck after this many times its usual time."""


class Flight(Generic[T]):
    """One fill under way, and the calls that wait for it."""

    def __init__(
        self, model: Model, keys: Sequence[bytes], task: EagerTask[T], started: float
    ) -> None:
        self.model = model
        self.keys = keys
        self.task = task
        self.started = started
        self.launched_at = monotonic()
        """As `started`, on the clock that timers follow."""
        self.waiters: dict[asyncio.Future[T | None], None] = {}
        self.was_left = False
        self.timer: asyncio.TimerHandle | None = None


class Flights(Generic[T]):
    """The fills under way, by key, within their limits."""

    def __init__(
        self, limits: Limits, room: FairLimit, abandoned: Gauge | None, clock: Callable[[], float]
    ) -> None:
        self._abandoned_gauge = abandoned
        self._fill_time = limits.fill_time
        self._most_abandoned = limits.abandoned_fills
        self._room = room
        self._clock = clock
        self._by_key: dict[bytes, Flight[T]] = {}
        self._by_task: dict[EagerTask[T], Flight[T]] = {}
        self._abandoned: dict[str, set[Flight[T]]] = defaultdict(set)
        self._refreshes: dict[str, set[Flight[T]]] = defaultdict(set)

    def __len__(self) -> int:
        return len(self._by_task)

    def find(self, key: bytes) -> Flight[T] | None:
        """A fill that has hung must not hold its key for as long as callers keep coming."""
        flight = self._by_key.get(key)
        if flight is None or flight.task.cancelling():
            return None
        usual = flight.model.timing.latency * len(flight.keys)
        if flight.was_left and 0 < _OVERDUE * usual < self._clock() - flight.started:
            return None
        return flight if monotonic() - flight.launched_at < self._fill_time else None

    def refusal(self, model: Model) -> Reply | None:
        if self._room.admits(model.name, 1):
            return None
        what = f"{self._room.used_by(model.name)} misses of this model wait for the upstream"
        return over_limit("queued_fills", f"{what}, and {self._room.used} in all")

    def launch(
        self, model: Model, keys: Sequence[bytes], fill: Coroutine[Any, Any, T]
    ) -> Flight[T]:
        """Later callers join this flight, even if an earlier one for a key is still out."""
        task = EagerTask(fill, asyncio.get_running_loop())
        flight = self._by_task[task] = Flight(model, keys, task, self._clock())
        for key in keys:
            self._by_key[key] = flight
        self._room.add(model.name, 1)
        task.start(self._land)
        return flight

    def may_refresh(self, model: Model) -> bool:
        """No caller waits for a refresh, so nothing else would stop them filling its queue."""
        under_way = len(self._refreshes.get(model.name, ()))
        return under_way < _REFRESHES_PER_MODEL and self._room.admits(model.name, 1)

    def leave_refreshing(self, flight: Flight[T]) -> None:
        if not flight.task.done():
            self._refreshes[flight.model.name].add(flight)
            self._time(flight)

    async def wait(self, flight: Flight[T]) -> T | None:
        """None if the fill was given up, or raised."""
        if flight.task.done():
            return flight.task.result
        waiter: asyncio.Future[T | None] = flight.task.get_loop().create_future()
        flight.waiters[waiter] = None
        if flight.was_left:
            self._reclaim(flight)
        try:
            return await waiter
        finally:
            del flight.waiters[waiter]
            if not flight.task.done():
                self._leave(flight)

    async def close(self) -> None:
        for task in self._by_task:
            task.cancel()
        await all_ended(self._by_task)

    def _leave(self, flight: Flight[T]) -> None:
        flight.was_left = True
        if flight.waiters:
            return
        self._time(flight)
        if flight not in self._refreshes.get(flight.model.name, ()):
            self._abandon(flight)

    def _abandon(self, flight: Flight[T]) -> None:
        name, gauge, elsewhere = flight.model.name, self._abandoned_gauge, 0
        abandoned = self._abandoned[name]
        if gauge is not None:
            gauge.add(int(flight not in abandoned), name)
            elsewhere = gauge.elsewhere(name)
        abandoned.add(flight)
        if len(abandoned) + elsewhere > self._most_abandoned:
            youngest = max(abandoned, key=lambda each: each.launched_at)  # has most left to do
            self._reclaim(youngest)
            youngest.task.cancel()

    def _reclaim(self, flight: Flight[T]) -> None:
        """It no longer counts as abandoned."""
        if _discard(self._abandoned, flight) and self._abandoned_gauge is not None:
            self._abandoned_gauge.add(-1, flight.model.name)

    def _time(self, flight: Flight[T]) -> None:
        """Has it cancelled at `fill_time`, unless somebody is waiting by then."""

        def give_up() -> None:
            flight.timer = None
            if not flight.waiters:
                flight.task.cancel()

        if flight.timer is None:
            left = max(0.0, flight.launched_at + self._fill_time - monotonic())
            flight.timer = flight.task.get_loop().call_later(left, give_up)

    def _land(self, task: EagerTask[T]) -> None:
        flight = self._by_task.pop(task)
        self._room.add(flight.model.name, -1)
        for key in flight.keys:
            if self._by_key.get(key) is flight:
                del self._by_key[key]
        if flight.timer is not None:
            flight.timer.cancel()
            flight.timer = None
        self._reclaim(flight)
        _discard(self._refreshes, flight)
        if task.error is not None:
            log.error("a fill failed unexpectedly", model=flight.model.name, exc_info=task.error)
        for waiter in flight.waiters:
            if not waiter.done():
                waiter.set_result(task.result)


def _discard(by_model: dict[str, set[Flight[T]]], flight: Flight[T]) -> bool:
    """Whether it was there."""
    if (
        not by_model
        or (flights := by_model.get(flight.model.name)) is None
        or flight not in flights
    ):
        return False
    flights.remove(flight)
    if not flights:
        del by_model[flight.model.name]
    return True
