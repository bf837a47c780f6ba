"""Tells a model whose rows depend on each other from one that has merely changed."""

import asyncio
from collections.abc import Iterable

from infercache.cache.plan import Query
from infercache.protocol.kserve.columns import BatchTooLargeError, UnsplittableError
from infercache.protocol.kserve.compare import answers_agree
from infercache.protocol.kserve.response import storable
from infercache.protocol.kserve.rows import Batch, split_reply

_ROWS_ASKED_ALONE = 4
_TIMEOUT_SECONDS = 60.0


async def rows_depend(samples: Iterable[Query | None]) -> bool:
    """Whether one replica, now, gives some row another answer alone than in its batch."""
    for query in samples:
        if query and query.batch and query.batch.size > 1 and await _differs(query, query.batch):
            return True
    return False


async def _differs(query: Query, batch: Batch) -> bool:
    replica, rule = query.model.catalog.replicas.pick(), query.model.policy.rule

    async def ask(message: bytes) -> bytes | None:
        reply = await replica.call(message, query.call.metadata, _TIMEOUT_SECONDS)
        body, fault = storable(reply, query.version.name, by_rows=True)
        return None if fault else body

    chosen = range(0, batch.size, -(-batch.size // _ROWS_ASKED_ALONE))
    messages = [query.request.message, *(batch.message([row]) for row in chosen)]
    whole, *alone = await asyncio.gather(*map(ask, messages))
    if whole is None:
        return False
    try:
        together = split_reply(whole, batch.size)
    except BatchTooLargeError:
        return False
    except UnsplittableError:
        return True
    for row, body in zip(chosen, alone, strict=True):
        if body is not None and not await answers_agree(together[row], body, rule.tolerance):
            return True
    return False
