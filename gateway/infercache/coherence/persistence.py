"""What outlasts the process: when generations and statistics are loaded and saved."""

from collections.abc import Callable, Collection

from infercache.coherence.generation_sync import GenerationSync
from infercache.coherence.generations import Generations, State
from infercache.coherence.invalidation import Invalidation
from infercache.coherence.restarts import RestartCheck
from infercache.models.table import ModelTable
from infercache.models.trust import Event
from infercache.telemetry.background import Background
from infercache_backends.store import GenerationStore, Records, StoreError

_SAVE_SECONDS = 1.0
_ERASE_UNUSED_SECONDS = 3600.0


class Persistence:
    """Keeps generations, and where there are records the replicas' statistics, in a store."""

    def __init__(
        self,
        store: GenerationStore,
        records: Records | None,
        generations: Generations,
        models: ModelTable,
        invalidation: Invalidation,
        clock: Callable[[], float],
    ) -> None:
        self.generations = GenerationSync(generations, models, store, clock)
        self._store = store
        self._ours = generations
        self._restarts = records and RestartCheck(models, invalidation, records)
        self._models = models
        self._clock = clock
        self._background = Background()
        self._started = False

    async def take_up(self, upstreams: Collection[str]) -> None:
        """For each upstream, when its catalog loads: brings its stored answers to life."""
        untouched = []
        for upstream in upstreams:
            untouched += await self._restarts.check(upstream) if self._restarts else []
        if not await self.generations.sync():
            await self.generations.erase_unused()
        for model in untouched:
            model.trust.note(Event.CONFIRMED, self._clock())
        if not self._started:
            self._started = True
            self._background.spawn(self.generations.run())
            self._background.every(_SAVE_SECONDS, self._save_statistics)
            self._background.every(_ERASE_UNUSED_SECONDS, self.generations.erase_unused)

    async def publish(self, *, everything: bool) -> str:
        """Gets rotations into the store now. Returns the problem if that fails."""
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
        if self._started and not self.generations.problem:
            await self.generations.sync()

    async def close(self) -> None:
        await self._background.close()
        if self._started:
            for catalog in self._models.catalogs.values():
                await catalog.poll_statistics()
            await self.generations.sync()
            await self._save_statistics()

    async def _save_statistics(self) -> None:
        """Only once generations are saved, or a reload could be forgotten before it took effect."""
        generations = self._ours.current.values()
        if self._restarts and all(each.state is State.SHARED for each in generations):
            await self._restarts.save()
