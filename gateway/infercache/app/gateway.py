"""Composes a gateway, and leads it through its life: check, start, poll, reload and drain."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Self

from infercache.app.data_plane import DataPlane
from infercache.app.local_control import LocalControlPlane
from infercache.app.ports import OperatorPorts
from infercache.app.readiness import prepare_loaded, restore_silent
from infercache.app.reloading import Reloads
from infercache.app.runtime import Runtime
from infercache.app.workers.launch import ChildProcess, Launch
from infercache.app.workers.memory import SharedMemory, count_workers
from infercache.app.workers.pool import WorkerPool
from infercache.capacity.advice.adviser import Adviser
from infercache.capacity.pin_store import PinStore
from infercache.capacity.pinning import TEND_SECONDS, Pins
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.frontends.sockets import address_of, bind
from infercache.models.hints import log_new_hints
from infercache.models.report import ModelReport
from infercache.services.admin_calls import admin_token
from infercache.services.described_calls import configured_pins, read_packed
from infercache.services.validation import reports_on, require_a_port_for_routes
from infercache.telemetry.activity import Activity
from infercache.telemetry.logs import log
from infercache.upstream.replicas import Resolver, resolve_by_dns
from infercache_backends.store import StoreError

_SWEEP_SECONDS = 1.0
_RESIZE_SECONDS = 2.0


class Gateway:
    """A whole gateway, to run in the caller's event loop. Its addresses are set by `start`."""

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
        count = count_workers(settings)
        self._shared = shared = SharedMemory(count) if count > 1 else None
        self.settings = settings
        self.runtime = runtime = Runtime(settings, clock)
        self.control = control = LocalControlPlane(runtime, resolver, shared)
        self.upstreams, self.models = control.upstreams, control.models
        models, stores, local = control.models, control.stores, control.stores.local
        self.data = data = DataPlane(runtime, self.upstreams, models, stores.tiers, control)

        self.adviser = Adviser(
            runtime.trace,
            runtime.counters,
            models,
            local,
            settings.caches.local,
            runtime.chores,
            clock,
        )
        self.pins = Pins(models, local, local, data.filler, clock)
        self.pins.set_configured(configured_pins(settings))
        self.pin_store = PinStore(
            self.pins,
            stores.records,
            settings.pin_secrets_dir,
            lambda api, packed: read_packed(models.settings.routes, api, packed),
        )
        self._preparing = asyncio.Lock()
        self._pollers: dict[str, asyncio.Task[None]] = {}
        self._reloads = Reloads(control, self.pins, self._preparing, self._poll_from_now)

        activity = Activity(data.in_flight, stores.tiers.slow)
        self.workers: WorkerPool | None = None
        if shared:
            self.workers = WorkerPool(control, activity, shared, launch, self._fail)
            control.followers = self.workers
        self._ports = OperatorPorts(
            control, data, activity, self.adviser, self.pins, self.pin_store, self.workers
        )
        self._stopping = asyncio.Event()
        self._late_error: ConfigError | None = None
        self._running = contextlib.AsyncExitStack()

    async def check(self) -> list[ModelReport]:
        """Reports what would be cached of each model, without listening on any port."""
        control = self.control
        try:
            await control.stores.open(beside_a_gateway=not self.settings.offline)
            if self.settings.offline:
                await restore_silent(control, list(self.settings.upstreams))
            await asyncio.gather(*(each.refresh_fully() for each in self.upstreams.every_catalog()))
            for name, catalog in self.upstreams.catalogs.items():
                await catalog.poll_statistics()
                if not catalog.loaded:
                    raise ConfigError(
                        f"upstreams.{name}: cannot reach it ({catalog.problem}); "
                        "check that the address is the model server's gRPC port"
                    )
            return reports_on(self.models)
        finally:
            if control.persistence:
                await control.persistence.close()
            await control.stores.close()
            self.data.close()
            await self.upstreams.close()
            if self._shared:
                self._shared.close()

    async def start(self) -> None:
        """Opens the stores and the ports. The gateway is ready once any upstream has answered."""
        settings, control, health = self.settings, self.control, self.runtime.health
        require_a_port_for_routes(settings)
        # A drain unwinds this stack, and so closes things in the reverse of the order below.
        async with contextlib.AsyncExitStack() as running:
            on_drain = running.push_async_callback
            if self._shared:
                running.callback(self._shared.close)
            client_sockets, http_socket, admin_socket = self._bind_ports(running)
            token = admin_token(settings, self.admin_address)
            await self._open_parts(running)

            metrics = self._ports.new_metrics()
            running.callback(metrics.close)
            http = self._ports.new_http_listener(metrics)
            await http.start(http_socket)
            on_drain(http.close)

            await asyncio.gather(*(each.refresh() for each in self.upstreams.every_catalog()))
            prepared = await prepare_loaded(control)
            prepared = await restore_silent(control, list(health.awaited)) or prepared
            admin = self._ports.new_admin_listener(token)
            await admin.start(admin_socket)
            on_drain(admin.drain, 1)
            await self._serve_clients(client_sockets)
            on_drain(self.data.flights.close)
            on_drain(self.workers.drain if self.workers else self.data.drain_listeners)
            if prepared:
                health.become_ready()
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
        """Serves until `stop`, then drains. Raises ConfigError if a late fault stopped it."""
        try:
            await self._stopping.wait()
            self.runtime.health.begin_draining()
            self.control.followers.note_any_change()
            log.info("draining", calls=self._ports.activity.in_flight().calls)
            await asyncio.sleep(self.settings.drain.delay)
        finally:
            await self.drain()
        if self._late_error:
            raise self._late_error

    def stop(self) -> None:
        """Tells `run` to drain and return."""
        self._stopping.set()

    async def drain(self) -> None:
        """Lets the calls in flight finish, and closes everything that `start` opened."""
        self.runtime.health.begin_draining()
        await self._running.aclose()

    async def poll(self, upstream: str) -> None:
        """Asks an upstream once what has changed, and acts on it."""
        control = self.control
        await control.followers.collect()  # which models are busy, and which replicas have failed
        await asyncio.gather(*(catalog.poll() for catalog in self.models.catalogs_of(upstream)))
        control.verifier.review_suspensions()
        log_new_hints(self.models.known.values())
        control.price_savings(after_a_poll=True)
        try:
            await self._prepare(upstream)
        except ConfigError as error:
            self._fail(error)
        control.followers.note_any_change()

    def reload(self, settings: Settings) -> None:
        """Adopts new rules, pins, routes and upstreams, or raises ConfigError and keeps the old.

        If an upstream has changed, the old settings stay in force until its servers have been
        probed. `settle` waits for that.
        """
        self._reloads.reload(settings)

    async def settle(self) -> None:
        """Waits until any reload is in force, and every worker knows what has changed."""
        await self._reloads.background.settle()
        await self.control.followers.settle()

    async def _prepare(self, upstream: str) -> None:
        """Makes ready the upstreams that have just answered, or else restores this silent one."""
        control, health = self.control, self.runtime.health
        async with self._preparing:
            silent = [upstream] if upstream in health.awaited else []
            if await prepare_loaded(control) or await restore_silent(control, silent):
                health.become_ready()

    async def _poll_from_now(self, upstream: str) -> None:
        self._start_polling(upstream)
        await self.poll(upstream)

    def _start_polling(self, upstream: str) -> None:
        """Has an upstream polled until a reload removes it. Any earlier schedule ends."""

        async def keep_polling() -> None:
            while configured := self.models.settings.upstreams.get(upstream):
                await asyncio.sleep(configured.refresh_every)
                # In its own task, so that a poll is never cut short, and a failure is only logged.
                await asyncio.wait([self.runtime.chores.spawn(self.poll(upstream))])
            del self._pollers[upstream]

        if earlier := self._pollers.get(upstream):
            earlier.cancel()
        self._pollers[upstream] = self.runtime.chores.spawn(keep_polling())

    def _bind_ports(
        self, running: contextlib.AsyncExitStack
    ) -> tuple[list[socket.socket], socket.socket, socket.socket]:
        """Binds every port. Returns the clients' sockets, the HTTP port's and the admin port's."""
        settings = self.settings
        grpc = running.enter_context(bind(settings.listen, "listen"))
        http = running.enter_context(bind(settings.http_listen, "http_listen"))
        admin = running.enter_context(bind(settings.admin_listen, "admin_listen"))
        self.address, self.http_address, self.admin_address = map(address_of, (grpc, http, admin))
        if not settings.rest_listen:
            return [grpc], http, admin
        rest = running.enter_context(bind(settings.rest_listen, "rest_listen"))
        self.rest_address = address_of(rest)
        return [grpc, rest], http, admin

    async def _open_parts(self, running: contextlib.AsyncExitStack) -> None:
        """Opens the stores and launches the workers, and has `running` close every part."""
        control, on_drain = self.control, running.push_async_callback
        if self.runtime.tracing:
            on_drain(self.runtime.tracing.export.close)
        on_drain(self.upstreams.close)
        running.callback(self.data.close)
        running.callback(control.neighbours.close)
        on_drain(control.stores.close)
        await control.stores.open()
        try:
            await self.pin_store.load()
        except StoreError as error:
            log.warning("saved pins not loaded", problem=str(error))
        if control.persistence:
            on_drain(control.persistence.close)
        on_drain(control.sampling.background.close)
        on_drain(self.pins.background.close)
        on_drain(control.refreshes.close)
        on_drain(self.runtime.chores.close)
        on_drain(self._reloads.background.close)
        if self.workers:
            on_drain(self.workers.close)
            self.workers.launch()

    async def _serve_clients(self, bound: list[socket.socket]) -> None:
        if self.workers:
            await self.workers.start(bound, self.data.listeners)
            return
        for listener, port in zip(self.data.listeners, bound, strict=True):
            await listener.start(port)

    def _start_background_work(self) -> None:
        control, every = self.control, self.runtime.chores.every
        if not self.settings.offline:
            for name in self.settings.upstreams:
                self._start_polling(name)
            every(TEND_SECONDS, self._keep_pins_and_prefixes_warm)
        for tier in control.stores.tiers.slow:
            every(_SWEEP_SECONDS, partial(tier.tidy, control.generations.settled))
        every(_SWEEP_SECONDS, control.sweeper.sweep)
        every(_RESIZE_SECONDS, self._adjust_size)
        every(_RESIZE_SECONDS, self.adviser.tend)

    async def _keep_pins_and_prefixes_warm(self) -> None:
        if self.runtime.health.ready:
            self.pins.tend()
            for model in self.models.known.values():
                if model.keep_warm:
                    model.keep_warm.tend()

    async def _adjust_size(self) -> None:
        self.control.sizing.adjust(self.pins.committed())

    def _fail(self, error: ConfigError) -> None:
        """Stops the gateway, and has `run` raise this error."""
        self._late_error = error
        self.stop()
