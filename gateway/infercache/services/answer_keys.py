"""Finds every key under which the answer to a request, or a part of it, may be stored."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from infercache.apis.old_keys import OldKeys
from infercache.cache.api import Api
from infercache.cache.plan import Mode, Plan, Query, Role, plan
from infercache.models.report import explain_reason
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.protocol.cache_control import CacheControl
from infercache.protocol.call import Call
from infercache.protocol.outcome import Outcome, Pending
from infercache.protocol.request import Request
from infercache.protocol.status import Code, RpcError, failure
from infercache.reuse.graph import NotReproducibleError
from infercache.reuse.steps import Infer, run_graph
from infercache_backends.tiers.stack import Tiers


@dataclass
class AnswerKeys:
    """Finds a request's keys, by planning it as it is, with `exact`, and as a pin."""

    _models: ModelTable
    _infer: Infer
    _tiers: Tiers
    _old_keys: OldKeys
    _clock: Callable[[], float]

    async def any_stored(self, keys: dict[str, set[bytes]]) -> bool:
        """Whether any tier holds an entry under one of these keys."""
        every = [key for own in keys.values() for key in own]
        in_memory = any(self._tiers.local.peek(key, self._clock()) for key in every)
        return in_memory or bool(await self._tiers.find(every, lambda _: True))

    async def of(
        self, api: Api, call: Call, request: Request, model: Model
    ) -> dict[str, set[bytes]]:
        """Returns the keys of a request and of its steps, by model.

        A model that is bypassed for now has an empty set, as its keys cannot be known. Raises
        RpcError if the request is never cached.
        """
        call.control, exact = CacheControl(), call.copy()
        exact.control = CacheControl(exact=True)
        plans = [plan(api, each, request, model, ()) for each in (call, exact)]
        keys: dict[str, set[bytes]] = {}
        self._note(plan(api, call, request, model, (), Role.PIN), keys)
        for planned in plans:
            self._note(planned, keys)
            if planned.mode in (Mode.STEPS, Mode.WHOLE_BY_STEPS):
                await self._note_steps(planned, keys)
        if not keys and not model.policy.bypass:
            why = explain_reason(model.name, model.policy, plans[0].reason)
            problem = f"no answer to this request is ever stored ({plans[0].reason}): {why}"
            raise RpcError(failure(Code.FAILED_PRECONDITION, problem))
        return keys or {model.name: set()}

    async def _note_steps(self, planned: Plan, keys: dict[str, set[bytes]]) -> None:
        """Adds the keys of an ensemble's steps to `keys`.

        A step's request is made of earlier answers, so those that are not cached are fetched.
        """

        def infer(
            api: Api, call: Call, request: Request, model: Model, role: Role
        ) -> Outcome | Pending:
            self._note(step := plan(api, call, request, model, (), role), keys)
            if step.mode in (Mode.STEPS, Mode.WHOLE_BY_STEPS):
                return run_graph(step, self._models, infer)
            return self._infer(api, call, request, model, role)

        with contextlib.suppress(NotReproducibleError):
            await run_graph(planned, self._models, infer)

    def _note(self, planned: Plan, keys: dict[str, set[bytes]]) -> None:
        """Adds a plan's keys to `keys`, with those that an earlier release would have used."""
        if isinstance(planned, Query):
            own = keys.setdefault(planned.model.name, set())
            own.update(planned.keys, self._old_keys.keys_of(planned))
