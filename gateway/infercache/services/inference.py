"""ModelInfer: finds the model, asks the cache, and counts the call exactly once."""

from time import monotonic

from infercache.cache.outcome import Answer, settled
from infercache.cache.path import Cache, Pending
from infercache.models.state import Model
from infercache.models.table import Models
from infercache.protocol.call import Call
from infercache.protocol.request import Request, RequestReader
from infercache.protocol.response import with_parameters
from infercache.reuse.pipeline import Reuse
from infercache.services.routes import Routes
from infercache.telemetry.counters import OTHER_MODELS, Counters
from infercache.telemetry.outcomes import Reason, Status, label_of
from infercache.transport.methods import MODEL_INFER

_ABANDONED_MISS = label_of(Status.MISS, Reason.ABANDONED)
_ABANDONED_BYPASS = label_of(Status.BYPASS, Reason.ABANDONED)
_TIME_EVERY = 31
"""Timing every hit would slow it. A prime, so as not to fall in step with a client's batches."""


class Inference:
    def __init__(self, models: Models, cache: Cache, reuse: Reuse, counters: Counters) -> None:
        self._models = models
        self._cache = cache
        self._reuse = reuse
        self._counters = counters
        self._reader = RequestReader()

    def add_to(self, routes: Routes) -> None:
        routes.unary[MODEL_INFER] = self.model_infer

    def model_infer(
        self, call: Call, message: bytes, model: Model | None = None
    ) -> Answer | Pending:
        request = self._reader.read(message)
        model = model or self._models.known.get(request.envelope.model_name)
        if model is None:
            return self._after_lookup(call, request)
        if model.has_extras:
            answer = self._reuse.answer(call, request, model)
            if model.rule.status_in_parameters:
                answer = _with_status_in_parameters(answer)
        else:
            answer = self._cache.answer(call, request, model)
        if not isinstance(answer, Answer):
            return self._counted(answer, call, request, model)
        calls, label = model.counts.calls, answer.outcome.label
        calls[label] = counted = calls[label] + 1
        if counted % _TIME_EVERY == 1:
            model.counts.durations[label].sample(monotonic() - call.started, counted)
        return answer

    async def _counted(
        self, pending: Pending, call: Call, request: Request, model: Model
    ) -> Answer:
        label = _ABANDONED_BYPASS if model.bypass or request.bypass else _ABANDONED_MISS
        try:
            answer = await pending
            label = answer.outcome.label
            return answer
        finally:
            model.counts.count(label, monotonic() - call.started)

    async def _after_lookup(self, call: Call, request: Request) -> Answer:
        try:
            model = await self._models.look_up(request.envelope.model_name)
        except BaseException:
            self._counters.model(OTHER_MODELS).count(_ABANDONED_BYPASS, monotonic() - call.started)
            raise
        answer = self.model_infer(call, request.message, model)
        return await settled(answer)


async def _with_status_in_parameters(pending: Answer | Pending) -> Answer:
    """For clients that hide trailers."""
    answer = await settled(pending)
    answer.body = with_parameters(answer.body, answer.outcome.trailers)
    return answer
