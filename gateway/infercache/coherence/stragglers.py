"""Asks replicas for verification, without letting one that has frozen hold the others up."""

import asyncio
from collections.abc import Coroutine, Mapping
from time import monotonic
from typing import Any

from infercache.cache.asking import completed
from infercache.cache.plan import Query
from infercache.config.settings import Limits
from infercache.protocol.status import Reply
from infercache.upstream.replica import Replica

_LEAST_GRACE_SECONDS = 2.0
_TIMES_THE_FIRST = 10


async def ask_replica(query: Query, replica: Replica, limits: Limits) -> Reply:
    """Sends a query's request to one replica, as its caller would, and returns the whole reply."""
    message = query.api.message(query.request, query.model)
    reply = await replica.call(message, query.call.metadata, limits.fill_time, repeatable=True)
    return await completed(reply, limits.message_size, limits.fill_time)


async def without_stragglers(
    calls: Mapping[Replica, Coroutine[Any, Any, Reply]],
) -> dict[Replica, Reply]:
    """Awaits calls to replicas. Returns their replies, less any long after the first success."""
    tasks = {replica: asyncio.create_task(call) for replica, call in calls.items()}
    pending, started = set(tasks.values()), monotonic()
    try:
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            if pending and any(not task.result().failed for task in done):
                grace = max(_LEAST_GRACE_SECONDS, _TIMES_THE_FIRST * (monotonic() - started))
                await asyncio.wait(pending, timeout=grace)
                break
        return {replica: task.result() for replica, task in tasks.items() if task.done()}
    finally:
        for task in pending:
            task.cancel()
