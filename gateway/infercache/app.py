"""Builds the gateway from its settings, starts it and drains it."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial

from infercache.cache.fill import Fill, Filler
from infercache.cache.flight import Flights
from infercache.cache.generations import Generations
from infercache.cache.instruments import publish_cache_metrics, publish_triton_metrics
from infercache.cache.invalidation import Invalidation
from infercache.cache.models import Models
from infercache.cache.path import Cache
from infercache.cache.report import ModelReport
from infercache.cache.verify import Verifier
from infercache.cache.vetting import apply_rules, reports_on, vet
from infercache.config.errors import ConfigError
from infercache.config.secrets import upstream_metadata
from infercache.config.settings import Settings
from infercache.listeners.http import HttpListener
from infercache.listeners.listener import Listener
from infercache.listeners.nghttp2.server import Nghttp2Listener
from infercache.listeners.sockets import address_of, bind
from infercache.services.admin import ADMIN_SERVICE, Admin, admin_token
from infercache.services.health import HEALTH_SERVICE, Health
from infercache.services.inference import Inference
from infercache.services.reflection import Reflection
from infercache.services.relay import Relay
from infercache.services.repository import Repository
from infercache.services.routes import Routes
from infercache.services.statistics import Statistics
from infercache.services.stats import StatsReader
from infercache.telemetry.background import Background
from infercache.telemetry.counters import Counters
from infercache.telemetry.logs import log
from infercache.telemetry.metrics import Metrics
from infercache.upstream.catalog import Catalog
from infercache.upstream.dialer import Dialer
from infercache.upstream.replicas import Replicas, Resolver, resolve_by_dns
from infercache.wire.digest import HASHES
from infercache.wire.head import HeadReader
from infercache.wire.methods import INFERENCE_SERVICE
from infercache_backends.memory import MemoryStore

__all__ = ["Gateway", "ModelReport"]

_SWEEP_SECONDS = 1.0
_SWEEP_BATCH = 200
_DRAIN_SECONDS = 25.0


class Gateway:
    address: str
    http_address: str
    admin_address: str

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float] = time.time,
        resolver: Resolver = resolve_by_dns,
    ) -> None:
        self.settings = settings
        self._clock = clock
        self.counters = Counters()
        self.health = Health()
        self.local = MemoryStore(settings.caches.local.size, settings.caches.local.max_entry_share)
        self.catalogs = {
            name: Catalog(
                Replicas(
                    name, upstream.addresses, Dialer(name, upstream, settings.limits), resolver
                ),
                upstream_metadata(name, upstream),
            )
            for name, upstream in settings.upstreams.items()
        }
        generations = Generations()
        self.models = Models(settings, self.catalogs, generations, self.local, self.counters, clock)
        self.invalidation = Invalidation(self.models, generations)
        self.verifier = Verifier(self.models, self.invalidation, clock)
        self.flights: Flights[Fill] = Flights(settings.limits)
        self.cache = Cache(
            self.local, Filler(self.local, self.flights, clock), self.verifier, clock
        )
        self._background = Background()
        self._heads = HeadReader(HASHES[settings.key_hash])
        self.listener = self._listener(self._routes())
        stats = StatsReader(self.models, self.counters, self.local, self._in_flight)
        self._admin = Admin(self.models, self.invalidation, stats, self.local, self._heads, clock)
        self._stopping = asyncio.Event()
        self._late_error: ConfigError | None = None
        self._running = contextlib.AsyncExitStack()

    async def check(self) -> list[ModelReport]:
        """What would be cached, without listening."""
        try:
            await self._refresh_catalogs()
            for name, catalog in self.catalogs.items():
                if not catalog.loaded:
                    raise ConfigError(
                        f"upstreams.{name}: cannot reach it ({catalog.problem}); "
                        "check that the address is the model server's gRPC port"
                    )
            return reports_on(self.models)
        finally:
            await self._close_upstreams()

    async def start(self) -> None:
        """If the upstream is down, the gateway starts all the same and is ready once it is up."""
        settings = self.settings
        async with contextlib.AsyncExitStack() as running:
            grpc_socket = running.enter_context(bind(settings.listen, "listen"))
            http_socket = running.enter_context(bind(settings.http_listen, "http_listen"))
            self.address, self.http_address = address_of(grpc_socket), address_of(http_socket)
            admin_socket = running.enter_context(bind(settings.admin_listen, "admin_listen"))
            self.admin_address = address_of(admin_socket)
            self._admin.token = admin_token(settings, self.admin_address)
            running.push_async_callback(self._close_upstreams)
            running.push_async_callback(self.verifier.background.close)
            running.push_async_callback(self._background.close)

            metrics = self._metrics()
            running.callback(metrics.close)
            http = HttpListener(self.health, metrics)
            await http.start(http_socket)
            running.push_async_callback(http.close)

            await self._refresh_catalogs()
            self._become_ready_if_loaded()
            admin = self._listener(self._admin_routes())
            await admin.start(admin_socket)
            running.push_async_callback(admin.drain, 1)
            await self.listener.start(grpc_socket)
            running.push_async_callback(self.flights.drain, 0)
            running.push_async_callback(self.listener.drain, _DRAIN_SECONDS)
            self._start_background_work()
            self._running = running.pop_all()
        log.info("listening", grpc=self.address, http=self.http_address, admin=self.admin_address)

    async def run(self) -> None:
        """Serves until `stop`, then drains."""
        try:
            await self._stopping.wait()
        finally:
            await self.drain()
        if self._late_error:
            raise self._late_error

    def stop(self) -> None:
        self._stopping.set()

    async def drain(self) -> None:
        self.health.begin_draining()
        await self._running.aclose()

    async def poll(self, upstream: str) -> None:
        """One round of keeping up with an upstream."""
        catalog = self.catalogs[upstream]
        with contextlib.suppress(ConfigError):  # a file that is being replaced keeps its last value
            catalog.metadata = upstream_metadata(upstream, self.settings.upstreams[upstream])
        await catalog.poll()
        self.verifier.review_suspensions()
        try:
            self._become_ready_if_loaded()
        except ConfigError as error:
            self._late_error = error
            self.stop()

    def reload(self, settings: Settings) -> None:
        """Adopts the new rules, or raises ConfigError and keeps the old."""
        apply_rules(self.models, settings)

    def _listener(self, routes: Routes) -> Listener:
        settings = self.settings
        if settings.listener == "grpcio":
            from infercache.listeners.grpcio import GrpcioListener  # grpc is slow to import

            return GrpcioListener(routes, self._heads, settings.limits, settings.tls)
        return Nghttp2Listener(routes, self._heads, settings.limits, settings.tls)

    def _in_flight(self) -> tuple[int, int]:
        return self.listener.calls_in_flight, len(self.flights)

    def _admin_routes(self) -> Routes:
        routes = Routes()
        self._admin.add_to(routes)
        Reflection([ADMIN_SERVICE]).add_to(routes)
        return routes

    def _routes(self) -> Routes:
        routes = Routes()
        Inference(self.models, self.cache, self.counters).add_to(routes)
        relay = Relay(self.models)
        relay.add_to(routes)
        Statistics(relay.about_one_model, self.counters).add_to(routes)
        Repository(self.models, self.invalidation, self._background).add_to(routes)
        self.health.add_to(routes)
        Reflection([INFERENCE_SERVICE, HEALTH_SERVICE]).add_to(routes)
        return routes

    def _metrics(self) -> Metrics:
        metrics = Metrics()
        publish_triton_metrics(metrics, self.counters, self.local)
        publish_cache_metrics(metrics, self.counters, self.local)
        metrics.gauge(
            "infercache_calls_in_flight",
            "Calls and streams being served",
            lambda: self.listener.calls_in_flight,
        )
        metrics.gauge(
            "infercache_bytes_in_flight",
            "Bytes that they hold",
            lambda: self.listener.bytes_in_flight,
        )
        metrics.gauge(
            "infercache_fills_in_flight", "Misses that wait for the upstream", self.flights.__len__
        )
        return metrics

    def _start_background_work(self) -> None:
        for name, upstream in self.settings.upstreams.items():
            self._background.every(upstream.refresh_every, partial(self.poll, name))
        self._background.every(_SWEEP_SECONDS, self._sweep)

    def _become_ready_if_loaded(self) -> None:
        if self.health.ready or self.health.draining:
            return
        if all(catalog.loaded for catalog in self.catalogs.values()):
            vet(self.models)
            self.health.become_ready()

    async def _refresh_catalogs(self) -> None:
        await asyncio.gather(*(catalog.refresh() for catalog in self.catalogs.values()))

    async def _close_upstreams(self) -> None:
        await asyncio.gather(*(catalog.close() for catalog in self.catalogs.values()))

    async def _sweep(self) -> None:
        while self.local.sweep(self._clock(), _SWEEP_BATCH):
            await asyncio.sleep(0)
