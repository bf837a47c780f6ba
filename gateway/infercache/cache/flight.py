"""Identical calls share one fill. The table owns the fill, so no caller's leaving can end it."""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from typing import Any, Generic, TypeVar

from infercache.config.settings import Limits
from infercache.protocol.status import Reply, over_limit

T = TypeVar("T")


class Flight(Generic[T]):
    """One fill under way, and the calls that wait for it."""

    __slots__ = ("_ceiling", "_task", "_timer", "_waiters")

    def __init__(self, task: asyncio.Task[T], ceiling: float) -> None:
        self._task = task
        self._ceiling = ceiling
        self._timer: asyncio.TimerHandle | None = None
        self._waiters: dict[asyncio.Future[T | None], None] = {}

    @property
    def joinable(self) -> bool:
        """A fill that has hung must not hold its key for as long as callers keep coming."""
        return not self._task.done() and time.monotonic() < self._ceiling

    async def wait(self) -> T | None:
        """None if the fill was given up."""
        if self._task.done():
            return None if self._task.cancelled() else self._task.result()
        waiter = self._task.get_loop().create_future()
        self._waiters[waiter] = None
        try:
            result: T | None = await waiter
        finally:
            del self._waiters[waiter]
            if not self._waiters:
                self.leave_running()
        return result

    def leave_running(self) -> None:
        """With no one waiting, the fill goes on to its ceiling: its answer is still of use."""
        if self._timer is None and not self._task.done():
            delay = self._ceiling - time.monotonic()
            self._timer = self._task.get_loop().call_later(max(delay, 0), self._give_up)

    def land(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        for waiter in self._waiters:
            if waiter.done():
                continue
            if self._task.cancelled():
                waiter.set_result(None)
            elif error := self._task.exception():
                waiter.set_exception(error)
            else:
                waiter.set_result(self._task.result())

    def _give_up(self) -> None:
        self._timer = None
        if not self._waiters:
            self._task.cancel()


class Flights(Generic[T]):
    """The fills under way, by key, within their limits."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._bytes = 0
        self._by_key: dict[bytes, Flight[T]] = {}
        self._tasks: set[asyncio.Task[T]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def find(self, keys: Sequence[bytes]) -> dict[bytes, Flight[T]]:
        """The flights that can be joined for these keys."""
        flights = self._by_key
        return {key: flights[key] for key in keys if key in flights and flights[key].joinable}

    def refusal(self, size: int) -> Reply | None:
        """Fills outlive their callers, so the listener's limits do not bound them."""
        limits = self._limits
        if len(self._tasks) >= limits.queued_fills:
            return over_limit("queued_fills", f"{len(self._tasks)} misses wait for the upstream")
        if self._bytes + size > limits.bytes_in_flight:
            what = f"misses that wait for the upstream hold {self._bytes} bytes"
            return over_limit("bytes_in_flight", what)
        return None

    def start(self, keys: Sequence[bytes], fill: Coroutine[Any, Any, T], size: int) -> Flight[T]:
        """Later callers join this flight, even if an earlier one for a key is still out."""
        task = asyncio.create_task(fill)
        flight = Flight(task, time.monotonic() + self._limits.fill_time)
        for key in keys:
            self._by_key[key] = flight

        def landed(_: object) -> None:
            self._tasks.discard(task)
            self._bytes -= size
            for key in keys:
                if self._by_key.get(key) is flight:
                    del self._by_key[key]
            flight.land()

        self._tasks.add(task)
        self._bytes += size
        task.add_done_callback(landed)
        return flight

    async def drain(self, timeout: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)
        for task in self._tasks:
            task.cancel()
