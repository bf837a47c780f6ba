"""Adds the gateway's hits to relayed ModelStatistics, where Triton's own cache would show them.

perf_analyzer needs this: it looks for the version whose counters moved, and reports from them.
"""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

import orjson
from google.protobuf.message import DecodeError

from infercache.protocol.call import Call
from infercache.protocol.status import Reply
from infercache.services.handlers import RpcHandlers
from infercache.telemetry.counters import Counters, Totals
from infercache.transport.methods import inference_method
from infercache_protos import inference


@dataclass
class ModelStatistics:
    """Relays ModelStatistics, and adds the gateway's own hits and misses to the reply."""

    _relay: Callable[[Call, bytes], Awaitable[Reply]]
    _totals: Totals

    def add_to(self, methods: RpcHandlers) -> None:
        methods.unary[inference_method("ModelStatistics")] = self._with_hits

    async def _with_hits(self, call: Call, message: bytes) -> Reply:
        reply = await self._relay(call, message)
        try:
            response = inference.ModelStatisticsResponse.FromString(reply.body)
        except DecodeError:
            return reply
        counters = await self._totals()
        for model in response.model_stats:
            for name, count, ns in _additions(counters, model.name, model.version):
                duration = getattr(model.inference_stats, name)
                duration.count += count
                duration.ns += ns
        reply.body = response.SerializeToString()
        return reply


def json_with_hits(counters: Counters, body: bytes) -> bytes:
    """Adds the gateway's hits to Triton's statistics in JSON. Any other body is left as it is."""
    try:
        document = orjson.loads(body)
        for model in document["model_stats"]:
            for name, count, ns in _additions(counters, model["name"], model["version"]):
                duration = model["inference_stats"][name]
                duration["count"] += count
                duration["ns"] += ns
        return orjson.dumps(document)
    except (ValueError, LookupError, TypeError):
        return body


def _additions(counters: Counters, model: str, version: str) -> Iterator[tuple[str, int, int]]:
    """Yields what to add to a version's statistics: a name, calls and nanoseconds.

    A call that shared another's fill never reached the server either, so it counts as a hit.
    """
    of_model = counters.models.get(model)
    if not of_model or not (counts := of_model.versions.get(version)):
        return
    if served := counts.hits + counts.misses_served:
        for name in ("success", "cache_hit"):
            yield name, served, int(counts.hit_seconds * 1e9)
        yield "queue", served, 0
    if missed := counts.misses - counts.misses_served:
        yield "cache_miss", missed, int((counts.miss_seconds + counts.insert_seconds) * 1e9)
