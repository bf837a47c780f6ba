"""ModelInfer: finds the model, plans the call, has it answered, and counts the outcome."""

from functools import partial
from time import monotonic

from infercache.cache.count import count
from infercache.cache.fill import Fetch, Filler, ask_upstream
from infercache.cache.path import Cache, FillMany, forward
from infercache.cache.plan import Mode, Plan, Query, Role, plan
from infercache.cache.recorder import Recorder
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.digest import HASHES, Hash
from infercache.protocol.kserve.pieces import IncrementalScan
from infercache.protocol.kserve.request import InferRequest, read_pieces, read_request
from infercache.protocol.kserve.response import with_parameters
from infercache.protocol.outcome import Outcome, Pending, Reason, Status, settled
from infercache.reuse.similar import Similarity
from infercache.reuse.steps import answer_by_steps, fetch_by_steps
from infercache.transport.labels import labels_of
from infercache_backends.store import LocalCache


class Inference:
    """Where every front end's inferences come in, and those made for steps and embeddings."""

    def __init__(
        self,
        models: ModelTable,
        local: LocalCache,
        cache: Cache,
        filler: Filler,
        similarity: Similarity,
        recorder: Recorder,
    ) -> None:
        self._models = models
        self._hash = HASHES[models.settings.key_hash]
        self._pinned = local.pinned
        self._cache = cache
        self._recorder = recorder
        self._fill_many: FillMany = filler.fill_many
        self._fill_similar: FillMany = partial(similarity.fill_many, self.answer)
        self._fetch_by_steps: Fetch = partial(fetch_by_steps, models, self.answer)

    def model_infer(self, call: Call, message: bytes) -> Outcome | Pending:
        return self.infer(call, read_request(message))

    def new_scan(self) -> IncrementalScan:
        return IncrementalScan(self._hash_ahead)

    def model_infer_pieces(
        self, call: Call, pieces: list[bytes], outline: IncrementalScan
    ) -> Outcome | Pending:
        return self.infer(call, read_pieces(pieces, outline))

    def infer(self, call: Call, request: InferRequest) -> Outcome | Pending:
        model = self._models.known.get(request.envelope.model_name)
        if model is None or model.policy.is_route:
            return self._once_found(call, request)
        return self.answer(call, request, model, Role.CLIENT)

    def post(self, call: Call, request: InferRequest) -> Outcome | Pending:
        """A POST to a route. No other inference reaches one, whatever model it names."""
        model = self._models.known[request.envelope.model_name]
        return self.answer(call, request, model, Role.CLIENT)

    def answer(
        self, call: Call, request: InferRequest, model: Model, role: Role
    ) -> Outcome | Pending:
        started = monotonic()
        planned = plan(call, request, model, self._pinned, role)
        outcome = self.carry_out(planned)
        if isinstance(outcome, Outcome):
            return self._finished(planned, outcome, role, monotonic() - started, False)
        return self._awaited(planned, outcome, role, monotonic() - started)

    def carry_out(self, planned: Plan) -> Outcome | Pending:
        if isinstance(planned, Query):
            fetch = self._fetch_by_steps if planned.mode is Mode.WHOLE_BY_STEPS else ask_upstream
            fill = self._fill_similar if planned.model.policy.similar else self._fill_many
            return self._cache.answer(planned, fetch, fill)
        if planned.mode is Mode.STEPS:
            return answer_by_steps(planned, self._models, self.answer)
        return forward(planned, Status.BYPASS, planned.reason)

    def _hash_ahead(self, opening: bytes) -> Hash | None:
        """Guesses whether `plan` will key a request whole. A wrong guess costs only time."""
        model = self._models.known.get(read_request(opening).envelope.model_name)
        if model is None or model.policy.by_rows:
            return None
        return self._hash if model.policy.bypass in (None, Reason.SHADOW) else None

    async def _once_found(self, call: Call, request: InferRequest) -> Outcome:
        try:
            model = await self._models.look_up(request.envelope.model_name)
        except BaseException:
            unknown = self._models.stand_in(request.envelope.model_name)
            _abandon(plan(call, request, unknown, ()), Role.CLIENT)
            raise
        model = self._models.stand_in(model.name) if model.policy.is_route else model
        return await settled(self.answer(call, request, model, Role.CLIENT))

    async def _awaited(
        self, planned: Plan, pending: Pending, role: Role, seconds: float
    ) -> Outcome:
        try:
            outcome = await pending
        except BaseException:
            _abandon(planned, role)
            raise
        return self._finished(planned, outcome, role, seconds, True)

    def _finished(
        self, planned: Plan, outcome: Outcome, role: Role, seconds: float, waited: bool
    ) -> Outcome:
        """`seconds` is what planning and the look in memory took."""
        outcome.lookup_seconds += seconds
        if planned.via:
            outcome.via = tuple(sorted({*outcome.via, *planned.via}))
        if planned.reason is not None and outcome.reason is None:
            outcome.reason = planned.reason
        count(planned, outcome, role, waited)
        if isinstance(planned, Query):
            self._recorder.note(planned, outcome)
        if role is Role.CLIENT and planned.model.policy.status_in_parameters:
            outcome.body = with_parameters(outcome.body, labels_of(outcome))
        return outcome


def _abandon(planned: Plan, role: Role) -> None:
    status = Status.BYPASS if planned.mode in (Mode.BYPASS, Mode.SHADOW) else Status.MISS
    count(planned, Outcome(status=status, reason=Reason.ABANDONED), role, True)
