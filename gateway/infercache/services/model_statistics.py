"""Adds the gateway's hits to relayed ModelStatistics, where Triton's own cache would show them.

perf_analyzer needs this: it looks for the version whose counters moved, and reports from them.
"""

from collections.abc import Awaitable, Callable

from google.protobuf.message import DecodeError

from infercache.protocol.call import Call
from infercache.protocol.status import Reply
from infercache.services.routes import Routes
from infercache.telemetry.counters import Counters, LookupCounts
from infercache.transport.methods import inference_method
from infercache_protos import inference


class Statistics:
    def __init__(
        self, relay: Callable[[Call, bytes], Awaitable[Reply]], counters: Counters
    ) -> None:
        self._relay = relay
        self._counters = counters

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
    if served := counts.hits + counts.spared:
        for duration in (stats.success, stats.cache_hit):
            duration.count += served
            duration.ns += counts.hit_ns
        stats.queue.count += served
    if missed := counts.misses - counts.spared:
        stats.cache_miss.count += missed
        stats.cache_miss.ns += counts.miss_ns + counts.insert_ns
