"""Applies the kinds of reuse that a model's rule asks for, in order."""

from collections.abc import Callable

from infercache.cache.fill import Filler
from infercache.cache.outcome import Answer, relabelled
from infercache.cache.path import Cache, Pending
from infercache.coherence.verification import Verifier
from infercache.models.state import Model
from infercache.models.table import Models
from infercache.protocol.call import Call
from infercache.protocol.key import derive_key
from infercache.protocol.request import Request, RequestReader
from infercache.reuse.embedding import Embedding
from infercache.reuse.normalize import normalized
from infercache.reuse.rows import Rows
from infercache.reuse.similar import Similarity
from infercache.reuse.steps import Steps
from infercache.telemetry.outcomes import Reason
from infercache_backends.tiers.stack import Tiers


class Reuse:
    def __init__(
        self,
        models: Models,
        cache: Cache,
        tiers: Tiers,
        filler: Filler,
        verifier: Verifier,
        clock: Callable[[], float],
    ) -> None:
        self._models = models
        self._cache = cache
        self._local = tiers.local
        self._reader = RequestReader()
        self.similarity = Similarity(tiers.local, Embedding(models, self._embed), verifier, clock)
        cache.try_similar = self.similarity.on_miss
        self._rows = Rows(cache, tiers, filler, verifier, self.similarity, clock)
        self._steps = Steps(models, lambda *step: self.answer(*step, as_step=True))

    def answer(
        self, call: Call, request: Request, model: Model, *, as_step: bool = False
    ) -> Answer | Pending:
        """An ensemble that is a step of another is run by its steps too, unless by rows."""
        by_steps = (model.rule.steps or (as_step and not model.by_rows)) and model.is_plain_ensemble
        uncached = model.bypass and not (by_steps and model.bypass is Reason.NOT_ENABLED)
        if (
            uncached
            or request.bypass
            or call.head.control.bypass
            or self._is_pinned(call, request, model)
        ):
            return self._cache.answer(call, request, model)
        how = None if call.head.control.exact else model.rule.normalize
        if how and (message := normalized(request, how)):
            answer = self._split(call, self._reader.read(message), model, by_steps)
            return _then(answer, via="normalize")
        return self._split(call, request, model, by_steps)

    def _embed(self, call: Call, request: Request, model: Model) -> Answer | Pending:
        """Neither an embedder nor its steps are looked up by similarity: it could go in circles."""
        known, steps = self._models.known, model.facts.steps if model.facts else ()
        if model.rule.similar or any(name in known and known[name].rule.similar for name in steps):
            return self._cache.bypass.answer(call, request, model, Reason.NOT_ENABLED)
        return self.answer(call, request, model)

    def _split(
        self, call: Call, request: Request, model: Model, by_steps: bool
    ) -> Answer | Pending:
        if by_steps:
            if model.bypass or self._steps.has_step_by_rows(model):
                return self._steps.run(call, request, model)
            return self._cache.answer(call, request, model, self._steps.fill)
        if model.by_rows and (scope := model.scope_for(request.envelope.version)):
            return self._rows.answer(call, request, model, scope)
        answer = self._cache.answer(call, request, model)
        if model.rule.rows:
            off = Reason.ROWS_DEPEND if model.trust.rows_depend else Reason.NOT_A_BATCH
            return _then(answer, reason=off)
        return answer

    def _is_pinned(self, call: Call, request: Request, model: Model) -> bool:
        """A pin holds the answer to its request just as it is."""
        if not self._local.pinned or not (scope := model.scope_for(request.envelope.version)):
            return False
        return derive_key(scope.keyspace, call.head, request) in self._local.pinned


def _then(
    answer: Answer | Pending, *, via: str = "", reason: Reason | None = None
) -> Answer | Pending:
    if isinstance(answer, Answer):
        return relabelled(answer, via=via, reason=reason)

    async def later() -> Answer:
        return relabelled(await answer, via=via, reason=reason)

    return later()
