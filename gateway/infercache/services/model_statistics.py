"""Adds the gateway's hits to relayed ModelStatistics, where Triton's own cache would show them.

perf_analyzer needs this: it looks for the version whose counters moved, and reports from them.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from infercache.protocol.call import Call
from infercache.protocol.status import Reply
from infercache.services.routes import Routes
from infercache.telemetry.counters import Counters, LookupCounts
from infercache.transport.methods import inference_method
from infercache_protos import inference


@dataclass
class ModelStatistics:
    _relay: Callable[[Call, bytes], Awaitable[Reply]]
    _counters: Counters

    def add_to(self, routes: Routes) -> None:
        routes.unary[inference_method("ModelStatistics")] = self._with_hits

    async def _with_hits(self, call: Call, message: bytes) -> Reply:
        reply = await self._relay(call, message)
        try:
            response = inference.ModelStatisticsResponse.FromString(reply.body)
        except DecodeError:
            return reply
        for model in response.model_stats:
            counts = self._counters.models.get(model.name)
            if counts and (lookups := counts.versions.get(model.version)):
                _add(model.inference_stats, lookups)
        reply.body = response.SerializeToString()
        return reply


def _add(stats: inference.InferStatistics, counts: LookupCounts) -> None:
    """A call that shared another's fill never reached the server either, so it counts as a hit."""
    if served := counts.hits + counts.misses_served:
        for duration in (stats.success, stats.cache_hit):
            duration.count += served
            duration.ns += int(counts.hit_seconds * 1e9)
        stats.queue.count += served
    if missed := counts.misses - counts.misses_served:
        stats.cache_miss.count += missed
        stats.cache_miss.ns += int((counts.miss_seconds + counts.insert_seconds) * 1e9)
