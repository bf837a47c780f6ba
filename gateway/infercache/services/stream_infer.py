"""Serves ModelStreamInfer: answers what it may through the cache, and relays the rest.

A request that may be cached takes the path of a unary call, so its miss goes upstream as
ModelInfer. If that fails, the request is relayed after all, as only Triton knows how it words
each error on a stream, and whether the stream survives it.
"""

import asyncio
from collections.abc import Coroutine
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import Any, Final

from infercache.eager import EagerTask
from infercache.models.policy import Policy
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.kserve.request import InferRequest, read_request
from infercache.protocol.kserve.streamed import ends_at_an_error, streamed_error, streamed_reply
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.status import Code, Reply, RpcError, failure
from infercache.services.handlers import TAKEN, ClientStream, RpcHandlers
from infercache.services.inference import Inference
from infercache.services.stream_lane import Lane
from infercache.services.stream_order import ReplyOrder, Turn
from infercache.transport.endpoint import COPY_BELOW
from infercache.transport.methods import MODEL_STREAM_INFER
from infercache.upstream.replicas import Replicas

_MOST_MISSES: Final = 256
"""How many of one stream's requests may wait for a slow tier or a fill."""
_NOT_TO_BE_SENT: Final = (Reason.ONLY_IF_CACHED, Reason.OFFLINE, Reason.OVERLOADED)


class StreamInfer:
    """The ModelStreamInfer service."""

    def __init__(self, models: ModelTable, inference: Inference) -> None:
        self._models = models
        self._inference = inference

    def add_to(self, methods: RpcHandlers) -> None:
        methods.streams[MODEL_STREAM_INFER] = self._serve

    async def _serve(self, call: Call, client: ClientStream) -> Reply:
        stream = _InferStream(self._models, self._inference, call, client)
        try:
            return await stream.run()
        finally:
            stream.close()


class _InferStream:
    """One call. Its handler's task writes the replies, and another task reads the requests."""

    def __init__(
        self, models: ModelTable, inference: Inference, call: Call, client: ClientStream
    ) -> None:
        self._models = models
        self._inference = inference
        self._call = call
        self._client = client
        self._order = ReplyOrder(models.settings.limits.bytes_in_flight)
        self._loop = asyncio.get_running_loop()
        self._uses_cache = _may_cache_streams(models)
        """False from the first request that may get any number of replies in the ordered lane."""
        self._replicas: Replicas | None = None
        """The upstream of the first request."""
        self._lanes: dict[bool, Lane] = {}
        """By whether they are ordered."""
        self._open_lanes = self._misses = 0
        self._is_reading = True
        self._status = Reply()
        """How the stream ends if nothing fails."""
        self._error: Exception | None = None
        self._tasks: set[EagerTask[Any]] = set()

    async def run(self) -> Reply:
        """Sends each reply in its turn, and returns the stream's status."""
        order, client = self._order, self._client
        if self._uses_cache:
            context = copy_context()  # has the call's trace, which its fills belong to
            client.offer_early(lambda message: context.run(self._answer_early, message))
        elif self._has_one_destination():
            self._lane(True, None)  # so that the upstream can refuse a stream that is silent
        self._start(self._read(), self._on_read)
        while True:
            if self._error is not None:
                raise self._error
            if order.initial:
                initial, order.initial = order.initial, ()
                await client.send_initial(initial)
            elif not await self._send_next():
                if order.ending is not None and not order.awaits_the_cache:
                    return order.ending
                if not (self._is_reading or self._misses or self._open_lanes):
                    return self._status
                await order.changed()

    def close(self) -> None:
        """Cancels all that is still under way."""
        self._client.offer_early(None)
        tasks, self._tasks = self._tasks, set()
        for task in tasks:
            task.cancel()

    async def _send_next(self) -> bool:
        """Sends a reply if one may go now, and returns whether one did."""
        if (reply := self._order.take()) is None:
            return False
        await self._client.send(reply)
        return True

    async def _read(self) -> bool:
        """Takes the client's requests, each once there is room for it, until it half-closes."""
        while await self._read_one():
            while self._must_wait():
                await self._order.changed()
        return True

    async def _read_one(self) -> bool:
        """Takes one request. Returns False if there are no more."""
        if (message := await self._client.receive()) is None:
            return False
        request = read_request(message)
        name = request.model_name
        if self._uses_cache or (self._replicas is None and self._is_steered()):
            await self._models.look_up(name)
        model = self._models.served(name) or self._models.stand_in(name)
        if not self._is_on_upstream(model):
            assert self._replicas is not None
            problem = (
                f"model {name[:100]!r} is not on upstream {self._replicas.name!r}, where this "
                "stream's first request put it; open one stream for each upstream"
            )
            raise RpcError(failure(Code.FAILED_PRECONDITION, problem))
        reply = self._ask_cache(request, model)
        if isinstance(reply, Reason):
            self._relay(request, model)
            self._inference.count_relayed_on_stream(self._call, model, reply)
        elif reply:
            self._order.add(self._order.reserve(), reply)
        return True

    def _answer_early(self, message: bytes) -> bytes | None:
        """Takes a request inside the listener's read, if that needs no waiting. See `Early`."""
        if self._must_wait():
            return None
        request = read_request(message)
        model = self._models.served(request.model_name)
        if model is None or not self._is_on_upstream(model):
            return None
        reply = self._ask_cache(request, model)
        if isinstance(reply, Reason):
            return None
        if reply and (len(reply) >= COPY_BELOW or not self._order.is_empty):
            self._order.add(self._order.reserve(), reply)
            return TAKEN
        return reply

    def _must_wait(self) -> bool:
        """Whether the stream can take no request now."""
        if self._misses >= _MOST_MISSES or self._order.is_full or self._order.ending is not None:
            return True
        for lane in self._lanes.values():  # noqa: SIM110 (a generator would slow every hit)
            if lane.is_behind:
                return True
        return False

    def _is_on_upstream(self, model: Model) -> bool:
        """Whether a model is on the stream's upstream, which the first request chooses."""
        if self._replicas is None:
            self._replicas = model.catalog.replicas
        return model.catalog.replicas is self._replicas

    def _ask_cache(self, request: InferRequest, model: Model) -> bytes | Reason:
        """Returns a request's reply, or TAKEN if it has been given a turn, or why to relay it."""
        policy = model.policy
        if not (self._uses_cache and policy.streams):
            return policy.bypass or request.bypass or Reason.STREAM
        call = self._call.copy()
        call.started = monotonic()
        outcome = self._inference.answer_unless_bypassed(call, request, model)
        if isinstance(outcome, Reason):
            return outcome
        if isinstance(outcome, Outcome) and not outcome.failed:
            return streamed_reply(outcome.body)
        turn = self._order.reserve()
        if isinstance(outcome, Outcome):
            self._settle(turn, request, model, outcome)
        else:
            self._misses += 1
            self._order.hold_request(request.size)
            self._start(outcome, partial(self._on_miss, turn, request, model))
        return TAKEN

    def _on_miss(
        self, turn: Turn, request: InferRequest, model: Model, outcome: Outcome | None
    ) -> None:
        self._misses -= 1
        self._order.hold_request(-request.size)
        if outcome is None:
            turn.is_relayed = True  # no reply will come, so the stream ends here
        else:
            self._settle(turn, request, model, outcome)
        self._close_lanes_if_done()

    def _settle(self, turn: Turn, request: InferRequest, model: Model, outcome: Outcome) -> None:
        """Gives a turn its reply, or relays its request to get the upstream's form of the error."""
        order = self._order
        if not outcome.failed:
            order.add(turn, streamed_reply(outcome.body))
        elif outcome.reason not in _NOT_TO_BE_SENT:
            order.relay_late(turn)
            self._lane(True, (request, model))
        elif ends_at_an_error(self._call.metadata):
            turn.is_relayed = True
            order.end(Reply(code=outcome.code, message=outcome.message))
        else:
            order.add(turn, streamed_error(outcome.message, request.id))

    def _relay(self, request: InferRequest, model: Model) -> None:
        """Sends a request on the lane that suits its model."""
        policy = model.policy
        if (self._uses_cache or False in self._lanes) and _is_decoupled(policy, request.version):
            self._lane(False, (request, model))
            return
        if not model.catalog.is_triton or (policy.facts and policy.facts.config is None):
            self._uses_cache = False
        if self._uses_cache:
            self._order.expect_relayed()
        self._lane(True, (request, model))

    def _lane(self, is_ordered: bool, unsent: tuple[InferRequest, Model] | None) -> None:
        """Opens a lane unless it is open, and gives it a request if there is one."""
        is_new = is_ordered not in self._lanes
        if is_new:
            replicas = self._replicas or self._models.default_catalog.replicas
            self._lanes[is_ordered] = Lane(self._call, self._order, replicas, is_ordered)
        lane = self._lanes[is_ordered]
        if unsent is not None:
            lane.unsent.append(unsent)
            self._order.notify()
        if is_new:
            self._open_lanes += 1
            self._start(lane.run(), partial(self._on_lane_end, lane))

    def _on_lane_end(self, lane: Lane, status: Reply | None) -> None:
        self._open_lanes -= 1
        if status is None:
            return
        if status.code or not lane.is_closed:
            self._order.end(status)
        else:
            self._status = status
            if lane.is_ordered:
                self._order.expect_no_more_relayed()

    def _on_read(self, is_half_closed: bool | None) -> None:
        if is_half_closed:
            self._is_reading = False
            if self._replicas is None:
                self._lane(True, None)  # the upstream gives an empty stream its status
            self._close_lanes_if_done()

    def _close_lanes_if_done(self) -> None:
        """Passes the client's half-close on, once no miss can need a lane any more."""
        if not (self._is_reading or self._misses):
            for lane in self._lanes.values():
                lane.is_closed = True

    def _start(self, work: Coroutine[Any, Any, Any], then: Any) -> None:
        """Runs a task of the stream, and then calls `then` with its result, or with None."""
        task = EagerTask(work, self._loop)
        self._tasks.add(task)
        task.start(partial(self._on_end, then))

    def _on_end(self, then: Any, task: EagerTask[Any]) -> None:
        if task not in self._tasks:
            return  # the stream has closed
        self._tasks.remove(task)
        if isinstance(task.error, RpcError):
            self._order.end(task.error.reply)
        elif task.error is not None:
            self._error = task.error
        elif task.result is None:
            self._order.end(failure(Code.UNAVAILABLE, "the stream's work was cancelled"))
        then(task.result)
        self._order.notify()

    def _has_one_destination(self) -> bool:
        """Whether the replica can be chosen without seeing a request."""
        models = self._models
        is_alone = len(models.catalogs) == 1 and len(models.default_catalog.replicas.all) == 1
        return is_alone and not self._is_steered()

    def _is_steered(self) -> bool:
        return any(rule.prefixes for rule in self._models.settings.models)


def _may_cache_streams(models: ModelTable) -> bool:
    """Whether any model's streamed calls are cached, or may be once the model is found."""
    return any(rule.streams for rule in models.settings.models) or any(
        model.policy.streams for model in models.known.values()
    )


def _is_decoupled(policy: Policy, version: str) -> bool:
    """Whether Triton answers a request out of turn. It refuses an unknown version in turn."""
    facts = policy.facts
    if facts is None or facts.config is None or policy.resolve(version) is None:
        return False
    return facts.obstacle is Reason.DECOUPLED or facts.config.model_transaction_policy.decoupled
