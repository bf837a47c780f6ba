"""Keeps the answers to pinned requests in memory, fresh, and within their own budget."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from infercache.cache.fill import Filler
from infercache.cache.query import Query
from infercache.capacity.pinned_request import Pin
from infercache.config.units import format_size
from infercache.errors import ConfigError
from infercache.models.report import explain_reason
from infercache.models.table import Models
from infercache.protocol.call import Call
from infercache.protocol.head import HeadReader
from infercache.protocol.key import derive_key
from infercache.protocol.request import Request, RequestReader
from infercache.protocol.status import Code, RpcError, failure
from infercache.telemetry.background import Background
from infercache.telemetry.logs import log
from infercache.telemetry.outcomes import Reason
from infercache_backends.entry import Entry
from infercache_backends.memory.store import ENTRY_OVERHEAD, MemoryStore, weight_of

TEND_SECONDS = 0.25
_MAX_PINS = 4096
_AT_ONCE = 4
_REFRESH_AT = 0.75
"""The share of its life after which an answer is computed again."""
_RETRY_SECONDS = 2.0
_RETRY_OVER_BUDGET_SECONDS = 60.0
"""Each try may cost an inference, and room seldom appears by itself."""
_REREAD_SECONDS = 10.0


@dataclass(slots=True, eq=False)
class Held:
    pin: Pin
    request: Request
    call: Call | None = None
    key: bytes | None = None
    size: int = 0
    """The request and its answer."""
    problem: str = "not computed yet"
    from_config: bool = False
    from_admin: bool = False
    saved_in: str = ""
    busy: bool = False
    retry_at: float = 0.0


class Pins:
    def __init__(
        self,
        models: Models,
        local: MemoryStore,
        filler: Filler,
        heads: HeadReader,
        clock: Callable[[], float],
    ) -> None:
        self.held: dict[str, Held] = {}
        self.background = Background()
        self._share = local.max_pin_share = models.settings.caches.local.max_pin_share
        self._models = models
        self._local = local
        self._filler = filler
        self._heads = heads
        self._clock = clock
        self._turns = asyncio.Semaphore(_AT_ONCE)

    @property
    def used(self) -> int:
        return sum(held.size for held in self.held.values())

    @property
    def budget(self) -> int:
        return int(self._local.capacity * self._share)

    @property
    def capacity_needed(self) -> int:
        return math.ceil(self.used / self._share) if self._share else 0

    async def add(self, pin: Pin) -> Held:
        """Returns once the answer is computed. Raises RpcError, having pinned nothing."""
        is_new = pin.id not in self.held
        if is_new and len(self.held) >= _MAX_PINS:
            raise RpcError(failure(Code.RESOURCE_EXHAUSTED, f"there are {_MAX_PINS} pins already"))
        held = self.hold(pin)
        try:
            await self._compute(held)
        except BaseException:
            if self._is_held(held) and is_new and not (held.from_admin or held.from_config):
                self.remove(pin.id)
            raise
        self.check_still_held(held)
        held.from_admin = True
        return held

    def check_still_held(self, held: Held) -> None:
        if not self._is_held(held):
            raise RpcError(failure(Code.ABORTED, "it was unpinned meanwhile; pin it again"))

    def hold(self, pin: Pin) -> Held:
        """The answer is computed in the background."""
        if pin.id not in self.held:
            self.held[pin.id] = Held(pin, RequestReader().read(pin.message))
        return self.held[pin.id]

    def remove(self, pin_id: str) -> None:
        if held := self.held.pop(pin_id, None):
            self._move(held, None)

    def set_configured(self, pins: Sequence[Pin]) -> None:
        wanted = {self.hold(pin) for pin in pins}
        for held in list(self.held.values()):
            was_configured, held.from_config = held.from_config, held in wanted
            if was_configured and not (held.from_config or held.from_admin):
                self.remove(held.pin.id)

    def tend(self) -> None:
        """Computes again what a purge, a reload or time has taken, or is about to."""
        now = self._clock()
        for held in self.held.values():
            if held.busy or now < held.retry_at:
                continue
            try:
                query = self._query(held)
                settled = query.key == held.key and self._lasting_entry(query) is not None
            except RpcError:
                settled = False
            if held.problem or not settled:  # a caller may have filled what we could not
                held.busy = True
                self.background.spawn(self._recompute(held))

    async def _recompute(self, held: Held) -> None:
        try:
            async with self._turns:
                await self._compute(held)
        except RpcError as error:
            no_room = error.reply.code is Code.RESOURCE_EXHAUSTED
            wait = _RETRY_OVER_BUDGET_SECONDS if no_room else _RETRY_SECONDS
            held.retry_at = self._clock() + wait
            if held.problem != error.reply.message:
                model = held.request.envelope.model_name
                log.warning(
                    "pin not held", pin=held.pin.id, model=model, code=error.reply.code.name
                )
            held.problem = error.reply.message
        finally:
            held.busy = False

    async def _compute(self, held: Held) -> None:
        await self._models.look_up(held.request.envelope.model_name)
        while True:
            if not self._is_held(held):
                return
            query = self._query(held)
            self._move(held, query.key)
            if (entry := self._lasting_entry(query)) is not None:
                break
            answer = await self._filler.answer(query)
            if answer.code:
                # Under its own code, it would read as the admin port's refusal or absence.
                raise _unfit(f"the upstream answered {answer.code.name}: {answer.message}")
            if (reason := answer.outcome.reason) is Reason.RETIRED:
                continue
            # With a reason, what memory holds is the answer that was to be replaced.
            if not reason and (entry := self._local.peek(query.key, self._clock())) is not None:
                break
            self._check_budget(held, len(answer.body) + len(query.key) + ENTRY_OVERHEAD)
            raise _unfit(f"its answer cannot be stored ({reason or 'full'})")
        self._check_budget(held, weight_of(entry))
        held.size, held.problem = len(held.pin.message) + weight_of(entry), ""

    def _check_budget(self, held: Held, answer_size: int) -> None:
        size, others = len(held.pin.message) + answer_size, self.used - held.size
        if others + size > self.budget:
            self._move(held, None)
            held.size = 0
            problem = (
                f"this pin needs {size} bytes, and other pins hold {others} of the {self.budget} "
                f"that pins may ({format_size(self.budget)}); unpin some, or raise "
                "caches.local.size or caches.local.max_pin_share"
            )
            raise RpcError(failure(Code.RESOURCE_EXHAUSTED, problem))

    def _query(self, held: Held) -> Query:
        request = held.request
        model = self._models.known.get(request.envelope.model_name)
        if model is None:
            problem = f"the upstream serves no model named {request.envelope.model_name[:200]!r}"
            raise RpcError(failure(Code.NOT_FOUND, problem))
        call = self._call(held)
        scope = model.scope_for(request.envelope.version)
        if (reason := model.bypass or request.bypass or call.head.control.bypass) or scope is None:
            reason = reason or Reason.UNKNOWN_VERSION
            raise _unfit(f"it is not cached ({reason}): {explain_reason(model, reason)}")
        return Query(call, request, model, scope, derive_key(scope.keyspace, call.head, request))

    def _call(self, held: Held) -> Call:
        now = time.monotonic()
        if held.call is None or now - held.call.started > _REREAD_SECONDS:
            try:
                headers = held.pin.headers()
            except ConfigError as error:
                raise _unfit(str(error)) from None
            held.call = Call(self._heads.read(headers)[0], headers, now, "")
        return held.call

    def _lasting_entry(self, query: Query) -> Entry | None:
        """The stored answer, unless it is time to compute it again."""
        now = self._clock()
        if (entry := self._local.peek(query.key, now)) is None:
            return None
        life = min(entry.fresh_until - entry.created, query.model.lifetime)
        lead = min(life / 2, 2 * (entry.cost + TEND_SECONDS))
        return entry if now - entry.created < min(life * _REFRESH_AT, life - lead) else None

    def _is_held(self, held: Held) -> bool:
        return self.held.get(held.pin.id) is held

    def _move(self, held: Held, key: bytes | None) -> None:
        """Two pins can share a key, if they differ only in what the key leaves out."""
        if not self._is_held(held):
            key = None  # it was unpinned while its answer was being computed
        old, held.key = held.key, key
        if key is not None:
            self._local.pin(key)
        if old not in (None, key) and all(other.key != old for other in self.held.values()):
            self._local.unpin(old or b"", self._clock())


def _unfit(problem: str) -> RpcError:
    return RpcError(failure(Code.FAILED_PRECONDITION, f"cannot pin this request: {problem}"))
