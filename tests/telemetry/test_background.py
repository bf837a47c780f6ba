"""Background work always ends when it is closed."""

import asyncio
import contextlib

from infercache.telemetry.background import Background


async def test_work_that_swallows_one_cancellation_does_not_hold_a_drain_up():
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    background = Background()
    task = background.spawn(stubborn())
    await asyncio.sleep(0)
    await background.close()
    assert task.cancelled()
