"""Builds what a gateway has once, however many workers it has. Nothing here starts a task."""

from collections.abc import Callable, Collection
from functools import partial

from infercache.app.serving import Serving
from infercache.app.stores import Stores
from infercache.app.workers.memory import SharedMemory
from infercache.capacity.advice.adviser import Adviser
from infercache.capacity.pin_store import PinStore
from infercache.capacity.pinning import Pins
from infercache.capacity.sizing import Ghosts, Sizing
from infercache.capacity.sweeping import Sweeper
from infercache.coherence.generations import Generations
from infercache.coherence.invalidation import Cause, Invalidation
from infercache.coherence.persistence import Persistence
from infercache.coherence.verification import Verifier
from infercache.config.settings import Settings
from infercache.models.coordinator import LocalCoordinator
from infercache.models.upkeep import ModelUpkeep
from infercache.reuse.neighbours import Indexer, Neighbours
from infercache.services.described_calls import configured_pins, read_packed
from infercache.telemetry.activity import Activity
from infercache.telemetry.background import Background
from infercache.telemetry.counters import Counters
from infercache.upstream.catalog import Catalog
from infercache.upstream.replicas import Resolver
from infercache.upstream.spending import Spent


class Parts(Serving):
    """A gateway's parts, wired together. News goes back up only through the methods below.

    A supervisor has a request path too, for pins, `warm` and `explain`.
    """

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float],
        resolver: Resolver,
        shared: SharedMemory | None,
    ) -> None:
        super().__init__(settings, clock, resolver)
        contents = shared.contents if shared else None
        self.refreshes = Background()
        ghosts, self.neighbours = Ghosts(), Neighbours()
        self.stores = stores = Stores(settings, clock, ghosts, self.neighbours.remove, contents)
        self.local = local = stores.local
        self.sweeper = Sweeper(local, stores.tiers, clock)
        self.sizing = Sizing(local, settings.caches.local, ghosts)

        self.generations = generations = Generations(clock, has_store=bool(stores.slowest))
        upkeep = ModelUpkeep(
            local, self.refreshes, self.models_changed, self.sweeper.note_bans, clock
        )
        self.coordinator = LocalCoordinator(local, self._retire_changed, clock)
        counters = shared.counters[0] if shared else None
        self._build_models(generations.of, upkeep, counters, self.coordinator)
        models = self.models
        self.invalidation = invalidation = Invalidation(models, generations, clock)
        self.persistence = None
        if kept := stores.slowest:
            self.persistence = Persistence(
                kept.generations, kept.notes, generations, models, invalidation, clock
            )
        self.verifier = Verifier(models, invalidation, clock)
        self.indexer = Indexer(self.neighbours, local, clock)
        self._build_path(stores.tiers, self.verifier.sampling, self.indexer)
        self.activity = Activity(self.in_flight, self.tiers.slow)

        self.adviser = Adviser(
            self.trace, self.counters, models, local, settings.caches.local, self.chores, clock
        )
        self.pins = Pins(models, local, local, self.filler, clock)
        self.pins.set_configured(configured_pins(settings))
        self.pin_store = PinStore(
            self.pins,
            stores.records,
            settings.pin_secrets_dir,
            partial(read_packed, settings.routes),
        )

    def _retire_changed(self, name: str) -> None:
        self.invalidation.rotate([name], Cause.VERIFICATION)

    def named_models(self, upstream: str) -> Collection[str]:
        return self.models.named(upstream)

    def busy_models(self, upstream: str) -> Collection[str]:
        return self.models.busy(upstream)

    def catalog_changed(self) -> None:
        self.invalidation.rebuild_models(self.models.settings)

    def models_reloaded(self, catalog: Catalog, names: Collection[str]) -> None:
        self.invalidation.after_reloads(catalog, names)

    def server_restarted(self, catalog: Catalog) -> None:
        self.invalidation.after_restart(catalog)

    def replicas_may_differ(self, catalog: Catalog, names: Collection[str] | None) -> None:
        self.invalidation.verify_soon(catalog, names)

    def time_spent(self, catalog: Catalog, model: str, spent: Spent) -> None:
        if (known := self.models.known.get(model)) and known.catalog is catalog:
            known.timing.note_statistics(spent, known.policy.by_rows and not known.policy.bypass)

    def price_savings(self, *, after_a_poll: bool = False) -> None:
        for model in self.models.known.values():
            if model.counts.asked.answers:
                model.counts.price(model.timing.cost, after_a_poll and model.timing.is_settled)

    def models_changed(self) -> None:
        """Something has changed that workers must hear of soon."""

    async def settle(self) -> None:
        """Returns once every worker knows what has changed."""

    async def discover(self, name: str) -> None:
        await self.models.ask_upstreams_about(name)
        if self.persistence and name in self.models.known:
            await self.persistence.share_new_models()

    async def after_load(self, catalog: Catalog, name: str) -> None:
        await self.invalidation.after_load(catalog, name)
        await self.settle()

    async def totals(self) -> Counters:
        self.price_savings()
        return self.counters
