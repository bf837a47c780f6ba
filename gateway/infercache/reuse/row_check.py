"""Finds out which models' rows cannot stand alone, and tells them from models that changed."""

import asyncio

from infercache.cache.query import Query
from infercache.models.state import Model, Scope
from infercache.protocol.compare import same_answer
from infercache.protocol.request import Request, RequestReader
from infercache.protocol.response import inspect_reply
from infercache.protocol.rows import Batch, UnsplittableError, split_reply
from infercache.telemetry.outcomes import Reason
from infercache.transport.methods import MODEL_INFER

_ROWS_ASKED_ALONE = 4
_TIMEOUT_SECONDS = 60.0
_LARGEST_REMEMBERED = 1 << 20
_MAX_MISFITS = 4096


class RowCheck:
    def __init__(self, reader: RequestReader) -> None:
        self._reader = reader
        self._misfits: dict[int, Reason] = {}

    def obstacle(self, request: Request, model: Model, scope: Scope) -> Reason | None:
        """Why this request must go whole, by the model's config or its earlier answers."""
        if (config := model.facts and model.facts.config) and (
            any(each.is_shape_tensor or each.allow_ragged_batch for each in config.input)
            or any(each.is_shape_tensor for each in config.output)
        ):
            return Reason.NOT_A_BATCH
        return self._misfits.get(_kind_of(request, scope)) if self._misfits else None

    def note_misfit(self, request: Request, scope: Scope, reason: Reason) -> None:
        """Other rows of such a model can fit by chance, and would then make a wrong answer."""
        if len(self._misfits) >= _MAX_MISFITS:
            del self._misfits[next(iter(self._misfits))]
        self._misfits[_kind_of(request, scope)] = reason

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


def _kind_of(request: Request, scope: Scope) -> int:
    """A caller that asks only for the outputs that are batches still gets rows."""
    return hash((scope.keyspace.digest, *(out.name for out in request.envelope.parsed.outputs)))
