"""The operator's service: statistics, purges and explanations."""

import hmac
import ipaddress
import uuid
from collections.abc import Awaitable, Callable
from typing import TypeVar

from google.protobuf.message import Message

from infercache.cache.explain import explain
from infercache.cache.invalidation import Invalidation
from infercache.cache.models import Models
from infercache.config.errors import ConfigError, suggest
from infercache.config.secrets import secret_from
from infercache.config.settings import Settings
from infercache.config.units import split_address
from infercache.services.routes import Routes, parse
from infercache.services.stats import StatsReader
from infercache.telemetry.outcomes import Cause
from infercache.wire.call import Call
from infercache.wire.head import HeadReader
from infercache.wire.request import RequestReader
from infercache.wire.status import Code, Reply, RpcError, failure
from infercache_backends.memory import MemoryStore
from infercache_protos import admin

ADMIN_SERVICE = "infercache.admin.v1.Admin"
GATEWAY_ID = "infercache-gateway"
"""The trailer by which a caller knows two addresses for one gateway."""

M = TypeVar("M", bound=Message)


def admin_token(settings: Settings, bound_address: str) -> str | None:
    """Raises ConfigError if other machines could reach the port without one."""
    token = secret_from(settings.admin_token, settings.admin_token_file, "admin_token")
    token = token and token.strip()
    if token and not (token.isascii() and token.isprintable()):
        raise ConfigError("admin_token: must be one line of ASCII, as it is sent in a header")
    if not token and not ipaddress.ip_address(split_address(bound_address)[0]).is_loopback:
        raise ConfigError(
            f"admin_listen: {settings.admin_listen} is not on loopback, so it needs a token; "
            "set admin_token_file or INFERCACHE_ADMIN_TOKEN, or listen on 127.0.0.1"
        )
    return token


class Admin:
    def __init__(
        self,
        models: Models,
        invalidation: Invalidation,
        stats: StatsReader,
        local: MemoryStore,
        heads: HeadReader,
        clock: Callable[[], float],
    ) -> None:
        self.token: str | None = None
        self._trailers = ((GATEWAY_ID.encode(), uuid.uuid4().hex.encode()),)
        self._models = models
        self._invalidation = invalidation
        self._stats = stats
        self._local = local
        self._heads = heads
        self._clock = clock

    def add_to(self, routes: Routes) -> None:
        self._add(routes, "Stats", admin.StatsRequest, self._read_stats)
        self._add(routes, "Purge", admin.PurgeRequest, self._purge)
        self._add(routes, "Explain", admin.ExplainRequest, self._explain)

    def _add(
        self, routes: Routes, name: str, kind: type[M], method: Callable[[M], Awaitable[Message]]
    ) -> None:
        async def handle(call: Call, message: bytes) -> Reply:
            self._authenticate(call)
            response = await method(parse(kind, message))
            return Reply(response.SerializeToString(), trailers=self._trailers)

        routes.unary[f"/{ADMIN_SERVICE}/{name}"] = handle

    def _authenticate(self, call: Call) -> None:
        scheme, _, given = dict(call.headers).get(b"authorization", b"").partition(b" ")
        if self.token and not (
            scheme.lower() == b"bearer" and hmac.compare_digest(given, self.token.encode())
        ):
            problem = "the admin token is missing or wrong; send `authorization: Bearer TOKEN`"
            raise RpcError(failure(Code.UNAUTHENTICATED, problem))

    async def _read_stats(self, _request: admin.StatsRequest) -> admin.StatsResponse:
        return self._stats.read()

    async def _purge(self, request: admin.PurgeRequest) -> admin.PurgeResponse:
        known = self._models.known
        if not (request.all or request.model):
            raise RpcError(failure(Code.INVALID_ARGUMENT, "name a model, or set `all`"))
        if not request.all and (await self._models.look_up(request.model)).facts is None:
            name = request.model[:200]
            mend = suggest(name, known) if known else "the gateway knows of none yet"
            problem = f"no model is named {name!r}; {mend}"
            raise RpcError(failure(Code.NOT_FOUND, problem[:1000]))
        names = list(known) if request.all else [request.model]
        return admin.PurgeResponse(models=self._invalidation.rotate(names, Cause.PURGE))

    async def _explain(self, asked: admin.ExplainRequest) -> admin.ExplainResponse:
        head, _ = self._heads.read(tuple(map(_as_sent, asked.call.metadata)))
        request = RequestReader().read(asked.call.request.SerializeToString())
        model = await self._models.look_up(request.envelope.model_name)
        found = explain(head, request, model, self._local, self._clock())
        response = admin.ExplainResponse(
            status=found.status,
            reason=found.reason or "",
            explanation=found.text,
            tier=found.tier,
            age_seconds=found.age,
            key=found.key.hex(),
        )
        for name, value in found.parts:
            response.key_parts.add(name=name, value=value)
        return response


def _as_sent(header: admin.ClientCall.Header) -> tuple[bytes, bytes]:
    """gRPC clients send a binary value as base64 without its padding."""
    name, value = header.name.lower().encode(), header.value.encode()
    return name, value.rstrip(b"=") if name.endswith(b"-bin") else value
