"""What outlasts the process: when generations and statistics are loaded and saved."""

import contextlib
from collections.abc import Callable

from infercache.coherence.generation_sync import SharedGenerations
from infercache.coherence.generations import Generations
from infercache.coherence.invalidation import Invalidation
from infercache.coherence.restarts import SavedStatistics
from infercache.models.table import Models
from infercache.telemetry.background import Background
from infercache_backends.store import Records, StoreError

_SAVE_SECONDS = 1.0


class Persistence:
    def __init__(
        self,
        records: Records,
        generations: Generations,
        models: Models,
        invalidation: Invalidation,
        clock: Callable[[], float],
    ) -> None:
        self._name = records.name
        self.generations = SharedGenerations(generations, models, records, clock)
        self._statistics = SavedStatistics(models, invalidation, records)
        self._models = models
        self._background = Background()
        self._started = False
        invalidation.publisher = self._publish

    async def start(self) -> None:
        """Once the catalogs have loaded. Until then, nothing that is stored has a live key."""
        untouched = []
        with contextlib.suppress(StoreError):  # then verification must vouch for every model
            for upstream in self._models.catalogs:
                untouched += await self._statistics.check(upstream)
        await self.generations.sync()
        for model in untouched:
            model.trust.inherited_before = 0.0
        self._started, self._models.after_look_up = True, self._share_new_models
        self._background.spawn(self.generations.run())
        self._background.every(_SAVE_SECONDS, self._save_statistics)

    async def _publish(self, everything: bool) -> str:
        if not self._started:
            return "the gateway is not ready yet"
        problem = await self.generations.sync()
        try:
            if everything and not problem:
                await self.generations.rotate_the_rest()
        except StoreError as error:
            problem = str(error)
        return problem and f"{self._name} cannot be reached or written to ({problem})"

    async def close(self) -> None:
        await self._background.close()
        if self._started:
            for catalog in self._models.catalogs.values():
                await catalog.poll_statistics()
            await self.generations.sync()
            await self._save_statistics()

    async def _share_new_models(self) -> None:
        if not self.generations.problem:
            await self.generations.sync()

    async def _save_statistics(self) -> None:
        if self.generations.all_saved:
            await self._statistics.save()
