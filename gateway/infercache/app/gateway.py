"""The life of a gateway: checking, starting, becoming ready, and draining."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from functools import partial

from infercache.app import ports
from infercache.app.parts import Parts
from infercache.capacity.pinned_request import configured_pins
from infercache.capacity.pinning import TEND_SECONDS
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.frontends.sockets import address_of, bind
from infercache.models.report import ModelReport
from infercache.models.validation import reports_on, validate, with_new_rules
from infercache.services.admin_calls import admin_token
from infercache.telemetry.logs import log
from infercache.upstream.catalog import Catalog
from infercache.upstream.replicas import Resolver, resolve_by_dns
from infercache_backends.store import StoreError

_SWEEP_SECONDS = 1.0
_SWEEP_BATCH = 200
_RESIZE_SECONDS = 2.0


def _traces_are_wanted() -> bool:
    def variable(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    if variable("SDK_DISABLED") == "true" or variable("TRACES_EXPORTER") == "none":
        return False
    switches = ("TRACES_EXPORTER", "EXPORTER_OTLP_ENDPOINT", "EXPORTER_OTLP_TRACES_ENDPOINT")
    return any(map(variable, switches))


class Gateway(Parts):
    """A whole gateway, to run in the caller's event loop."""

    address: str
    rest_address: str | None = None
    http_address: str
    admin_address: str

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float] = time.time,
        resolver: Resolver = resolve_by_dns,
    ) -> None:
        self._tracing = None
        if _traces_are_wanted():
            try:
                from infercache.app.tracing import Tracing  # slow to import
            except ValueError as error:  # the SDK reads some of its variables as it loads
                raise ConfigError(f"cannot start tracing ({error})") from None

            self._tracing = Tracing()
        super().__init__(settings, clock, resolver, self._tracing)
        routes = ports.inference_routes(self)
        traced = self._tracing.routes(routes) if self._tracing else routes
        self.listener = ports.grpc_listener(self, traced)
        self.listeners = [self.listener]
        """Those that clients call."""
        self.rest = None
        if settings.rest_listen:
            from infercache.app.rest import RestPort

            self.rest = RestPort(self, routes, self._tracing)
            self.listeners.append(self.rest.listener)
        self._stopping = asyncio.Event()
        self._late_error: ConfigError | None = None
        self._running = contextlib.AsyncExitStack()

    async def check(self) -> list[ModelReport]:
        """What would be cached, without listening."""
        try:
            await self.stores.open(beside_a_gateway=True)
            await asyncio.gather(*(each.refresh_fully() for each in self._every_catalog()))
            for name, catalog in self.catalogs.items():
                if not catalog.loaded:
                    raise ConfigError(
                        f"upstreams.{name}: cannot reach it ({catalog.problem}); "
                        "check that the address is the model server's gRPC port"
                    )
            return reports_on(self.models)
        finally:
            await self.stores.close()
            await self._close_upstreams()

    async def start(self) -> None:
        """Opens the stores and the ports. It is ready once any upstream has answered."""
        settings = self.settings
        if settings.routes and not settings.rest_listen:
            raise ConfigError(
                "routes: they are served on the REST port, which is off; "
                "open it with --rest-listen 127.0.0.1:8100"
            )
        # Drained in the reverse of this order.
        async with contextlib.AsyncExitStack() as running:
            on_drain = running.push_async_callback
            grpc_socket = running.enter_context(bind(settings.listen, "listen"))
            http_socket = running.enter_context(bind(settings.http_listen, "http_listen"))
            admin_socket = running.enter_context(bind(settings.admin_listen, "admin_listen"))
            self.address, self.http_address = address_of(grpc_socket), address_of(http_socket)
            self.admin_address = address_of(admin_socket)
            client_sockets = [grpc_socket]
            if settings.rest_listen:
                rest_socket = running.enter_context(bind(settings.rest_listen, "rest_listen"))
                self.rest_address = address_of(rest_socket)
                client_sockets.append(rest_socket)
            token = admin_token(settings, self.admin_address)

            if self._tracing:
                on_drain(self._tracing.export.close)
            on_drain(self._close_upstreams)
            running.callback(self.neighbours.close)
            on_drain(self.stores.close)
            await self.stores.open()
            await self._load_pins()
            if self.persistence:
                on_drain(self.persistence.close)
            on_drain(self.verifier.background.close)
            on_drain(self.pins.background.close)
            on_drain(self.refreshes.close)
            on_drain(self.chores.close)

            metrics = ports.metrics_of(self, self.listeners)
            running.callback(metrics.close)
            http = ports.http_listener(self, self.listeners, metrics)
            await http.start(http_socket)
            on_drain(http.close)

            await self._refresh_catalogs()
            prepared = await self._prepare_if_loaded()
            admin = ports.grpc_listener(self, ports.admin_routes(self, self.listeners, token))
            await admin.start(admin_socket)
            on_drain(admin.drain, 1)
            for listener, bound in zip(self.listeners, client_sockets, strict=True):
                await listener.start(bound)
            on_drain(self.flights.close)
            on_drain(self._drain_listeners)
            if prepared:
                self.health.become_ready()
            self._start_background_work()
            self._running = running.pop_all()
        rest = {"rest": self.rest_address} if self.rest_address else {}
        log.info(
            "listening", grpc=self.address, **rest, http=self.http_address, admin=self.admin_address
        )

    async def run(self) -> None:
        """Serves until `stop`, then drains."""
        try:
            await self._stopping.wait()
            self.health.begin_draining()
            log.info("draining", calls=sum(each.calls_in_flight for each in self.listeners))
            await asyncio.sleep(self.settings.drain.delay)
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
        await asyncio.gather(*(catalog.poll() for catalog in self.models.catalogs_of(upstream)))
        self.verifier.review_suspensions()
        try:
            if await self._prepare_if_loaded():
                self.health.become_ready()
        except ConfigError as error:
            self._late_error = error
            self.stop()

    def reload(self, settings: Settings) -> None:
        """Adopts the new rules and pins, or raises ConfigError and keeps the old."""
        pins = configured_pins(settings)
        self.invalidation.rebuild_models(with_new_rules(self.models, settings))
        self.pins.set_configured(pins)

    def _start_background_work(self) -> None:
        every = self.chores.every
        for name, upstream in self.settings.upstreams.items():
            every(upstream.refresh_every, partial(self.poll, name))
        for tier in self.tiers.slow:
            every(_SWEEP_SECONDS, partial(tier.tidy, self.generations.settled))
        every(_SWEEP_SECONDS, self._sweep)
        every(_RESIZE_SECONDS, self._adjust_size)
        every(TEND_SECONDS, self._tend)

    async def _prepare_if_loaded(self) -> bool:
        """Whether a catalog has loaded since the last call, and its stored answers are ready."""
        loaded = [name for name in self.health.awaited if self.models.catalogs_of(name)[0].loaded]
        if not loaded:
            return False
        self.health.awaited = [name for name in self.health.awaited if name not in loaded]
        try:
            validate(self.models, loaded)
        except ConfigError as error:
            if not self.health.ready:
                raise
            # Stopping now would take the other upstreams' models down.
            log.error("a rule cannot be followed", problem=str(error))
        if self.persistence:
            await self.persistence.take_up(loaded)
        return True

    async def _load_pins(self) -> None:
        try:
            await self.pin_store.load()
        except StoreError as error:
            log.warning("saved pins not loaded", problem=str(error))

    async def _tend(self) -> None:
        if self.health.ready:
            self.pins.tend()
            for model in self.models.known.values():
                if model.keep_warm:
                    model.keep_warm.tend()

    async def _adjust_size(self) -> None:
        self.sizing.adjust(self.pins.committed())

    async def _sweep(self) -> None:
        while self.local.sweep(self.clock(), _SWEEP_BATCH):
            await asyncio.sleep(0)

    def _every_catalog(self) -> list[Catalog]:
        return [*self.catalogs.values(), *self.http_catalogs.values()]

    async def _refresh_catalogs(self) -> None:
        await asyncio.gather(*(catalog.refresh() for catalog in self._every_catalog()))

    async def _drain_listeners(self) -> None:
        await asyncio.gather(*(each.drain(self.settings.drain.timeout) for each in self.listeners))

    async def _close_upstreams(self) -> None:
        if self.rest:
            self.rest.close()
        await asyncio.gather(*(catalog.close() for catalog in self._every_catalog()))
