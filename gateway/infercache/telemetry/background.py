"""Runs work in the background, where a failure is logged instead of lost."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from infercache.telemetry.logs import log
from infercache_backends.tasks import cancel_all

T = TypeVar("T")


class Background:
    """A set of tasks that are awaited or cancelled together."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a task, and keeps it until it ends."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def every(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        """Repeats `work`, with a pause before each round. A failed round does not stop the next."""

        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds)
                try:
                    await work()
                except Exception:
                    log.exception("background work failed")

        self.spawn(repeat())

    async def settle(self) -> None:
        """Waits for every task to end. It never returns if `every` was used on this set."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        await cancel_all(self._tasks)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background work failed", exc_info=error)
