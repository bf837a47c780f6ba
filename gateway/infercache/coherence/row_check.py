"""Tells a model whose rows depend on each other from one that has merely changed."""

import asyncio
from collections.abc import Iterable

from infercache.cache.api import all_agree, answers_in
from infercache.cache.plan import Query
from infercache.coherence.stragglers import ask_replica
from infercache.config.settings import Limits
from infercache.protocol.request import BatchTooLargeError, UnsplittableError

_ROWS_ASKED_ALONE = 4


async def rows_depend(samples: Iterable[Query | None], limits: Limits) -> bool:
    """Whether one replica, now, gives some row another answer alone than in its batch."""
    for query in samples:
        if query and query.batch and query.batch.size > 1 and await _differs(query, limits):
            return True
    return False


async def _differs(query: Query, limits: Limits) -> bool:
    """Asks for a batch, and for a few of its rows alone. Returns whether any row differs."""
    replica = query.api.replicas(query.model).pick()
    rows = range(0, len(query.keys), -(-len(query.keys) // _ROWS_ASKED_ALONE))
    queries = [query, *(query.only([query.keys[row]]) for row in rows)]
    replies = await asyncio.gather(*(ask_replica(each, replica, limits) for each in queries))
    try:
        together, *alone = [await answers_in(*pair) for pair in zip(queries, replies, strict=True)]
    except BatchTooLargeError:
        return False
    except UnsplittableError:
        return True
    for row, answers in zip(rows, alone, strict=True):
        is_sound = not (together.fault or answers.fault)
        if is_sound and not await all_agree(query, [together.bodies[row]], answers.bodies):
            return True
    return False
