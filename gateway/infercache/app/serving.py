"""Builds the parts that answer clients. A lone gateway has them, and so has each worker."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from infercache.apis.old_keys import OldKeys
from infercache.cache.fetch import Fetcher
from infercache.cache.fill import Filler
from infercache.cache.flight import Flights
from infercache.cache.growing import BodyBudget
from infercache.cache.path import Cache
from infercache.cache.recorder import Recorder
from infercache.coherence.sampling import Sampling
from infercache.config.secrets import upstream_metadata
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.frontends.grpc.headers import HeaderReader
from infercache.frontends.grpc.nghttp2.server import Nghttp2Listener
from infercache.frontends.listener import Listener
from infercache.models.coordinator import Coordinator
from infercache.models.credentials import Credentials
from infercache.models.fair_limit import FairLimit
from infercache.models.table import ModelTable, Upkeep
from infercache.protocol.headers import is_always_keyed
from infercache.reuse.neighbours import NeighbourIndex
from infercache.reuse.similar import Similarity
from infercache.services.handlers import InPieces, RpcHandlers
from infercache.services.health import HEALTH_SERVICE, Health
from infercache.services.index import MergedIndex
from infercache.services.inference import Inference
from infercache.services.model_statistics import ModelStatistics
from infercache.services.recorded import Recorded
from infercache.services.reflection import Reflection
from infercache.services.relay import Relay
from infercache.services.repository import Repository, send_load
from infercache.shared_counters import Elsewhere, SharedCounters, private_credentials
from infercache.telemetry.activity import InFlight
from infercache.telemetry.background import Background
from infercache.telemetry.counters import Counters
from infercache.telemetry.trace import TRACE_LENGTH, Trace
from infercache.transport.methods import INFERENCE_SERVICE, MODEL_INFER
from infercache.upstream.catalog import Catalog, Watcher
from infercache.upstream.dialer import Dialer
from infercache.upstream.grpc_replica import GrpcReplica
from infercache.upstream.offline import NoReplicas
from infercache.upstream.replicas import NewReplica, Replicas, Resolver
from infercache_backends.tiers.stack import Tiers

if TYPE_CHECKING:
    from infercache.app.tracing import Tracing
    from infercache.upstream.http_catalog import HttpCatalog

_WORKERS_TRACE_LENGTH = TRACE_LENGTH // 2
"""It is emptied into the supervisor's every second."""
_COPIES_OF_A_BODY = 4
"""A growing body is joined, cut and stored, so only this part of the limit may be such bodies."""
Errand = Callable[..., Awaitable[Any]]


class Serving(Watcher):
    """A subclass calls `_build_models` and then `_build_path`. Nothing here opens a socket."""

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float],
        resolver: Resolver,
        board: SharedCounters | None = None,
    ) -> None:
        if settings.tenant_header and not is_always_keyed(settings.tenant_header.encode()):
            raise ConfigError(
                f"tenant_header: {settings.tenant_header} differs from call to call, or is the "
                "transport's own, and so is in no key; name the header that identifies a tenant"
            )
        self.settings = settings
        self.clock = clock
        self.counters, self.health = Counters(), Health(settings.upstreams)
        self.headers, self.chores = HeaderReader(), Background()
        self.tracing = _tracing_if_wanted()
        self.board = board
        self.errands: dict[str, Errand] = {}
        self.catalogs: dict[str, Catalog] = {}
        self.http_catalogs: dict[str, HttpCatalog] = {}
        for name in settings.upstreams:
            self._add_upstream(name, resolver)

    async def discover(self, name: str) -> None:
        """Looks for a model that is not known, and makes it ready for use if it is found."""
        raise NotImplementedError

    async def after_load(self, catalog: Catalog, name: str) -> None:
        """A load or unload has passed through. When this returns, no old answer is served."""
        raise NotImplementedError

    def done_once(self, name: str, work: Errand) -> Errand:
        """Work that must be seen through even if a worker dies, and so is its supervisor's."""
        self.errands[name] = work
        return work

    async def totals(self) -> Counters:
        """The whole gateway's counters, brought up to date."""
        raise NotImplementedError

    async def quiesce(self) -> None:
        """Returns once this process holds no retired answer, and has none left to write."""
        self.sampling.tidy()
        for tier in self.tiers.slow:
            await tier.written()

    def every_catalog(self) -> list[Catalog]:
        """In the same order in every process."""
        return [*self.catalogs.values(), *self.http_catalogs.values()]

    def in_flight(self) -> InFlight:
        """In this process."""
        calls = sum(each.calls_in_flight for each in self.listeners)
        held = sum(each.bytes_in_flight for each in self.listeners)
        return InFlight(calls, held, len(self.flights))

    def grpc_listener(self, routes: RpcHandlers, board: SharedCounters | None = None) -> Listener:
        settings, gauges = self.settings, board.ports[0] if board else None
        if settings.listener == "grpcio":
            from infercache.frontends.grpc.grpcio.server import (
                GrpcioListener,
            )  # grpc is slow to import

            return GrpcioListener(routes, self.headers, settings.limits, settings.tls, gauges)
        return Nghttp2Listener(routes, self.headers, settings.limits, settings.tls, gauges)

    def _add_upstream(self, name: str, dns: Resolver) -> None:
        def new_replicas(addresses: Sequence[str], new_replica: NewReplica) -> Replicas:
            balancer = self.tracing.replicas if self.tracing else Replicas
            balancer = NoReplicas if self.settings.offline else balancer
            placements = self.board.placements if self.board else None
            return balancer(name, addresses, new_replica, dns, placements)

        settings, upstream = self.settings, self.settings.upstreams[name]
        dialer = Dialer(name, upstream, settings.limits)
        replicas = new_replicas(upstream.addresses, partial(GrpcReplica, dialer))
        # A worker makes no calls of its own, so no secret's file need be fit when it starts.
        read_metadata = tuple if self.board else partial(upstream_metadata, name, upstream)
        self.catalogs[name] = Catalog(replicas, read_metadata, self, upstream.refresh_every)
        if upstream.urls:
            from infercache.upstream.http_catalog import HttpCatalog  # slow to import

            self.http_catalogs[name] = HttpCatalog(
                name,
                settings,
                new_replicas,
                read_metadata,
                self,
            )

    def _build_models(
        self,
        generation_of: Callable[[str], tuple[bytes, frozenset[bytes]]],
        upkeep: Upkeep,
        shared: SharedCounters | None,
        coordinator: Coordinator,
    ) -> None:
        gauge = self.board.backlog if self.board else Elsewhere()
        self.models = ModelTable(
            self.settings,
            self.catalogs,
            self.http_catalogs,
            generation_of,
            upkeep,
            self.discover,
            FairLimit(self.settings.limits.bytes_in_flight, self._count_models, gauge),
            self.counters,
            Credentials(
                shared.credentials if shared else private_credentials(),
                self.clock,
                self.settings.offline,
            ),
            coordinator,
        )

    def _build_path(
        self,
        tiers: Tiers,
        sampling: Sampling,
        neighbours: NeighbourIndex,
    ) -> None:
        limits, board, tracing, clock = self.settings.limits, self.board, self.tracing, self.clock
        models, self.tiers, self.sampling = self.models, tiers, sampling
        room = FairLimit(
            limits.queued_fills, self._count_models, board.fills if board else Elsewhere()
        )
        abandoned = board.abandoned_fills if board else Elsewhere()
        self.flights = Flights(limits, room, abandoned, clock)
        free = limits.bytes_in_flight // _COPIES_OF_A_BODY // (board.workers if board else 1)
        fetcher = Fetcher(tiers, BodyBudget(limits.message_size, free), clock)
        self.filler = filler = Filler(tiers.local, self.flights, fetcher, clock)
        self.old_keys = OldKeys(models, sampling.background, clock)
        new_cache = tracing.cache if tracing else Cache
        self.cache = new_cache(tiers, filler, sampling, self.old_keys, clock)
        similarity = Similarity(models, tiers.local, neighbours, filler, sampling, clock)
        new_inference = tracing.inference if tracing else Inference
        self.trace = Trace(_WORKERS_TRACE_LENGTH if board else TRACE_LENGTH)
        recorder = Recorder(self.trace, clock)
        self.inference = new_inference(
            models, tiers.local, self.cache, filler, similarity, recorder
        )

        routes = self._inference_routes()
        self.listener = self.grpc_listener(tracing.methods(routes) if tracing else routes, board)
        self.listeners = [self.listener]
        """Those that clients call: gRPC's, and then REST's."""
        self.rest = None
        if self.settings.rest_listen:
            from infercache.app.rest import RestPort

            self.rest = RestPort(self, routes)
            self.listeners.append(self.rest.listener)

    def _inference_routes(self) -> RpcHandlers:
        routes, relay = RpcHandlers({MODEL_INFER: self.inference.model_infer}), Relay(self.models)
        routes.in_pieces[MODEL_INFER] = InPieces(
            self.inference.new_scan, self.inference.model_infer_pieces
        )
        for service in (
            relay,
            MergedIndex(self.models),
            ModelStatistics(relay.about_one_model, self.totals),
            Repository(
                self.done_once("load", partial(send_load, self.models, self.after_load)),
                self.chores,
            ),
            self.health,
            Reflection([INFERENCE_SERVICE, HEALTH_SERVICE]),
        ):
            service.add_to(routes)
        if self.settings.offline:
            Recorded(self.models).add_to(routes)
        return routes

    def _count_models(self) -> int:
        return len(self.models.known)

    async def _drain_listeners(self) -> None:
        await asyncio.gather(*(each.drain(self.settings.drain.timeout) for each in self.listeners))

    async def _close_upstreams(self) -> None:
        if self.rest:
            self.rest.close()
        await asyncio.gather(*(catalog.close() for catalog in self.every_catalog()))


def _tracing_if_wanted() -> "Tracing | None":
    def variable(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    if variable("SDK_DISABLED") == "true" or variable("TRACES_EXPORTER") == "none":
        return None
    switches = ("TRACES_EXPORTER", "EXPORTER_OTLP_ENDPOINT", "EXPORTER_OTLP_TRACES_ENDPOINT")
    if not any(map(variable, switches)):
        return None
    try:
        from infercache.app.tracing import Tracing  # slow to import
    except ValueError as error:  # the SDK reads some of its variables as it loads
        raise ConfigError(f"cannot start tracing ({error})") from None
    return Tracing()
