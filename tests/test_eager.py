"""An eager task starts at once, and is otherwise to asyncio what its own tasks are."""

import asyncio
from contextvars import ContextVar

import pytest

from infercache.eager import EagerTask, all_ended


def started(coroutine):
    task = EagerTask(coroutine, asyncio.get_running_loop())
    task.start(lambda _: None)
    return task


async def test_it_runs_at_once_as_the_current_task_in_a_context_of_its_own():
    variable, starter = ContextVar("variable", default="outer"), asyncio.current_task()

    async def look():
        before = variable.get()
        variable.set("inner")
        return asyncio.current_task(), before

    task = started(look())
    assert task.result == (task, "outer")
    assert (asyncio.current_task(), variable.get()) == (starter, "outer")


async def test_timeouts_and_yields_work_inside_it():
    async def wait():
        await asyncio.sleep(0)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        return await asyncio.gather(asyncio.sleep(0, "a"), asyncio.sleep(0, "b"))

    task = started(wait())
    await all_ended([task])
    assert (task.result, task.cancelling()) == (["a", "b"], 0)


@pytest.mark.parametrize("when", ["waiting", "woken", "running"])
async def test_a_cancellation_is_never_lost(when):
    future, cleaned = asyncio.get_running_loop().create_future(), []

    async def wait():
        try:
            if when == "running":
                asyncio.current_task().cancel()
            await future
            return "finished"
        finally:
            cleaned.append(True)

    task = started(wait())
    if when == "woken":
        future.set_result(None)
    if when != "running":
        assert task.cancel()
    await all_ended([task])
    assert (task.result, task.error, cleaned, task.cancel()) == (None, None, [True], False)


async def test_an_error_is_kept():
    async def fail():
        await asyncio.sleep(0)
        raise KeyError("why")

    task = started(fail())
    await all_ended([task])
    assert isinstance(task.error, KeyError)
