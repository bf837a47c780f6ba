"""What outlasts the process: when generations, statistics and catalogs are loaded and saved."""

from collections.abc import Callable, Collection

from infercache.coherence.generation_sync import GenerationSync
from infercache.coherence.generations import Generations, State
from infercache.coherence.invalidation import Invalidation
from infercache.coherence.restarts import RestartCheck
from infercache.coherence.saved_catalogs import SavedCatalogs
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.models.trust import Event
from infercache.telemetry.background import Background
from infercache_backends.store import GenerationStore, Notes, StoreError

_SAVE_SECONDS = 1.0
_ERASE_UNUSED_SECONDS = 3600.0


class Persistence:
    """Loads and saves generations, statistics and catalogs.

    An offline gateway saves only its generations.
    """

    def __init__(
        self,
        store: GenerationStore,
        notes: Notes,
        generations: Generations,
        models: ModelTable,
        invalidation: Invalidation,
        clock: Callable[[], float],
    ) -> None:
        self.generations = GenerationSync(generations, models, store, clock)
        self._store = store
        self._ours = generations
        self._restarts = RestartCheck(models, invalidation, notes)
        self._catalogs = SavedCatalogs(models, notes)
        self._answered: set[str] = set()
        self._restored: set[str] = set()
        self._models = models
        self._clock = clock
        self._background = Background()
        self._started = False

    async def restore(self, upstream: str) -> bool:
        """Takes up the saved catalog of an upstream that has yet to answer. False without one.

        Its stored answers are then served unchecked, as by a gateway that saw the upstream go.
        """
        if not await self._catalogs.restore(upstream):
            return False
        self._restored.add(upstream)
        await self.generations.sync()
        for model in self._models.known.values():
            if model.catalog.replicas.name == upstream:
                model.trust.note(Event.CONFIRMED, self._clock())
        self._start()
        return True

    async def take_up(self, upstreams: Collection[str]) -> frozenset[str]:
        """Adopts the stored answers of upstreams that have just answered for the first time.

        Returns the models whose answers were served unchecked until now, and must be no longer.
        """
        untouched = []
        for upstream in upstreams:
            await self._catalogs.judge_old_keys(upstream)
            untouched += await self._restarts.check(upstream)
        if not await self.generations.sync():
            await self.generations.erase_unused()
        for model in untouched:
            model.trust.note(Event.CONFIRMED, self._clock())
        doubted = self._doubt_restored(upstreams, but=untouched)
        self._answered.update(upstreams)
        await self._save_catalogs()
        self._start()
        return doubted

    def forget(self, upstream: str) -> None:
        """Stops saving what is known of an upstream that a reload has removed or replaced."""
        self._answered.discard(upstream)
        self._restored.discard(upstream)
        self._restarts.forget(upstream)

    def _doubt_restored(self, upstreams: Collection[str], but: list[Model]) -> frozenset[str]:
        """Makes answers served under a restored catalog wait for a check. Returns their models.

        A start during an outage could not make that check.
        """
        restored = self._restored.intersection(upstreams)
        ours = (m for m in self._models.known.values() if m.catalog.replicas.name in restored)
        doubted = [model for model in ours if model.policy.rule.cache and model not in but]
        for model in doubted:
            model.trust.note(Event.ADOPTED, self._clock())
            self._models.update(model)
        return frozenset(model.name for model in doubted)

    def _start(self) -> None:
        """Starts syncing and saving in the background, unless that has begun."""
        if self._started:
            return
        self._started = True
        self._background.spawn(self.generations.run())
        if not self._models.settings.offline:
            self._background.every(_SAVE_SECONDS, self._save)
            self._background.every(_ERASE_UNUSED_SECONDS, self.generations.erase_unused)

    async def publish(self, *, everything: bool) -> str:
        """Writes rotations to the store now. Returns the problem, or "" on success."""
        if not self._started:
            return "the gateway is not ready yet"
        problem = await self.generations.sync()
        try:
            if everything and not problem:  # also the models that only other gateways have met
                await self._store.erase_all_but(self._ours.current)
        except StoreError as error:
            problem = str(error)
        return problem and f"{self._store.name} cannot be reached or written to ({problem})"

    async def share_new_models(self) -> None:
        """Syncs now, so that a model just found has the shared generation before it is used."""
        if self._started and not self.generations.problem:
            await self.generations.sync()

    async def close(self) -> None:
        """Stops the background work, and saves everything a last time."""
        await self._background.close()
        if self._started:
            for catalog in self._models.catalogs.values():
                await catalog.poll_statistics()
            await self.generations.sync()
            await self._save()

    async def _save_catalogs(self) -> None:
        for upstream in sorted(self._answered) if not self.generations.problem else ():
            if upstream in self._answered:  # a reload may have removed it meanwhile
                await self._catalogs.save(upstream)

    async def _save(self) -> None:
        """Saves statistics and catalogs, if every generation has been saved.

        Otherwise a reload could be forgotten before it took effect.
        """
        generations = self._ours.current.values()
        if all(each.state is State.SHARED for each in generations):
            await self._restarts.save()
            await self._save_catalogs()
