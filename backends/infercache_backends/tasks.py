"""Ends tasks for certain."""

import asyncio
from collections.abc import Collection
from typing import Any

_CANCEL_AGAIN_SECONDS = 0.01


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancels until it takes: redis-py can swallow a cancellation that meets a result.

    Tasks that join `tasks` meanwhile are ended too.
    """
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=_CANCEL_AGAIN_SECONDS)
