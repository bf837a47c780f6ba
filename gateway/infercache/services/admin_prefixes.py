"""The admin RPCs for prompt prefixes. A prefix is shown by its id and length, never its text."""

from dataclasses import dataclass

from infercache.config.prefixes import Prompt
from infercache.models.table import ModelTable
from infercache.protocol.kserve.tensors import datatype_of
from infercache.protocol.status import Code, RpcError, failure
from infercache.services.admin_calls import AdminMethods, no_such_model
from infercache.services.overview import reuse_stats
from infercache.upstream.prefixes.keep_warm import KeepWarm
from infercache.upstream.prefixes.kept import Prefix
from infercache.upstream.prefixes.steering import Steering
from infercache_protos import admin


@dataclass
class AdminPrefixes:
    """Serves ListPrefixes, PinPrefix and UnpinPrefix."""

    _models: ModelTable

    def add_to(self, methods: AdminMethods) -> None:
        methods.add("ListPrefixes", admin.ListPrefixesRequest, self._list)
        methods.add("PinPrefix", admin.PrefixRequest, self._pin)
        methods.add("UnpinPrefix", admin.PrefixRequest, self._unpin)

    async def _list(self, _request: admin.ListPrefixesRequest) -> admin.ListPrefixesResponse:
        return admin.ListPrefixesResponse(
            prefixes=[
                _describe(name, prefix)
                for name, model in sorted(self._models.known.items())
                if model.keep_warm
                for prefix in model.keep_warm.steering.kept.all
            ]
        )

    async def _pin(self, request: admin.PrefixRequest) -> admin.PrefixInfo:
        keep_warm = await self._keep_warm(request.model)
        prompt = _prompt(request)
        try:
            _check_kind(keep_warm.steering, prompt)
            prefix = keep_warm.steering.kept.pin(prompt)
        except ValueError as error:
            raise RpcError(failure(Code.FAILED_PRECONDITION, str(error))) from None
        keep_warm.tend()
        return _describe(request.model, prefix)

    async def _unpin(self, request: admin.PrefixRequest) -> admin.UnpinResponse:
        keep_warm = await self._keep_warm(request.model)
        try:
            prefix_id = request.id or _prompt(request).id
            return admin.UnpinResponse(id=prefix_id, found=keep_warm.steering.kept.unpin(prefix_id))
        except ValueError as error:
            raise RpcError(failure(Code.FAILED_PRECONDITION, str(error))) from None

    async def _keep_warm(self, name: str) -> KeepWarm:
        """Returns a model's KeepWarm. Raises RpcError if it is unknown or has no `prefixes`."""
        model = await self._models.look_up(name)
        if model.policy.facts is None:
            raise no_such_model(name, self._models.known)
        if model.keep_warm is None:
            problem = f"the rule for {name!r} has no `prefixes`; add that setting"
            raise RpcError(failure(Code.FAILED_PRECONDITION, problem))
        return model.keep_warm


def _prompt(request: admin.PrefixRequest) -> Prompt:
    """Reads the prefix in a request. Raises RpcError unless it is either text or tokens."""
    try:
        if bool(request.text) == bool(request.tokens):
            raise ValueError("give the prefix as either text or tokens")
        return Prompt.prefix(request.text or list(request.tokens))
    except ValueError as error:
        raise RpcError(failure(Code.INVALID_ARGUMENT, str(error))) from None


def _check_kind(steering: Steering, prompt: Prompt) -> None:
    """Refuses a prefix of the wrong kind: it would match no request, and fail every refresh."""
    if steering.facts.api and not prompt.is_text:
        raise ValueError("a chat route keeps system prompts; give text, not token ids")
    config, name = steering.facts.config, steering.settings.input
    for declared in config.input if config else ():
        if declared.name == name and (datatype_of(declared) == "BYTES") != prompt.is_text:
            kind = "token ids, as in a .json file" if prompt.is_text else "text"
            raise ValueError(f"input {name!r} is {datatype_of(declared)}; give {kind}")


def _describe(model: str, prefix: Prefix) -> admin.PrefixInfo:
    return admin.PrefixInfo(
        model=model,
        id=prefix.prompt.id,
        source=prefix.source,
        is_text=prefix.prompt.is_text,
        length=len(prefix.prompt.data) if prefix.prompt.is_text else prefix.prompt.tokens,
        uses=prefix.uses,
        refreshes=prefix.refreshes,
        reuse=reuse_stats(prefix.reuse) if prefix.reuse.reports else None,
    )
