"""Tells a model whose rows depend on each other from one that has merely changed."""

import asyncio

from infercache.cache.query import Query
from infercache.wire.compare import same_answer
from infercache.wire.methods import MODEL_INFER
from infercache.wire.request import RequestReader
from infercache.wire.response import inspect_reply
from infercache.wire.rows import Batch, UnsplittableError, split_reply

_ROWS_ASKED_ALONE = 4
_TIMEOUT_SECONDS = 60.0
_LARGEST_REMEMBERED = 1 << 20


class RowCheck:
    def __init__(self, reader: RequestReader) -> None:
        self._reader = reader

    def remember(self, query: Query, rows: int) -> None:
        """The hit that shows a difference may be a single row, which has no neighbours to vary."""
        if rows > 1 and len(query.request.message) <= _LARGEST_REMEMBERED:
            query.model.trust.last_batch = query

    async def rows_depend(self, query: Query) -> bool:
        """Whether one replica, now, gives some row another answer alone than in its batch."""
        for sample in (query, query.model.trust.last_batch):
            if sample is not None and await self._differs_alone(sample):
                return True
        return False

    async def _differs_alone(self, query: Query) -> bool:
        try:
            batch = Batch(query.request, self._reader)
        except UnsplittableError:
            return False
        if batch.size == 1:
            return False
        replica = query.model.catalog.replicas.pick()

        async def ask(message: bytes) -> bytes | None:
            reply = await replica.call(MODEL_INFER, message, query.call.headers, _TIMEOUT_SECONDS)
            body, fault = inspect_reply(reply.body, query.scope.version)
            return None if reply.code or fault else body

        chosen = range(0, batch.size, -(-batch.size // _ROWS_ASKED_ALONE))
        messages = [query.request.message, *(batch.message([row]) for row in chosen)]
        whole, *alone = await asyncio.gather(*map(ask, messages))
        if whole is None:
            return False
        try:
            together = split_reply(whole, batch.size)
        except UnsplittableError:
            return True
        return any(
            body is not None and not same_answer(together[row], body, query.model.rule.tolerance)
            for row, body in zip(chosen, alone, strict=True)
        )
