"""A task that starts at once, for the coroutines that every miss and relayed call runs.

asyncio's own waits a turn of the loop to start and another to report its end, and costs as much as
all the rest of a miss's bookkeeping. This one follows asyncio's rules for third-party tasks, so
timeouts and cancellation work inside it as usual.
"""

import asyncio
from asyncio import current_task
from asyncio.tasks import _enter_task, _leave_task
from collections.abc import Callable, Coroutine, Iterable
from contextvars import copy_context
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class EagerTask(Generic[T]):
    """Runs a coroutine as a task whose first step is taken inside `start`.

    The task ends with a `result`, an `error`, or neither if it was cancelled.
    """

    result: T | None = None
    error: Exception | None = None
    _is_done: bool = False
    _cancels: int = 0
    _must_cancel: bool = False
    _awaited: Any = None

    def __init__(self, coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._coroutine = coroutine
        self._context = copy_context()
        self._on_end: list[Callable[[EagerTask[T]], None]] = []

    def start(self, on_end: Callable[["EagerTask[T]"], None]) -> None:
        """Runs the coroutine until it first waits, and calls `on_end` when it has ended.

        `on_end` may be called before this returns.
        """
        self._on_end.append(on_end)
        if (starter := current_task(self._loop)) is None:
            self._context.run(self._step)
            return
        _leave_task(self._loop, starter)
        try:
            self._context.run(self._step)
        finally:
            _enter_task(self._loop, starter)

    def ended(self) -> asyncio.Future[None]:
        """Returns a future that is done when the task ends. The task must still be running."""
        future: asyncio.Future[None] = self._loop.create_future()
        self._on_end.append(lambda _: None if future.done() else future.set_result(None))
        return future

    def cancel(self, msg: object = None) -> bool:
        if not self._is_done:
            self._cancels += 1
            self._must_cancel = self._awaited is None or not self._awaited.cancel()
        return not self._is_done

    def cancelling(self) -> int:
        return self._cancels

    def uncancel(self) -> int:
        self._cancels = max(0, self._cancels - 1)
        return self._cancels

    def done(self) -> bool:
        return self._is_done

    def get_loop(self) -> asyncio.AbstractEventLoop:
        return self._loop

    def _step(self, _finished: object = None) -> None:
        """Runs the coroutine to its next wait, or to its end and the `on_end` callbacks."""
        this: Any = self
        must_cancel, self._must_cancel, self._awaited = self._must_cancel, False, None
        _enter_task(self._loop, this)
        try:
            if must_cancel:
                self._wait_for(self._coroutine.throw(asyncio.CancelledError()))
            else:
                self._wait_for(self._coroutine.send(None))
            return
        except StopIteration as stop:
            self.result = stop.value
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self.error = error
        finally:
            _leave_task(self._loop, this)
        self._is_done = True
        while self._on_end:
            self._on_end.pop()(self)

    def _wait_for(self, future: Any) -> None:
        """Schedules the next step for when the future that the coroutine awaits is done."""
        if future is None:  # it only yields its turn
            self._loop.call_soon(self._step, context=self._context)
            return
        future._asyncio_future_blocking = False
        future.add_done_callback(self._step, context=self._context)
        self._awaited = future
        if self._must_cancel and future.cancel():
            self._must_cancel = False


async def all_ended(tasks: Iterable[EagerTask[Any]]) -> None:
    """Waits until every task has ended. All of them must still be running."""
    await asyncio.gather(*[task.ended() for task in tasks])
