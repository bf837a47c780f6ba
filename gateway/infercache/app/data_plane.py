"""Builds the parts that answer clients: the cache's path, the services and their listeners."""

import asyncio
from typing import TYPE_CHECKING

from infercache.apis.old_keys import OldKeys
from infercache.app.control import ControlPlane
from infercache.app.logged_calls import LoggedRpcs
from infercache.app.runtime import Runtime
from infercache.app.upstreams import Upstreams
from infercache.cache.fetch import Fetcher
from infercache.cache.fill import Filler
from infercache.cache.flight import Flights
from infercache.cache.growing import BodyBudget
from infercache.cache.path import Cache
from infercache.cache.recorder import Recorder
from infercache.frontends.grpc.headers import HeaderReader
from infercache.frontends.grpc.nghttp2.server import Nghttp2Listener
from infercache.frontends.listener import Listener
from infercache.models.fair_limit import FairLimit
from infercache.models.table import ModelTable
from infercache.reuse.similar import Similarity
from infercache.services.handlers import InPieces, RpcHandlers
from infercache.services.health import HEALTH_SERVICE
from infercache.services.index import MergedIndex
from infercache.services.model_statistics import ModelStatistics
from infercache.services.recorded import Recorded
from infercache.services.reflection import Reflection
from infercache.services.relay import Relay
from infercache.services.repository import Repository
from infercache.services.stream_infer import StreamInfer
from infercache.shared_counters import Elsewhere, PortGauges
from infercache.telemetry.activity import InFlight
from infercache.transport.methods import INFERENCE_SERVICE, MODEL_INFER
from infercache_backends.tiers.stack import Tiers

if TYPE_CHECKING:
    from infercache.app.rest import RestPort

_COPIES_OF_A_BODY = 4
"""A growing body is joined, cut and stored, so only this part of the limit may be such bodies."""


class DataPlane:
    """The parts of one process that answer clients. Building them opens no socket.

    A supervisor has a data plane too, for pins, `warm` and `explain`, but starts no listener of it.
    """

    def __init__(
        self,
        runtime: Runtime,
        upstreams: Upstreams,
        models: ModelTable,
        tiers: Tiers,
        control: ControlPlane,
    ) -> None:
        self.models, self.tiers, self.sampling = models, tiers, control.sampling
        self._runtime = runtime
        self._headers = HeaderReader()
        clock, tracing, shared = runtime.clock, runtime.tracing, runtime.shared_counters

        self.flights = _new_flights(runtime, models)
        fetcher = Fetcher(tiers, _new_body_budget(runtime), clock)
        self.filler = filler = Filler(tiers.local, self.flights, fetcher, clock)
        self.old_keys = OldKeys(models, self.sampling.background, clock)
        new_cache = tracing.cache if tracing else Cache
        self.cache = new_cache(tiers, filler, self.sampling, self.old_keys, clock)
        similarity = Similarity(
            models, tiers.local, control.neighbour_index, filler, self.sampling, clock
        )
        self.inference = runtime.new_inference(
            models, tiers.local, self.cache, filler, similarity, Recorder(runtime.trace, clock)
        )

        handlers = self._rpc_handlers(control)
        served = tracing.methods(handlers) if tracing else handlers
        if runtime.access_log:
            served = LoggedRpcs(runtime.access_log).around(served)
        self.listener = self.new_grpc_listener(served, shared.ports[0] if shared else None)
        self.listeners = [self.listener]
        """The listeners that clients call: gRPC's, and then REST's if that port is on."""
        self.rest: RestPort | None = None
        if runtime.settings.rest_listen:
            from infercache.app import logged_requests, rest  # slow to import

            self.rest = rest.RestPort(runtime, upstreams, models, control, self.inference, handlers)
            self.listeners.append(self.rest.listener)
            if runtime.access_log:
                logged_requests.log_requests(self.rest.listener, runtime.access_log)

    def new_grpc_listener(
        self, handlers: RpcHandlers, gauges: PortGauges | None = None
    ) -> Listener:
        """Builds a gRPC listener of the kind that the settings name."""
        settings = self._runtime.settings
        if settings.listener == "grpcio":
            from infercache.frontends.grpc.grpcio.server import GrpcioListener  # slow to import

            return GrpcioListener(handlers, self._headers, settings.limits, settings.tls, gauges)
        return Nghttp2Listener(handlers, self._headers, settings.limits, settings.tls, gauges)

    def in_flight(self) -> InFlight:
        """Counts the calls, bytes and fills that are in flight in this process."""
        calls = sum(each.calls_in_flight for each in self.listeners)
        held = sum(each.bytes_in_flight for each in self.listeners)
        return InFlight(calls, held, len(self.flights))

    async def quiesce(self) -> None:
        """Waits until this process holds no retired answer, and has none left to write."""
        self.sampling.tidy()
        for tier in self.tiers.slow:
            await tier.written()

    async def drain_listeners(self) -> None:
        """Stops taking calls, and waits up to `drain.timeout` for those in flight."""
        timeout = self._runtime.settings.drain.timeout
        await asyncio.gather(*(each.drain(timeout) for each in self.listeners))

    def close(self) -> None:
        if self.rest:
            self.rest.close()
        if self._runtime.access_log:
            self._runtime.access_log.close()

    def _rpc_handlers(self, control: ControlPlane) -> RpcHandlers:
        """Collects the handlers of every RPC that clients may call."""
        models, inference = self.models, self.inference
        handlers, relay = RpcHandlers({MODEL_INFER: inference.model_infer}), Relay(models)
        handlers.in_pieces[MODEL_INFER] = InPieces(inference.new_scan, inference.model_infer_pieces)
        for service in (
            relay,
            StreamInfer(models, inference),
            MergedIndex(models),
            ModelStatistics(relay.about_one_model, control.totals),
            Repository(control.send_load, self._runtime.chores),
            self._runtime.health,
            Reflection([INFERENCE_SERVICE, HEALTH_SERVICE]),
        ):
            service.add_to(handlers)
        if self._runtime.settings.offline:
            Recorded(models).add_to(handlers)
        return handlers


def _new_flights(runtime: Runtime, models: ModelTable) -> Flights:
    """Builds the table of fills, whose limits count the other workers' fills too."""
    limits, shared = runtime.settings.limits, runtime.shared_counters
    queued = shared.fills if shared else Elsewhere()
    abandoned = shared.abandoned_fills if shared else Elsewhere()
    room = FairLimit(limits.queued_fills, lambda: len(models.known), queued)
    return Flights(limits, room, abandoned, runtime.clock)


def _new_body_budget(runtime: Runtime) -> BodyBudget:
    """Gives this process its share of the memory for bodies that are still arriving."""
    limits, shared = runtime.settings.limits, runtime.shared_counters
    free = limits.bytes_in_flight // _COPIES_OF_A_BODY // (shared.workers if shared else 1)
    return BodyBudget(limits.message_size, free)
