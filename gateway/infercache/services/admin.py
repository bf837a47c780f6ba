"""The admin RPCs that look into the cache, or empty it: Stats, Explain and Purge."""

from collections.abc import Callable

from infercache.cache.explain import explain
from infercache.coherence.invalidation import Invalidation
from infercache.models.table import Models
from infercache.protocol.head import HeadReader
from infercache.protocol.request import RequestReader
from infercache.protocol.status import Code, RpcError, failure
from infercache.reuse.normalize import normalized
from infercache.services.admin_calls import AdminRoutes, headers_of, no_such_model
from infercache.services.overview import StatsReader
from infercache.telemetry.outcomes import Cause
from infercache_backends.tiers.stack import Tiers
from infercache_protos import admin


class Admin:
    def __init__(
        self,
        models: Models,
        invalidation: Invalidation,
        stats: StatsReader,
        tiers: Tiers,
        heads: HeadReader,
        clock: Callable[[], float],
    ) -> None:
        self._models = models
        self._invalidation = invalidation
        self._stats = stats
        self._tiers = tiers
        self._heads = heads
        self._clock = clock

    def add_to(self, routes: AdminRoutes) -> None:
        routes.add("Stats", admin.StatsRequest, self._read_stats)
        routes.add("Purge", admin.PurgeRequest, self._purge)
        routes.add("Explain", admin.ExplainRequest, self._explain)

    async def _read_stats(self, _request: admin.StatsRequest) -> admin.StatsResponse:
        return self._stats.read()

    async def _purge(self, request: admin.PurgeRequest) -> admin.PurgeResponse:
        known = self._models.known
        if not (request.all or request.model):
            raise RpcError(failure(Code.INVALID_ARGUMENT, "name a model, or set `all`"))
        if not request.all and (await self._models.look_up(request.model)).facts is None:
            raise no_such_model(request.model, known)
        purged = self._invalidation.rotate(
            list(known) if request.all else [request.model], Cause.PURGE
        )
        if problem := await self._invalidation.publish(everything=request.all):
            problem = (
                f"purged on this gateway only, because {problem}. It keeps trying; until that "
                "works, other gateways and a restart may still serve the old answers"
            )
            raise RpcError(failure(Code.UNAVAILABLE, problem))
        return admin.PurgeResponse(models=purged)

    async def _explain(self, asked: admin.ExplainRequest) -> admin.ExplainResponse:
        head, _ = self._heads.read(headers_of(asked.call))
        request = RequestReader().read(asked.call.request.SerializeToString())
        model = await self._models.look_up(request.envelope.model_name)
        how = None if request.bypass or head.control.exact else model.rule.normalize
        message = normalized(request, how) if how else None
        normal = RequestReader().read(message) if message else None
        found = await explain(head, request, normal, model, self._tiers, self._clock())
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
