"""The admin RPCs that look into the cache: Stats and Explain."""

from dataclasses import dataclass

from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.services.admin_calls import AdminRoutes, read_call
from infercache.services.explain import Explainer
from infercache.services.overview import Overview
from infercache.telemetry.counters import Totals
from infercache_protos import admin


@dataclass
class Admin:
    _models: ModelTable
    _overview: Overview
    _totals: Totals
    _explainer: Explainer

    def add_to(self, routes: AdminRoutes) -> None:
        routes.add("Stats", admin.StatsRequest, self._read_stats)
        routes.add("Explain", admin.ExplainRequest, self._explain)

    async def _read_stats(self, _request: admin.StatsRequest) -> admin.StatsResponse:
        await self._totals()
        return self._overview.read()

    async def _explain(self, asked: admin.ExplainRequest) -> admin.ExplainResponse:
        headers, request = read_call(asked.call, self._models.settings.routes)
        return await self._explainer.explain(Call.on_behalf(headers), request)
