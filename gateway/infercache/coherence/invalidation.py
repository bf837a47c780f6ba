"""Retires a model's answers when it may have changed."""

from collections.abc import Awaitable, Callable, Collection

from infercache.coherence.generations import Generations
from infercache.models.table import Models
from infercache.telemetry.logs import log
from infercache.telemetry.outcomes import Cause, Reason
from infercache.upstream.catalog import Catalog


class Invalidation:
    def __init__(self, models: Models, generations: Generations) -> None:
        self._models = models
        self._generations = generations
        self.publisher: Callable[[bool], Awaitable[str]] | None = None
        for catalog in models.catalogs.values():
            catalog.on_reload = self._on_reload
        models.on_replicas_agree = lambda name: self.rotate([name], Cause.ROLLOUT)

    def rotate(self, names: Collection[str], cause: Cause) -> list[str]:
        """Gives new generations to these models and the ensembles that hold them; returns all."""
        rotated = [model for model in self._models.known.values() if model.is_or_holds(names)]
        for model in rotated:
            if cause is Cause.PURGE and model.trust.suspension is Reason.REPLICAS_DIFFER:
                model.verify_at = 0.0  # they may differ still
            if model.keep_warm and cause in (Cause.LOAD, Cause.RELOAD):
                model.keep_warm.steering.start_cold()
            if cause is not Cause.VERIFICATION:
                model.trust.pardon(purged=cause is Cause.PURGE)
            model.trust.inherit(0.0)
            self._generations.rotate(model.name)  # even if not cached: its rule may change back
            if model.rule.cache:
                model.counts.rotations[cause] += 1
                self._models.update(model)
                log.info("answers retired", model=model.name, cause=cause)
        return sorted(model.name for model in rotated)

    async def publish(self, *, everything: bool = False) -> str:
        """Gets rotations into the shared store, if any, now. Returns the problem if that fails."""
        return await self.publisher(everything) if self.publisher else ""

    async def after_load(self, catalog: Catalog, name: str) -> None:
        """A load or unload has passed through. Triton loads an ensemble's steps with it."""
        facts = catalog.models.get(name)
        names = {name, *(facts.steps if facts else ())}
        rotated = self.rotate(names, Cause.LOAD)
        await catalog.refresh_after_load({*names, *rotated})
        if (facts := catalog.models.get(name)) and (new_steps := facts.steps - names):
            await catalog.refresh_after_load(self.rotate(new_steps, Cause.LOAD))

    def _on_reload(self, names: Collection[str]) -> None:
        self.rotate(names, Cause.RELOAD)
