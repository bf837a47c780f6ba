"""The Purge RPC: retires or erases the answers of a model, of a tenant or to a request."""

import asyncio
import contextlib
from collections.abc import Collection
from dataclasses import dataclass

from infercache.cache.plan import Query, Role, plan
from infercache.capacity.pinning import PinState
from infercache.coherence.invalidation import Cause, Invalidation
from infercache.coherence.persistence import Persistence
from infercache.models.table import ModelTable
from infercache.protocol.bans import PROTOCOL_TAG, banned_keys, next_tenant_ban
from infercache.protocol.call import Call
from infercache.protocol.headers import tenant_tag
from infercache.protocol.status import Code, RpcError, failure
from infercache.services.admin_calls import AdminMethods, no_such_model
from infercache.services.answer_keys import AnswerKeys
from infercache.services.described_calls import other_spellings, read_call
from infercache.services.eraser import Eraser
from infercache.telemetry.background import Background
from infercache_backends.erasure import Erasure
from infercache_protos import admin


@dataclass
class Purges:
    """Serves Purge and GetErasure.

    A purge of less than a model that cannot be shared becomes a purge of the model.
    """

    _models: ModelTable
    _invalidation: Invalidation
    _persistence: Persistence | None
    _keys: AnswerKeys
    _eraser: Eraser
    _background: Background

    def add_to(self, methods: AdminMethods) -> None:
        methods.add("Purge", admin.PurgeRequest, self._purge)
        methods.add("GetErasure", admin.GetErasureRequest, self._eraser.read_progress)

    async def _purge(self, request: admin.PurgeRequest) -> admin.PurgeResponse:
        """Runs a purge to its end even if its caller leaves, as half a purge is unsafe."""

        async def outcome() -> admin.PurgeResponse | RpcError:
            try:
                return await self._carry_out(request)
            except RpcError as error:
                return error

        if isinstance(done := await asyncio.shield(self._background.spawn(outcome())), RpcError):
            raise done
        return done

    async def _carry_out(self, request: admin.PurgeRequest) -> admin.PurgeResponse:
        """Retires the answers that a request names, tells other gateways, and erases if asked."""
        await self._check(request)
        response, is_partial = admin.PurgeResponse(), request.tenant or request.HasField("call")
        is_everywhere = not (request.model or request.HasField("call"))
        # First, so that a ban is made on the generation and the bans that the others have.
        problem = await self._publish(everything=False) if is_partial else ""
        pins = await self._eraser.pins(response.erasure) if request.erase else []
        tag = tenant_tag(request.tenant.strip().encode()) if request.tenant else b""
        if tag:
            await self._eraser.unpin(self._pins_of(tag, request.model, pins), response.erasure)
            holders = self._invalidation.holding(self._named(request))
            models = sorted({*holders, *self._steps_behind(request.model)})
            whole = self._invalidation.ban_tenant(models, tag)
        elif is_partial:
            keys = await self._keys_of(request)
            await self._add_other_spellings(request.call, keys, pins)
            doomed = self._pins_under(keys, pins)  # before any ban changes their keys
            response.was_stored = await self._keys.any_stored(keys)
            await self._eraser.unpin(doomed, response.erasure)
            self._add_rest_twins(request, keys, response)
            models, whole = sorted(keys), self._invalidation.ban_keys(keys)
        else:
            models = whole = self._invalidation.rotate(self._named(request), Cause.PURGE)
        problem = problem or await self._publish(everything=is_everywhere)
        if problem and is_partial:
            whole = self._invalidation.rotate(models, Cause.PURGE)
        response.models.extend(sorted({*models, *whole}))
        response.whole_models.extend(name for name in whole if self._is_cached(name))
        if request.erase:
            erasure = self._erasure(None if is_everywhere else response.models, tag)
            if not is_partial and (steps := self._steps_behind(request.model)):
                response.erasure.notes.append(
                    "its steps keep their answers, from which its own are made again; "
                    f"erase {', '.join(steps)} too"
                )
            await self._eraser.erase(erasure, response.erasure, keeps_pins=not is_partial)
        if problem:
            raise RpcError(failure(Code.UNAVAILABLE, _unshared(problem, request, response)))
        return response

    async def _check(self, request: admin.PurgeRequest) -> None:
        """Raises RpcError if a request is contradictory, or names nothing that can be purged."""
        has_call = request.HasField("call")
        if not (request.all or request.model or request.tenant or has_call):
            raise _invalid("name a model, or set `all`")
        if has_call and (request.all or request.tenant):
            raise _invalid("give either a call, or a tenant or `all`; a call's tenant is a header")
        if request.tenant and not request.tenant.strip():
            raise _invalid("the tenant is blank")
        if request.tenant and not self._models.settings.tenant_header:
            problem = "this gateway tells no tenants apart; set tenant_header, and restart it"
            raise RpcError(failure(Code.FAILED_PRECONDITION, problem))
        if request.model and (await self._models.look_up(request.model)).policy.facts is None:
            raise no_such_model(request.model, self._models.known)

    def _named(self, request: admin.PurgeRequest) -> list[str]:
        """Lists the model that a request names, or else every model."""
        return [request.model] if request.model else list(self._models.known)

    def _steps_behind(self, name: str) -> list[str]:
        """Lists the cached steps from which the gateway may put an ensemble's answers together."""
        known = self._models.known
        facts = known[name].policy.facts if name in known else None
        holders = self._invalidation.holding([name])
        if facts is None or not any(known[each].policy.rule.steps for each in holders):
            return []
        return sorted(filter(self._is_cached, facts.steps))

    async def _keys_of(self, request: admin.PurgeRequest) -> dict[str, set[bytes]]:
        """Returns the keys of the call that a request describes, by model."""
        api, read, headers = read_call(request.call, self._models.settings.routes)
        if request.model not in ("", name := read.model_name):
            raise _invalid(f"the request is for model {name[:200]!r}, not {request.model!r}")
        if (model := await self._models.look_up(name)).policy.facts is None:
            raise no_such_model(name, self._models.known)
        return await self._keys.of(api, Call.on_behalf(headers), read, model)

    async def _add_other_spellings(
        self, call: admin.ClientCall, keys: dict[str, set[bytes]], pins: list[PinState]
    ) -> None:
        """Adds the keys of the same POST as other clients send it.

        A model has room for only so many bans, so those with no entry and no pin are left out.
        """
        for other, _ in other_spellings(call, self._models.settings.routes, only_likely=False):
            api, read, headers = other
            model = await self._models.look_up(read.model_name)
            with contextlib.suppress(RpcError):  # this spelling is never cached
                own = await self._keys.of(api, Call.on_behalf(headers), read, model)
                if self._pins_under(own, pins) or await self._keys.any_stored(own):
                    for name, found in own.items():
                        keys.setdefault(name, set()).update(found)
            await asyncio.sleep(0)

    def _add_rest_twins(
        self,
        request: admin.PurgeRequest,
        keys: dict[str, set[bytes]],
        response: admin.PurgeResponse,
    ) -> None:
        """Adds a ban of the model's REST answers, any of which may be to the same request.

        Their keys hold the bytes of each client's JSON, which a request's tensors do not show.
        """
        name = request.call.request.model_name
        if not keys.get(name) or not self._models.settings.rest_listen:
            return
        model = self._models.known[name]
        if model.http_replicas is not model.catalog.replicas:
            keys[name].add(next_tenant_ban(model.policy.bans, PROTOCOL_TAG))
            response.retired_rest = True
            response.erasure.notes.append(
                "any answer to it over REST was retired, but not erased; give its exact body with "
                f"--route /v2/models/{name}/infer, or erase the model"
            )

    async def _publish(self, *, everything: bool) -> str:
        """Shares rotations and bans through the store, if any. Returns the problem, or ""."""
        return await self._persistence.publish(everything=everything) if self._persistence else ""

    def _is_cached(self, name: str) -> bool:
        model = self._models.known.get(name)
        return bool(model and model.policy.rule.cache)

    def _pins_of(self, tag: bytes, model: str, pins: list[PinState]) -> list[PinState]:
        """Selects the pins of the tenant with this tag: for a model and the ensembles that call it.

        If `model` is empty, they are for every model.
        """
        header = (self._models.settings.tenant_header or "").encode()
        names = self._invalidation.holding([model])
        return [
            pin
            for pin in pins
            if tag in _call_of(pin).keyed.tenant_tags(header)
            and (not model or pin.pin.request.model_name in names)
        ]

    def _pins_under(self, keys: dict[str, set[bytes]], pins: list[PinState]) -> list[PinState]:
        """Selects the pins whose answers are stored under any of these keys."""
        found = []
        for pin in pins:
            if model := self._models.known.get(pin.pin.request.model_name):
                planned = plan(pin.pin.api, _call_of(pin), pin.pin.request, model, (), Role.PIN)
                if isinstance(planned, Query) and planned.keys[0] in keys.get(model.name, ()):
                    found.append(pin)
        return found

    def _erasure(self, names: Collection[str] | None, tag: bytes) -> Erasure:
        """Describes the entries to erase: retired, banned, or of the tenant with this tag."""
        policies = {name: model.policy for name, model in self._models.known.items()}
        live = {name: policy.generation for name, policy in policies.items()}
        keys = frozenset().union(*(banned_keys(policy.bans) for policy in policies.values()))
        return Erasure(None if names is None else frozenset(names), live, keys, tag)


def _call_of(pin: PinState) -> Call:
    return pin.call or Call.on_behalf(pin.pin.metadata)


def _invalid(problem: str) -> RpcError:
    return RpcError(failure(Code.INVALID_ARGUMENT, problem))


def _unshared(problem: str, request: admin.PurgeRequest, response: admin.PurgeResponse) -> str:
    """Words the error for a purge that other gateways could not be told of."""
    text = (
        f"purged on this gateway only, because {problem}. It keeps trying; until that "
        "works, other gateways and a restart may still serve the old answers"
    )
    if request.tenant or request.HasField("call"):
        text += ". To be safe, all the answers of the models concerned were retired"
    if request.erase:
        failures = "".join(f"; {failure}" for failure in response.erasure.failures)
        text += f". Erase again once it works{failures}"
    return text
