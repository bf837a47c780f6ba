"""Where every inference comes in: finds its model, plans it, has it answered, and counts it."""

from functools import partial
from time import monotonic

from infercache.apis.kserve.grpc import KSERVE_GRPC
from infercache.cache.api import Api
from infercache.cache.count import count, count_relayed
from infercache.cache.fetch import Fetch, ask_upstream
from infercache.cache.fill import Filler
from infercache.cache.path import Cache, FillMany, forward
from infercache.cache.plan import Mode, Plan, Query, Role, plan
from infercache.cache.recorder import Recorder
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.digest import HASHES, Hash
from infercache.protocol.kserve.pieces import IncrementalScan
from infercache.protocol.kserve.request import read_pieces, read_request
from infercache.protocol.kserve.response import with_parameters
from infercache.protocol.outcome import Outcome, Pending, Reason, Status, settled
from infercache.protocol.request import Request
from infercache.reuse.similar import Similarity
from infercache.reuse.steps import answer_by_steps, fetch_by_steps
from infercache.transport.labels import labels_of
from infercache_backends.store import LocalCache


class Inference:
    """Answers the inferences of every front end, and those made for steps and embeddings."""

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
        """Answers a ModelInfer call, given its serialised request."""
        return self.infer(call, read_request(message))

    def new_scan(self) -> IncrementalScan:
        """Makes the scan that hashes a large request's tensors as they arrive."""
        return IncrementalScan(self._hash_ahead)

    def model_infer_pieces(
        self, call: Call, pieces: list[bytes], scanned: IncrementalScan
    ) -> Outcome | Pending:
        """Answers a ModelInfer call whose request came in pieces, which `scanned` has been fed."""
        return self.infer(call, read_pieces(pieces, scanned))

    def infer(self, call: Call, request: Request) -> Outcome | Pending:
        """Answers a ModelInfer call. It never reaches a route, whatever model it names."""
        model = self._models.known.get(request.model_name)
        if model is None or not model.catalog.discovers_models:
            return self._once_found(KSERVE_GRPC, call, request)
        return self.answer(KSERVE_GRPC, call, request, model, Role.CLIENT)

    def post(self, call: Call, posted: tuple[Api, Request, Model]) -> Outcome | Pending:
        """Answers a POST, given the API that has read it and the model that it is for."""
        return self.answer(posted[0], call, posted[1], posted[2], Role.CLIENT)

    def infer_on_behalf(self, api: Api, call: Call, request: Request) -> Outcome | Pending:
        """Answers a call that an operator has described, which may be for any model."""
        if (model := self._models.known.get(request.model_name)) is None:
            return self._once_found(api, call, request)
        return self.answer(api, call, request, model, Role.CLIENT)

    async def fill_on_behalf(self, api: Api, call: Call, request: Request) -> Outcome:
        """Answers another spelling of a call that an operator has described, uncounted."""
        model = await self._models.look_up(request.model_name)
        return await settled(self.carry_out(plan(api, call, request, model, self._pinned)))

    async def is_stored(self, api: Api, call: Call, request: Request, model: Model) -> bool:
        """Whether a call would be answered from the cache. Nothing is counted or promoted."""
        planned = plan(api, call, request, model, self._pinned)
        return isinstance(planned, Query) and not (await self._cache.preview(planned)).missing()

    def answer(
        self, api: Api, call: Call, request: Request, model: Model, role: Role
    ) -> Outcome | Pending:
        """Plans a request, carries the plan out, and counts the outcome."""
        started = monotonic()
        return self._counted(plan(api, call, request, model, self._pinned, role), role, started)

    def answer_unless_bypassed(
        self, call: Call, request: Request, model: Model
    ) -> Outcome | Pending | Reason:
        """Answers a stream's request like a ModelInfer call, or else only says why to bypass it."""
        planned = plan(KSERVE_GRPC, call, request, model, self._pinned)
        if planned.mode is Mode.BYPASS:
            return planned.reason or Reason.STREAM
        return self._counted(planned, Role.CLIENT, call.started)

    def count_relayed(self, planned: Plan, outcome: Outcome) -> None:
        """Counts a REST inference that its front end has passed upstream by itself."""
        count(planned, outcome, Role.CLIENT, True)

    def count_relayed_on_stream(self, call: Call, model: Model, reason: Reason) -> None:
        """Counts a request that its stream has passed upstream by itself."""
        count_relayed(model, reason)

    def _counted(self, planned: Plan, role: Role, started: float) -> Outcome | Pending:
        """Carries out a plan that was begun at that time, and counts the outcome."""
        outcome = self.carry_out(planned)
        if isinstance(outcome, Outcome):
            return self._finished(planned, outcome, role, monotonic() - started, False)
        return self._awaited(planned, outcome, role, monotonic() - started)

    def carry_out(self, planned: Plan) -> Outcome | Pending:
        """Answers a planned request: through the cache, by its steps, or by forwarding it."""
        if isinstance(planned, Query):
            fetch = self._fetch_by_steps if planned.mode is Mode.WHOLE_BY_STEPS else ask_upstream
            is_loose = planned.model.policy.similar is not None and planned.api.has_tensors
            fill = self._fill_similar if is_loose else self._fill_many
            return self._cache.answer(planned, fetch, fill)
        if planned.mode is Mode.STEPS:
            return answer_by_steps(planned, self._models, self.answer)
        return forward(planned, Status.BYPASS, planned.reason)

    def _hash_ahead(self, start: bytes) -> Hash | None:
        """Guesses whether `plan` will key a request whole. A wrong guess costs only time."""
        model = self._models.known.get(read_request(start).envelope.model_name)
        if model is None or model.policy.by_rows:
            return None
        return self._hash if model.policy.bypass in (None, Reason.SHADOW) else None

    async def _once_found(self, api: Api, call: Call, request: Request) -> Outcome:
        """Answers a call for a model that is not known yet, once the upstream has been asked."""
        try:
            model = await self._models.look_up(request.model_name)
        except BaseException:
            unknown = self._models.stand_in(request.model_name)
            self._abandon(plan(api, call, request, unknown, ()), Role.CLIENT)
            raise
        model = model if model.catalog.discovers_models else self._models.stand_in(model.name)
        return await settled(self.answer(api, call, request, model, Role.CLIENT))

    async def _awaited(
        self, planned: Plan, pending: Pending, role: Role, seconds: float
    ) -> Outcome:
        """Waits for an outcome and counts it, or counts the call as abandoned."""
        try:
            outcome = await pending
        except BaseException:
            self._abandon(planned, role)
            raise
        return self._finished(planned, outcome, role, seconds, True)

    def _finished(
        self, planned: Plan, outcome: Outcome, role: Role, seconds: float, waited: bool
    ) -> Outcome:
        """Adds the plan's labels to an outcome, and counts it.

        `seconds` is what planning and the look in memory took.
        """
        outcome.lookup_seconds += seconds
        if planned.via:
            outcome.via = tuple(sorted({*outcome.via, *planned.via}))
        if planned.reason is not None and outcome.reason is None:
            outcome.reason = planned.reason
        count(planned, outcome, role, waited)
        if isinstance(planned, Query):
            self._recorder.note(planned, outcome)
        if (
            role is Role.CLIENT
            and planned.model.policy.status_in_parameters
            and planned.api.has_tensors
        ):
            outcome.body = with_parameters(outcome.body, labels_of(outcome))
        return outcome

    def _abandon(self, planned: Plan, role: Role) -> None:
        """Counts a call whose caller left before it was answered."""
        count(planned, abandoned(planned), role, True)


def abandoned(planned: Plan) -> Outcome:
    """Makes the outcome of a call whose caller left before it was answered."""
    status = Status.BYPASS if planned.mode in (Mode.BYPASS, Mode.SHADOW) else Status.MISS
    return Outcome(status=status, reason=Reason.ABANDONED)
