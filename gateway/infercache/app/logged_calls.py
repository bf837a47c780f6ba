"""Defines variants of the parts that also note, for the access log, what became of a call.

A gateway with neither an access log nor tracing runs none of this. The traced variants extend these
ones, which note nothing while no call's record is current.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, Final

from infercache.cache.growing import Reader
from infercache.cache.plan import Plan, Query, Role
from infercache.models.state import Model
from infercache.protocol.call import Call
from infercache.protocol.outcome import Outcome, Pending, Reason, Status
from infercache.protocol.request import Request
from infercache.protocol.status import Code, Reply, RpcError
from infercache.services.handlers import InPieces, RpcHandlers
from infercache.services.health import HEALTH_SERVICE
from infercache.services.inference import Inference, abandoned
from infercache.telemetry.access_log import AccessLog, CallRecord
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement, Replicas

CURRENT: Final[ContextVar[CallRecord | None]] = ContextVar("call_record", default=None)
"""The record of the call that is being served. A call's fills inherit it."""

_FROM_THE_CACHE: Final = (Status.HIT, Status.STALE, Status.SIMILAR)
_HEALTH: Final = f"/{HEALTH_SERVICE}/"


class LoggedRpcs:
    """Wraps the gRPC port's handlers, so that each call other than a health check has a line."""

    def __init__(self, log: AccessLog) -> None:
        self._log = log

    def around(self, plain: RpcHandlers) -> RpcHandlers:
        def logged(handlers: dict[str, Any]) -> dict[str, Any]:
            return {
                path: handler if path.startswith(_HEALTH) else partial(self._serve, handler)
                for path, handler in handlers.items()
            }

        in_pieces = {
            path: InPieces(each.new_scan, partial(self._serve, each.handler))
            for path, each in plain.in_pieces.items()
        }
        fallback = partial(self._serve, plain.fallback)
        unary, streams = logged(plain.unary), logged(plain.streams)
        return RpcHandlers(unary, streams, fallback, in_pieces, self._note_error)

    def _serve(self, handler: Any, call: Call, *arguments: Any) -> Any:
        """Runs a handler of any kind. If it raises, the listener will call `_note_error`."""
        record = call.record = _record_of(call, "grpc")
        token = CURRENT.set(record)
        try:
            reply = handler(call, *arguments)
        finally:
            CURRENT.reset(token)
        if not isinstance(reply, Reply):
            return _logged(self._log, record, call, reply)
        record.grpc_code = reply.code.name
        self._log.write(record)
        return reply

    def _note_error(self, call: Call, reply: Reply) -> None:
        """Logs a call that its listener has refused, or gives a running call its last code."""
        if not call.method.startswith(_HEALTH):
            record = call.record or _record_of(call, "grpc")
            record.grpc_code = reply.code.name
            if not record.is_awaited:
                self._log.write(record)


class LoggedInference(Inference):
    """Notes each inference's plan and outcome, and gives each request on a stream its own line."""

    def __init__(self, log: AccessLog | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._log = log

    def answer_unless_bypassed(
        self, call: Call, request: Request, model: Model
    ) -> Outcome | Pending | Reason:
        if (log := self._log) is None:
            return super().answer_unless_bypassed(call, request, model)
        record = _record_of(call, "grpc-stream")
        token = CURRENT.set(record)
        try:
            outcome = super().answer_unless_bypassed(call, request, model)
        finally:
            CURRENT.reset(token)
        if isinstance(outcome, Reason):
            return outcome
        if not isinstance(outcome, Outcome):
            return _logged(log, record, call, outcome)
        record.grpc_code = outcome.code.name
        log.write(record)
        return outcome

    def count_relayed_on_stream(self, call: Call, model: Model, reason: Reason) -> None:
        super().count_relayed_on_stream(call, model, reason)
        if self._log is not None:
            # Its responses are passed on unread, so neither its end nor its code is known.
            record, stream = _record_of(call, "grpc-stream"), CURRENT.get()
            record.model, record.status, record.reason = model.name, Status.BYPASS, reason
            record.replica, record.started = stream.replica if stream else "", None
            self._log.write(record)

    def count_relayed(self, planned: Plan, outcome: Outcome) -> None:
        super().count_relayed(planned, outcome)
        _note(planned, outcome, Role.CLIENT)

    def _finished(
        self, planned: Plan, outcome: Outcome, role: Role, seconds: float, waited: bool
    ) -> Outcome:
        outcome = super()._finished(planned, outcome, role, seconds, waited)
        _note(planned, outcome, role)
        return outcome

    def _abandon(self, planned: Plan, role: Role) -> None:
        super()._abandon(planned, role)
        _note(planned, abandoned(planned), role)


class LoggedReplicas(Replicas):
    """Notes the last replica that was chosen for a call."""

    def pick(self, affinity: bytes | None = None, placement: Placement | None = None) -> Replica:
        return _noted(super().pick(affinity, placement))

    def pick_among(self, replicas: Sequence[Replica]) -> Replica:
        return _noted(super().pick_among(replicas))

    def _pick_again(
        self, failed: Replica, affinity: bytes | None, placement: Placement | None
    ) -> Replica:
        return _noted(super()._pick_again(failed, affinity, placement))


def _record_of(call: Call, protocol: str) -> CallRecord:
    return CallRecord(protocol, "", call.method, call.peer, call.started)


async def _logged(log: AccessLog, record: CallRecord, call: Call, pending: Any) -> Any:
    """Awaits a gRPC call's reply with its record current, and writes the line however that ends."""
    record.is_awaited, token = True, CURRENT.set(record)
    code: Code | None = None
    try:
        reply: Reply = await pending
        code = reply.code
        return reply
    except RpcError as error:
        code = error.reply.code
        raise
    except Exception:
        code = Code.INTERNAL
        raise
    finally:
        CURRENT.reset(token)
        record.grpc_code = record.grpc_code or (_why_cancelled(call) if code is None else code).name
        log.write(record)


def _why_cancelled(call: Call) -> Code:
    return Code.DEADLINE_EXCEEDED if call.time_left() == 0 else Code.CANCELLED


def _noted(replica: Replica) -> Replica:
    if (record := CURRENT.get()) is not None:
        record.replica = replica.address
    return replica


def _note(planned: Plan, outcome: Outcome, role: Role) -> None:
    """Copies a client's plan and outcome to its call's record. A step's are left out."""
    if role is not Role.CLIENT or (record := CURRENT.get()) is None:
        return
    record.model, record.status = planned.model.name, outcome.status
    record.reason, record.tier = outcome.reason or "", outcome.tier
    if outcome.status in _FROM_THE_CACHE:
        record.replica = ""  # one may have been asked for a refresh, but not for this response
    if isinstance(planned, Query) and planned.keys:
        record.key = planned.keys[0]
        if outcome.rows_hit is not None:
            record.rows, record.rows_hit = len(planned.keys), outcome.rows_hit
    rest = None if outcome.http is None else outcome.http.rest
    if isinstance(rest, Reader) and rest.report is not None:
        rest.report = partial(_note_last_reason, record, rest.report)


def _note_last_reason(
    record: CallRecord, then: Callable[[Reason | None], None], reason: Reason | None
) -> None:
    """Notes why a streamed response was not stored, which only its end shows."""
    record.reason = reason or record.reason
    then(reason)
