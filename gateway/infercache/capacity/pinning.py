"""Keeps the answers to pinned requests in memory, fresh, and within their own budget."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from infercache.cache.fetch import ask_upstream
from infercache.cache.fill import Filler
from infercache.cache.freshness import is_near_expiry
from infercache.cache.lookup import Lookup
from infercache.cache.plan import Mode, Query, Role, plan
from infercache.capacity.pinned_request import Pin, ReadPacked
from infercache.config.units import format_size
from infercache.errors import ConfigError
from infercache.models.report import explain_reason
from infercache.models.table import ModelTable
from infercache.protocol.cache_control import CacheControl
from infercache.protocol.call import Call
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.status import Code, RpcError, failure
from infercache.telemetry.background import Background
from infercache.telemetry.logs import log
from infercache_backends.entry import Entry
from infercache_backends.store import LocalCache, LocalCapacity

TEND_SECONDS = 0.25
_MAX_PINS = 4096
_AT_ONCE = 4
_RETRY_SECONDS = 2.0
_RETRY_OVER_BUDGET_SECONDS = 60.0
"""Each try may cost an inference, and room seldom appears by itself."""
_REREAD_SECONDS = 10.0


@dataclass(slots=True, eq=False)
class PinState:
    """A pin, and how keeping its answer is going."""

    pin: Pin
    call: Call | None = None
    key: bytes | None = None
    size: int = 0
    """In bytes, of the request and its answer."""
    problem: str = "not computed yet"
    from_config: bool = False
    from_admin: bool = False
    saved_in: str = ""
    busy: bool = False
    retry_at: float = 0.0


@dataclass
class Pins:
    """The pins of this gateway, from its configuration and from the admin service."""

    _models: ModelTable
    _local: LocalCache
    _capacity: LocalCapacity
    _filler: Filler
    _clock: Callable[[], float]
    by_id: dict[str, PinState] = field(default_factory=dict)
    background: Background = field(default_factory=Background)
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))

    @property
    def failing(self) -> int:
        """How many pins have no answer held."""
        return sum(bool(state.problem) for state in self.by_id.values())

    @property
    def used(self) -> int:
        """The bytes that the pins' requests and answers take."""
        return sum(state.size for state in self.by_id.values())

    @property
    def budget(self) -> int:
        """The most bytes that pins may take."""
        return int(self._capacity.capacity * self._capacity.max_pin_share)

    def committed(self) -> int:
        """Returns the smallest size of local cache that holds the pins and the models' reserves."""
        share = self._capacity.max_pin_share
        return max(math.ceil(self.used / share) if share else 0, self.used + self._models.reserved)

    def known_as(self, pin: Pin) -> Pin:
        """Returns the pin that is already held for the same call, under any id, or else `pin`."""
        return next((state.pin for state in self.by_id.values() if state.pin == pin), pin)

    async def add(self, pin: Pin) -> PinState:
        """Adds a pin, and waits for its answer. Raises RpcError, having pinned nothing."""
        is_new = pin.id not in self.by_id
        if is_new and len(self.by_id) >= _MAX_PINS:
            raise RpcError(failure(Code.RESOURCE_EXHAUSTED, f"there are {_MAX_PINS} pins already"))
        state = self.include(pin)
        try:
            await self._compute(state)
        except BaseException:
            if self._is_pinned(state) and is_new and not (state.from_admin or state.from_config):
                self.remove(pin.id)
            raise
        self.check_still_pinned(state)
        state.from_admin = True
        return state

    def check_still_pinned(self, state: PinState) -> None:
        """Raises RpcError if a pin was removed while its caller waited."""
        if not self._is_pinned(state):
            raise RpcError(failure(Code.ABORTED, "it was unpinned meanwhile; pin it again"))

    def include(self, pin: Pin) -> PinState:
        """Adds a pin without waiting: its answer is computed in the background."""
        if pin.id not in self.by_id:
            self.by_id[pin.id] = PinState(pin)
        return self.by_id[pin.id]

    def remove(self, pin_id: str) -> None:
        """Removes a pin, after which its answer can be evicted."""
        if state := self.by_id.pop(pin_id, None):
            self._set_key(state, None)

    def set_configured(self, pins: Sequence[Pin]) -> None:
        """Replaces the pins of the configuration file, keeping any that were also pinned by RPC."""
        wanted = set()
        for pin in map(self.known_as, pins):
            wanted.add(state := self.include(pin))
            state.pin = pin  # one with the same id may have been read for a route's old settings
        for state in list(self.by_id.values()):
            was_configured, state.from_config = state.from_config, state in wanted
            if was_configured and not (state.from_config or state.from_admin):
                self.remove(state.pin.id)

    def read_again(self, read: ReadPacked) -> None:
        """Reads each pinned POST by its route's new settings. The pins keep their ids."""
        for state in self.by_id.values():
            if not (pin := state.pin).api.has_tensors:
                api, request = read(pin.api.name, pin.message)
                state.pin = replace(pin, api=api, message=api.pack(request), saved_as=pin.id)
                state.retry_at = 0.0

    def tend(self) -> None:
        """Starts computing the pinned answers that are missing, retired or about to expire."""
        now = self._clock()
        for state in self.by_id.values():
            if state.busy or now < state.retry_at:
                continue
            try:
                query = self._query(state)
                settled = query.keys == [state.key] and self._lasting_entry(query) is not None
            except RpcError:
                settled = False
            if state.problem or not settled:  # a caller may have filled what we could not
                state.busy = True
                self.background.spawn(self._recompute(state))

    async def _recompute(self, state: PinState) -> None:
        """Computes a pin's answer in the background, and schedules a retry if that fails."""
        try:
            async with self._turns:
                await self._compute(state)
        except RpcError as error:
            reply = error.reply
            no_room = reply.code is Code.RESOURCE_EXHAUSTED
            wait = _RETRY_OVER_BUDGET_SECONDS if no_room else _RETRY_SECONDS
            state.retry_at = self._clock() + wait
            if state.problem != reply.message:
                model = state.pin.request.model_name
                log.warning("pin not held", pin=state.pin.id, model=model, code=reply.code.name)
            state.problem = reply.message
        finally:
            state.busy = False

    async def _compute(self, state: PinState) -> None:
        """Makes sure that memory holds a pin's answer, asking upstream if not. Raises RpcError."""
        await self._models.look_up(state.pin.request.model_name)
        while True:
            if not self._is_pinned(state):
                return
            query = self._query(state)
            self._set_key(state, key := query.keys[0])
            if (entry := self._lasting_entry(query)) is not None:
                break
            lookup = Lookup(query)
            result = await self._filler.fill_many(lookup, ask_upstream)
            outcome = result if isinstance(result, Outcome) else None
            if outcome and outcome.failed:
                # Under its own code, it would read as the admin port's refusal or absence.
                raise _unfit(f"the upstream answered {outcome.problem}")
            if (reason := lookup.reason) is Reason.RETIRED:
                continue
            # With a reason, what memory holds is the answer that was to be replaced.
            if not reason and (entry := self._local.peek(key, self._clock())) is not None:
                break
            body = (outcome.http or outcome).body if outcome else lookup.fetched.get(key, b"")
            self._check_budget(state, self._capacity.weight(len(key) + len(body)))
            raise _unfit(f"its answer cannot be stored ({reason or 'full'})")
        weight = self._capacity.weight(len(key) + len(entry.body), entry.attached)
        self._check_budget(state, weight)
        state.size, state.problem = len(state.pin.message) + weight, ""

    def _check_budget(self, state: PinState, answer_size: int) -> None:
        """Releases a pin's answer, and raises RpcError, if it would take pins past their budget."""
        size, others = len(state.pin.message) + answer_size, self.used - state.size
        if others + size > self.budget:
            self._set_key(state, None)
            state.size = 0
            problem = (
                f"this pin needs {size} bytes, and other pins hold {others} of the {self.budget} "
                f"that pins may ({format_size(self.budget)}); unpin some, or raise "
                "caches.local.size or caches.local.max_pin_share"
            )
            raise RpcError(failure(Code.RESOURCE_EXHAUSTED, problem))

    def _query(self, state: PinState) -> Query:
        """Plans a pin's request. Raises RpcError if its model is unknown or it is not cached."""
        request = state.pin.request
        model = self._models.known.get(request.model_name)
        if model is None:
            problem = f"the upstream serves no model named {request.model_name[:200]!r}"
            raise RpcError(failure(Code.NOT_FOUND, problem))
        planned = plan(state.pin.api, self._call(state), request, model, (), Role.PIN)
        if not isinstance(planned, Query) or planned.mode is Mode.SHADOW:
            why = explain_reason(model.name, model.policy, planned.reason)
            raise _unfit(f"it is not cached ({planned.reason}): {why}")
        return planned

    def _call(self, state: PinState) -> Call:
        """Returns the call that computes a pin, reading its header files again now and then."""
        now = time.monotonic()
        if state.call is None or now - state.call.started > _REREAD_SECONDS:
            try:
                call = Call.on_behalf(state.pin.headers())
            except ConfigError as error:
                raise _unfit(str(error)) from None
            # It may join a fill that is under way, but takes no answer that is stored already.
            state.call = call.copy()
            state.call.control = CacheControl(bypass=call.control.bypass, max_age=0)
        return state.call

    def _lasting_entry(self, query: Query) -> Entry | None:
        """Returns the stored answer, or None if there is none or it is due to be computed again."""
        now = self._clock()
        if (entry := self._local.peek(query.keys[0], now)) is None:
            return None
        life = min(entry.fresh_until - entry.created, query.model.policy.lifetime)
        lead = min(life / 2, 2 * (max(entry.cost, query.model.timing.latency) + TEND_SECONDS))
        is_due = is_near_expiry(entry, now, life) or now - entry.created >= life - lead
        return None if is_due else entry

    def _is_pinned(self, state: PinState) -> bool:
        return self.by_id.get(state.pin.id) is state

    def _set_key(self, state: PinState, key: bytes | None) -> None:
        """Pins `key` in place of the old one, which is let go unless another pin shares it."""
        if not self._is_pinned(state):
            key = None  # it was unpinned while its answer was being computed
        old, state.key = state.key, key
        if key is not None:
            self._capacity.pin(key)
        # Two pins share a key if they differ only in what the key leaves out.
        if old and old != key and all(other.key != old for other in self.by_id.values()):
            self._capacity.unpin(old, self._clock())


def _unfit(problem: str) -> RpcError:
    return RpcError(failure(Code.FAILED_PRECONDITION, f"cannot pin this request: {problem}"))
