"""The life of a gateway: checking, starting, becoming ready, and draining."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Self

from infercache.app import ports
from infercache.app.parts import Parts
from infercache.app.workers.launch import ChildProcess, Launch
from infercache.app.workers.memory import SharedMemory, count_workers
from infercache.app.workers.pool import Workers
from infercache.capacity.pinning import TEND_SECONDS
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.frontends.sockets import address_of, bind
from infercache.models.report import ModelReport
from infercache.services.admin_calls import admin_token
from infercache.services.described_calls import configured_pins
from infercache.services.validation import reports_on, validate, with_new_rules
from infercache.telemetry.counters import Counters
from infercache.telemetry.logs import log
from infercache.upstream.replicas import Resolver, resolve_by_dns
from infercache_backends.erasure import Erasure, Progress
from infercache_backends.store import StoreError

_SWEEP_SECONDS = 1.0
_RESIZE_SECONDS = 2.0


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
        launch: Launch = ChildProcess,
    ) -> None:
        workers = count_workers(settings)
        self._shared = shared = SharedMemory(workers) if workers > 1 else None
        self.workers: Workers | None = None
        super().__init__(settings, clock, resolver, shared)
        if shared:
            self.workers = Workers(self, shared, launch, self._fail)
        self._stopping = asyncio.Event()
        self._late_error: ConfigError | None = None
        self._running = contextlib.AsyncExitStack()

    async def check(self) -> list[ModelReport]:
        """What would be cached, without listening."""
        try:
            await self.stores.open(beside_a_gateway=not self.settings.offline)
            if self.settings.offline:
                await self._restore(list(self.settings.upstreams))
            await asyncio.gather(*(each.refresh_fully() for each in self.every_catalog()))
            for name, catalog in self.catalogs.items():
                await catalog.poll_statistics()
                if not catalog.loaded:
                    raise ConfigError(
                        f"upstreams.{name}: cannot reach it ({catalog.problem}); "
                        "check that the address is the model server's gRPC port"
                    )
            return reports_on(self.models)
        finally:
            if self.persistence:
                await self.persistence.close()
            await self.stores.close()
            await self._close_upstreams()
            if self._shared:
                self._shared.close()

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
            if self._shared:
                running.callback(self._shared.close)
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

            if self.tracing:
                on_drain(self.tracing.export.close)
            on_drain(self._close_upstreams)
            running.callback(self.neighbours.close)
            on_drain(self.stores.close)
            await self.stores.open()
            await self._load_pins()
            if self.persistence:
                on_drain(self.persistence.close)
            on_drain(self.sampling.background.close)
            on_drain(self.pins.background.close)
            on_drain(self.refreshes.close)
            on_drain(self.chores.close)
            if self.workers:
                on_drain(self.workers.close)
                self.workers.launch()

            metrics = ports.metrics_of(self, self.workers)
            running.callback(metrics.close)
            http = ports.http_listener(self, metrics)
            await http.start(http_socket)
            on_drain(http.close)

            await self._refresh_catalogs()
            prepared = await self._prepare_if_loaded()
            prepared = await self._restore(list(self.health.awaited)) or prepared
            admin = ports.admin_listener(self, token)
            await admin.start(admin_socket)
            on_drain(admin.drain, 1)
            await self._serve_clients(client_sockets)
            on_drain(self.flights.close)
            on_drain(self.workers.drain if self.workers else self._drain_listeners)
            if prepared:
                self.health.become_ready()
                await self.settle()
            self._start_background_work()
            self._running = running.pop_all()
        rest = {"rest": self.rest_address} if self.rest_address else {}
        workers = {"workers": self._shared.workers} if self._shared else {}
        others = {"http": self.http_address, "admin": self.admin_address}
        log.info("listening", grpc=self.address, **rest, **others, **workers)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.drain()

    async def run(self) -> None:
        """Serves until `stop`, then drains."""
        try:
            await self._stopping.wait()
            self.health.begin_draining()
            self.models_changed()
            log.info("draining", calls=self.activity.in_flight().calls)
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
        if self.workers:
            await self.workers.collect()  # which models are busy, and which replicas have failed
        await asyncio.gather(*(catalog.poll() for catalog in self.models.catalogs_of(upstream)))
        self.verifier.review_suspensions()
        self.price_savings(after_a_poll=True)
        try:
            if await self._prepare_if_loaded() or await self._restore([upstream]):
                self.health.become_ready()
        except ConfigError as error:
            self._fail(error)
        self.models_changed()

    def reload(self, settings: Settings) -> None:
        """Adopts the new rules and pins, or raises ConfigError and keeps the old."""
        pins = configured_pins(settings)
        self.invalidation.rebuild_models(with_new_rules(self.models, settings))
        self.pins.set_configured(pins)
        self.models_changed()

    def models_changed(self) -> None:
        if self.workers:
            self.workers.publish_soon()

    async def settle(self) -> None:
        if self.workers:
            await self.workers.settle()

    async def quiesce(self) -> None:
        if self.workers:
            await self.workers.quiesce()
        await super().quiesce()

    async def totals(self) -> Counters:
        if self.workers:
            await self.workers.collect()
        return await super().totals()

    def _start_background_work(self) -> None:
        every = self.chores.every
        if not self.settings.offline:
            for name, upstream in self.settings.upstreams.items():
                every(upstream.refresh_every, partial(self.poll, name))
            every(TEND_SECONDS, self._tend)
        for tier in self.tiers.slow:
            every(_SWEEP_SECONDS, partial(tier.tidy, self.generations.settled))
        every(_SWEEP_SECONDS, self.sweeper.sweep)
        every(_RESIZE_SECONDS, self._adjust_size)
        every(_RESIZE_SECONDS, self.adviser.tend)

    async def _prepare_if_loaded(self) -> bool:
        """Whether a catalog has loaded since the last call, and its stored answers are ready."""
        awaited = {name: self.models.catalogs_of(name)[0] for name in self.health.awaited}
        loaded = [name for name, each in awaited.items() if each.loaded and not each.is_restored]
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
        if self.persistence and (doubted := await self.persistence.take_up(loaded)):
            await self.settle()
            # A hit in memory waits for no check, so these must be read from the store again.
            await self.sweeper.erase(Erasure(doubted), Progress())
        return True

    async def _restore(self, upstreams: list[str]) -> bool:
        """Whether any of these, which has never answered, can now be served from the store."""
        shared = self.persistence
        silent = [name for name in upstreams if not self.models.catalogs_of(name)[0].loaded]
        restored = [name for name in silent if shared and await shared.restore(name)]
        if self.settings.offline:
            if missing := [name for name in silent if name not in restored]:
                raise ConfigError(
                    f"offline: the store has no recording of upstream {missing[0]!r}; record one "
                    "by serving with the same cache settings, and without --offline"
                )
            self.health.awaited = []
        return bool(restored)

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

    async def _refresh_catalogs(self) -> None:
        await asyncio.gather(*(catalog.refresh() for catalog in self.every_catalog()))

    def _fail(self, error: ConfigError) -> None:
        self._late_error = error
        self.stop()

    async def _serve_clients(self, bound: list[socket.socket]) -> None:
        if self.workers:
            await self.workers.start(bound)
            return
        for listener, port in zip(self.listeners, bound, strict=True):
            await listener.start(port)
