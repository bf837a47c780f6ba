"""Builds every part of a gateway, in order. Nothing here opens a socket or starts a task."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

from infercache.app.stores import Stores
from infercache.cache.fill import Filler, Landing
from infercache.cache.flight import Flights
from infercache.cache.path import Cache
from infercache.capacity.pin_store import PinStore
from infercache.capacity.pinned_request import configured_pins
from infercache.capacity.pinning import Pins
from infercache.capacity.sizing import Ghosts, Sizing
from infercache.coherence.generations import Generations
from infercache.coherence.invalidation import Cause, Invalidation
from infercache.coherence.persistence import Persistence
from infercache.coherence.verification import Verifier
from infercache.config.secrets import upstream_metadata
from infercache.config.settings import Settings
from infercache.frontends.grpc.headers import HeaderReader
from infercache.models.fair_limit import FairLimit
from infercache.models.table import ModelTable
from infercache.reuse.neighbours import Neighbours
from infercache.reuse.similar import Similarity
from infercache.services.health import Health
from infercache.services.inference import Inference
from infercache.telemetry.background import Background
from infercache.telemetry.counters import Counters
from infercache.upstream.catalog import Catalog
from infercache.upstream.dialer import Dialer
from infercache.upstream.grpc_replica import GrpcReplica
from infercache.upstream.replicas import NewReplica, Replicas, Resolver

if TYPE_CHECKING:
    from infercache.app.tracing import Tracing
    from infercache.upstream.http_catalog import HttpCatalog


class Parts:
    """A gateway's parts, wired together. News goes back up only through the methods below."""

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float],
        resolver: Resolver,
        tracing: "Tracing | None",
    ) -> None:
        self.settings = settings
        self.clock = clock
        self.counters, self.health, self.headers = (
            Counters(),
            Health(settings.upstreams),
            HeaderReader(),
        )
        self.chores, self.refreshes = Background(), Background()

        ghosts, self.neighbours = Ghosts(), Neighbours()
        self.stores = stores = Stores(settings, clock, ghosts, self.neighbours.remove)
        self.tiers, self.local = tiers, local = stores.tiers, stores.local
        self.sizing = Sizing(local, settings.caches.local, ghosts)

        self.catalogs: dict[str, Catalog] = {}
        self.http_catalogs: dict[str, HttpCatalog] = {}
        for name in settings.upstreams:
            self._add_upstream(name, tracing.replicas if tracing else Replicas, resolver)
        self.generations = generations = Generations(clock, has_store=bool(stores.generations))
        self.models = models = ModelTable(
            settings,
            self.catalogs,
            self.http_catalogs,
            generations.token,
            self.model_found,
            local,
            FairLimit(settings.limits.bytes_in_flight, self.count_models),
            self.counters,
            self.refreshes,
            clock,
        )
        self.invalidation = invalidation = Invalidation(models, generations, clock)
        self.persistence = None
        if stores.generations:
            self.persistence = Persistence(
                stores.generations, stores.records, generations, models, invalidation, clock
            )
        self.verifier = verifier = Verifier(models, invalidation, Background(), clock)

        room = FairLimit(settings.limits.queued_fills, self.count_models)
        self.flights: Flights[Landing] = Flights(settings.limits, room, clock)
        filler = Filler(tiers, self.flights, clock)
        self.cache = (tracing.cache if tracing else Cache)(tiers, filler, verifier, clock)
        similarity = Similarity(models, local, self.neighbours, filler, verifier, clock)
        new_inference = tracing.inference if tracing else Inference
        self.inference = new_inference(models, local, self.cache, filler, similarity)

        self.pins = Pins(models, local, local, filler, clock)
        self.pins.set_configured(configured_pins(settings))
        self.pin_store = PinStore(self.pins, stores.records, settings.pin_secrets_dir)

    def _add_upstream(self, name: str, balancer: Callable[..., Replicas], dns: Resolver) -> None:
        def new_replicas(addresses: Sequence[str], new_replica: NewReplica) -> Replicas:
            return balancer(name, addresses, new_replica, dns)

        settings, upstream = self.settings, self.settings.upstreams[name]
        dialer = Dialer(name, upstream, settings.limits)
        replicas = new_replicas(upstream.addresses, partial(GrpcReplica, dialer))
        read_metadata = partial(upstream_metadata, name, upstream)
        self.catalogs[name] = Catalog(replicas, read_metadata, self, upstream.refresh_every)
        if upstream.urls:
            from infercache.upstream.http_catalog import HttpCatalog  # slow to import

            self.http_catalogs[name] = HttpCatalog(
                name, settings, new_replicas, read_metadata, self
            )

    def count_models(self) -> int:
        return len(self.models.known)

    def named_models(self, upstream: str) -> Collection[str]:
        return self.models.named(upstream)

    def busy_models(self, upstream: str) -> Collection[str]:
        return self.models.busy(upstream)

    def catalog_changed(self) -> None:
        self.invalidation.rebuild_models(self.models.settings)

    def models_reloaded(self, names: Collection[str]) -> None:
        self.invalidation.rotate(names, Cause.RELOAD)

    def replicas_may_differ(self, catalog: Catalog, names: Collection[str] | None) -> None:
        self.invalidation.verify_soon(catalog, names)

    async def model_found(self) -> None:
        if self.persistence:
            await self.persistence.share_new_models()
