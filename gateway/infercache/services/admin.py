"""The admin RPCs that look into the cache, or empty it: Stats, Explain and Purge."""

from dataclasses import dataclass

from infercache.coherence.invalidation import Cause, Invalidation
from infercache.coherence.persistence import Persistence
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.status import Code, RpcError, failure
from infercache.services.admin_calls import AdminRoutes, no_such_model, read_call
from infercache.services.explain import Explainer
from infercache.services.overview import Overview
from infercache.telemetry.counters import Totals
from infercache_protos import admin


@dataclass
class Admin:
    _models: ModelTable
    _invalidation: Invalidation
    _persistence: Persistence | None
    _overview: Overview
    _totals: Totals
    _explainer: Explainer

    def add_to(self, routes: AdminRoutes) -> None:
        routes.add("Stats", admin.StatsRequest, self._read_stats)
        routes.add("Purge", admin.PurgeRequest, self._purge)
        routes.add("Explain", admin.ExplainRequest, self._explain)

    async def _read_stats(self, _request: admin.StatsRequest) -> admin.StatsResponse:
        await self._totals()
        return self._overview.read()

    async def _purge(self, request: admin.PurgeRequest) -> admin.PurgeResponse:
        known = self._models.known
        if not (request.all or request.model):
            raise RpcError(failure(Code.INVALID_ARGUMENT, "name a model, or set `all`"))
        if not request.all and (await self._models.look_up(request.model)).policy.facts is None:
            raise no_such_model(request.model, known)
        names = list(known) if request.all else [request.model]
        purged = self._invalidation.rotate(names, Cause.PURGE)
        shared = self._persistence
        if shared and (problem := await shared.publish(everything=request.all)):
            problem = (
                f"purged on this gateway only, because {problem}. It keeps trying; until that "
                "works, other gateways and a restart may still serve the old answers"
            )
            raise RpcError(failure(Code.UNAVAILABLE, problem))
        return admin.PurgeResponse(models=purged)

    async def _explain(self, asked: admin.ExplainRequest) -> admin.ExplainResponse:
        headers, request = read_call(asked.call, self._models.settings.routes)
        return await self._explainer.explain(Call.on_behalf(headers), request)
