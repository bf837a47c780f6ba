"""Cancels tasks reliably, even those that swallow a cancellation."""

import asyncio
from collections.abc import Collection
from typing import Any

_CANCEL_AGAIN_SECONDS = 0.01


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancels the tasks repeatedly until all have ended.

    Once is not enough, as redis-py can swallow a cancellation that arrives with a result. Tasks
    that join `tasks` meanwhile are cancelled too.
    """
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=_CANCEL_AGAIN_SECONDS)
