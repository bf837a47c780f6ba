"""The admin RPCs that look into the cache: Stats, Explain, DescribeModel and Advise."""

import math
from dataclasses import dataclass

from infercache.capacity.advice.adviser import Adviser
from infercache.config.rules import rule_for
from infercache.models.table import ModelTable
from infercache.protocol.outcome import Reason
from infercache.services.admin_calls import AdminMethods, no_such_model
from infercache.services.explain import Explainer
from infercache.services.overview import Overview, add_hints
from infercache.telemetry.counters import Totals
from infercache_protos import admin


@dataclass
class Admin:
    """Serves Stats, Explain, DescribeModel and Advise."""

    _models: ModelTable
    _overview: Overview
    _totals: Totals
    _explainer: Explainer
    _adviser: Adviser

    def add_to(self, methods: AdminMethods) -> None:
        methods.add("Stats", admin.StatsRequest, self._read_stats)
        methods.add("Explain", admin.ExplainRequest, self._explain)
        methods.add("DescribeModel", admin.DescribeModelRequest, self._describe_model)
        methods.add("Advise", admin.AdviseRequest, self._advise)

    async def _read_stats(self, _request: admin.StatsRequest) -> admin.StatsResponse:
        await self._totals()
        return self._overview.read()

    async def _explain(self, asked: admin.ExplainRequest) -> admin.ExplainResponse:
        return await self._explainer.explain(asked.call)

    async def _describe_model(
        self, request: admin.DescribeModelRequest
    ) -> admin.DescribeModelResponse:
        """Describes a model's tensors, for a command whose file gives only their values."""
        facts = (await self._models.look_up(request.model)).policy.facts
        if facts is None:
            raise no_such_model(request.model, self._models.known)
        inputs = facts.config.input if facts.config else ()
        described = admin.DescribeModelResponse(
            is_batched=bool(facts.max_batch_size),
            optional_inputs=[each.name for each in inputs if each.optional],
            shape_tensors=[each.name for each in inputs if each.is_shape_tensor],
        )
        described.metadata.ParseFromString(facts.metadata)
        return described

    async def _advise(self, request: admin.AdviseRequest) -> admin.AdviseResponse:
        """Returns the advice for one model or all, with the settings that it would change."""
        if request.model and request.model not in self._models.known:
            raise no_such_model(request.model, self._models.known)
        counters, advice = await self._totals(), admin.AdviseResponse()
        advice.CopyFrom(every := await self._adviser.advise())
        del advice.models[:]
        settings = self._models.settings
        advice.lacks_local = "local" not in settings.caches.tiers_in_use(settings.tiers)
        as_written = sum(rule.reserve for rule in settings.models)
        advice.reserved = max(as_written, self._models.reserved)
        advice.models.extend(each for each in every.models if request.model in ("", each.name))
        for model in advice.models:
            known = self._models.known.get(model.name)
            add_hints(model, counters.model(model.name), known)
            if known and known.policy.bypass is Reason.SHADOW:
                model.differed = known.counts.shadow.differed
            if rule := rule_for(settings, model.name):
                model.rule.match = rule.match
                model.rule.ignore_metadata.extend(sorted(rule.ignore_metadata))
                if rule.max_ttl and math.isfinite(rule.max_ttl):
                    model.rule.max_ttl = rule.max_ttl
        return advice
