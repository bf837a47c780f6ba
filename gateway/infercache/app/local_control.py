"""Builds the control plane of a lone process or a supervisor. Nothing here starts a task."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from infercache.app.control import ControlPlane
from infercache.app.runtime import Runtime
from infercache.app.stores import Stores
from infercache.app.upstreams import Upstreams, new_model_table
from infercache.app.workers.memory import SharedMemory
from infercache.capacity.sizing import Ghosts, Sizing
from infercache.capacity.sweeping import Sweeper
from infercache.coherence.generations import Generations
from infercache.coherence.invalidation import Cause, Invalidation
from infercache.coherence.persistence import Persistence
from infercache.coherence.verification import Verifier
from infercache.models.coordinator import LocalCoordinator
from infercache.models.upkeep import ModelUpkeep
from infercache.protocol.status import Metadata, Reply
from infercache.reuse.neighbours import Indexer, Neighbours
from infercache.services import repository
from infercache.shared_counters import private_credentials
from infercache.telemetry.background import Background
from infercache.telemetry.counters import Counters
from infercache.upstream.catalog import Catalog, Watcher
from infercache.upstream.replicas import Resolver
from infercache.upstream.spending import Spent

if TYPE_CHECKING:
    from infercache.frontends.http.loads import Whole
    from infercache.upstream.http_request import HttpRequest


class Followers:
    """The processes that follow a control plane's state. This base is a lone process's: none."""

    def note_change(self, model: str) -> None:
        """Has one model's state sent to them soon."""

    def note_any_change(self) -> None:
        """Has all the state compared with what they know, and the differences sent soon."""

    async def settle(self) -> None:
        """Waits until each of them has the current state, or has ended."""

    async def collect(self) -> None:
        """Adds what they have counted to this process's counters."""

    async def quiesce(self) -> None:
        """Waits until none of them holds a retired answer, or has one left to write."""


class LocalControlPlane(ControlPlane):
    """The parts that a gateway has once: its stores, generations, verifier and indexes."""

    coordinator: LocalCoordinator
    neighbour_index: Indexer

    def __init__(self, runtime: Runtime, resolver: Resolver, shared: SharedMemory | None) -> None:
        settings, clock = runtime.settings, runtime.clock
        self.runtime = runtime
        self.followers = Followers()
        """A supervisor replaces this with its pool of workers."""
        self.upstreams = Upstreams(runtime, resolver, _CatalogWatcher(self))

        ghosts, self.neighbours = Ghosts(), Neighbours()
        contents = shared.contents if shared else None
        self.stores = stores = Stores(settings, clock, ghosts, self.neighbours.remove, contents)
        self.sweeper = Sweeper(stores.local, stores.tiers, clock)
        self.sizing = Sizing(stores.local, settings.caches.local, ghosts)
        self.neighbour_index = Indexer(self.neighbours, stores.local, clock)
        self.coordinator = LocalCoordinator(stores.local, self._retire_changed, clock)

        self.refreshes = Background()
        """The calls that keep prompt prefixes warm."""
        self.generations = generations = Generations(clock, has_store=bool(stores.slowest))
        upkeep = ModelUpkeep(
            stores.local, self.refreshes, self._note_change, self.sweeper.note_bans, clock
        )
        credentials = shared.counters[0].credentials if shared else private_credentials()
        self.models = models = new_model_table(
            runtime, self.upstreams, self, generations.of, upkeep, credentials
        )
        self.invalidation = invalidation = Invalidation(models, generations, clock)
        self.persistence = None
        if kept := stores.slowest:
            self.persistence = Persistence(
                kept.generations, kept.notes, generations, models, invalidation, clock
            )
        self.verifier = Verifier(models, invalidation, clock)
        self.sampling = self.verifier.sampling

    async def discover(self, name: str) -> None:
        await self.models.ask_upstreams_about(name)
        if self.persistence and name in self.models.known:
            await self.persistence.share_new_models()

    async def send_load(
        self, method: str, message: bytes, metadata: Metadata, timeout: float | None
    ) -> Reply:
        return await repository.load_over_grpc(
            self.models, self._after_load, method, message, metadata, timeout
        )

    async def send_http_load(self, model: str, request: "HttpRequest") -> "Whole":
        from infercache.frontends.http import loads  # imported only if the REST port is on

        catalogs = self.upstreams.http_catalogs
        return await loads.load_over_http(self.models, catalogs, self._after_load, model, request)

    async def totals(self) -> Counters:
        await self.followers.collect()
        self.price_savings()
        return self.runtime.counters

    def price_savings(self, *, after_a_poll: bool = False) -> None:
        """Values the hits of each model at what its inferences are now thought to cost."""
        for model in self.models.known.values():
            if model.counts.asked.answers:
                model.counts.price(model.timing.cost, after_a_poll and model.timing.is_settled)

    async def _after_load(self, catalog: Catalog, name: str) -> None:
        """Retires a loaded or unloaded model's answers, and waits until no process serves them."""
        await self.invalidation.after_load(catalog, name)
        await self.followers.settle()

    def _retire_changed(self, name: str) -> None:
        self.invalidation.rotate([name], Cause.VERIFICATION)

    def _note_change(self, model: str) -> None:
        self.followers.note_change(model)


class _CatalogWatcher(Watcher):
    """Passes what the catalogs learn to the control plane's models and invalidation."""

    def __init__(self, control: LocalControlPlane) -> None:
        # The catalogs are built before the parts that they report to, so those are looked up late.
        self._control = control

    def named_models(self, upstream: str) -> Collection[str]:
        return self._control.models.named(upstream)

    def busy_models(self, upstream: str) -> Collection[str]:
        return self._control.models.busy(upstream)

    def catalog_changed(self) -> None:
        self._control.invalidation.rebuild_models(self._control.models.settings)
        self._control.followers.note_any_change()

    def models_reloaded(self, catalog: Catalog, names: Collection[str]) -> None:
        self._control.invalidation.after_reloads(catalog, names)

    def server_restarted(self, catalog: Catalog) -> None:
        self._control.invalidation.after_restart(catalog)

    def replicas_may_differ(self, catalog: Catalog, names: Collection[str] | None) -> None:
        self._control.invalidation.verify_soon(catalog, names)
        self._control.followers.note_any_change()

    def time_spent(self, catalog: Catalog, model: str, spent: Spent) -> None:
        if (known := self._control.models.known.get(model)) and known.catalog is catalog:
            known.timing.note_statistics(spent, known.policy.by_rows and not known.policy.bypass)
