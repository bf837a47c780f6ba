"""Fetches one answer from the upstream, and stores it if it is sound."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from infercache.cache.freshness import new_entry
from infercache.cache.query import Query
from infercache.telemetry.outcomes import Reason
from infercache.wire.methods import MODEL_INFER
from infercache.wire.response import inspect_reply, with_id
from infercache.wire.status import ABOUT_THE_REQUEST, Code, Reply, RpcError
from infercache_backends.memory import MemoryStore
from infercache_backends.store import Admission

_STATUS_DETAILS = b"grpc-status-details-bin"


@dataclass(slots=True)
class Fill:
    reply: Reply
    """As the upstream gave it to the caller whose request was sent."""
    sender_id: bytes
    body: bytes | None = None
    """The answer less its `id`, if there is one."""
    reason: Reason | None = None
    """Why it was not stored."""

    @property
    def transient(self) -> bool:
        return self.reply.code is not Code.OK and self.reply.code not in ABOUT_THE_REQUEST

    def reply_for(self, request_id: bytes) -> Reply | None:
        """What another caller would have been told, or None if only the upstream can say."""
        reply = self.reply
        if reply.code is Code.OK:
            return None if self.body is None else Reply(with_id(self.body, request_id))
        details = tuple(header for header in reply.trailers if header[0] == _STATUS_DETAILS)
        # Error texts can quote the id; the empty id is "in" every text, and so is never shared.
        if request_id != self.sender_id and (details or self.sender_id.decode() in reply.message):
            return None
        return Reply(trailers=details, code=reply.code, message=reply.message)


class Filler:
    def __init__(self, local: MemoryStore, clock: Callable[[], float]) -> None:
        self._local = local
        self._clock = clock

    async def fill(self, query: Query) -> Fill:
        """It has no deadline of its own: the flight table decides how long it may take."""
        model, request = query.model, query.request
        started, asked = time.perf_counter(), self._clock()
        try:
            _, reply = await model.catalog.replicas.call(
                MODEL_INFER, request.message, query.call.headers, None, repeatable=True
            )
        except RpcError as error:
            reply = error.reply
        if reply.code is not Code.OK:
            return Fill(reply, request.id, reason=Reason.ERROR)
        model.observe_cost(time.perf_counter() - started)
        body, reason = inspect_reply(reply.body, query.scope.version)
        if body is not None and reason is None:
            reason = self._store(query, body, asked)
        return Fill(reply, request.id, body, reason)

    def _store(self, query: Query, body: bytes, asked: float) -> Reason | None:
        started = time.perf_counter_ns()
        now = self._clock()
        # This fill was sent, a refresh was sent and stored, and only then did this one land.
        if (stored := self._local.peek(query.key, now)) and asked < stored.created <= now:
            return None
        admission = self._local.put(new_entry(query, body, asked, now), now)
        query.scope.counts.insert_ns += time.perf_counter_ns() - started
        return Reason.TOO_LARGE if admission is Admission.TOO_LARGE else None
