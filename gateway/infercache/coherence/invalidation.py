"""Retires a model's answers when it may have changed."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from infercache.cache.comparison import Comparison
from infercache.coherence.generations import Generations
from infercache.config.settings import Settings
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.models.trust import Event, Standing
from infercache.protocol.bans import next_tenant_ban
from infercache.telemetry.logs import log
from infercache.upstream.catalog import Catalog


class Cause(StrEnum):
    """Why a model's answers were retired."""

    PURGE = "purge"
    LOAD = "load"
    RELOAD = "reload"
    VERIFICATION = "verification"
    ROLLOUT = "rollout"
    COOL_OFF = "cool-off"
    SETTINGS = "settings"


_EVENTS = {
    Cause.PURGE: Event.CLEARED,
    Cause.SETTINGS: Event.CLEARED,
    Cause.VERIFICATION: Event.RETIRED,
}


@dataclass
class Invalidation:
    """Gives models new generations, as purges, loads and changes upstream call for."""

    _models: ModelTable
    _generations: Generations
    _clock: Callable[[], float]

    def rotate(self, names: Collection[str], cause: Cause) -> list[str]:
        """Gives new generations to these models and their callers. Returns all their names."""
        rotated = [model for model in self._models.known.values() if model.is_or_holds(names)]
        now = self._clock()
        for model in rotated:
            if cause is Cause.PURGE and model.trust.standing is Standing.REPLICAS_DIFFER:
                model.trust.verify_at = now  # they may differ still
            if cause in (Cause.LOAD, Cause.RELOAD):
                model.start_cold()
            model.trust.note(_EVENTS.get(cause, Event.RELOADED), now)
            self._generations.rotate(model.name)  # even if not cached: its rule may change back
        for model in rotated:  # only now: an ensemble's policy depends on its steps' trust
            self._models.update(model)
            if model.policy.rule.cache:
                model.counts.rotations[cause] += 1
                log.info("answers retired", model=model.name, cause=cause)
        if cause in (Cause.LOAD, Cause.RELOAD):
            self._doubt_callers_of(rotated)
        return sorted(model.name for model in rotated)

    def doubt(self, models: Iterable[Model]) -> None:
        """Makes hits on these models' stored answers wait for a verification."""
        for model in models:
            # Even if its caching is off, as a slow tier keeps its answers until that is on again.
            if model.policy.rule.verify_every < math.inf:
                model.trust.doubt(self._clock())
                self._models.update(model)

    def after_restart(self, catalog: Catalog) -> None:
        """Doubts the answers of a server that has restarted, perhaps with other weights."""
        self.doubt(model for model in self._models.known.values() if model.catalog is catalog)

    def after_reloads(self, catalog: Catalog, names: Collection[str]) -> None:
        """Retires the answers of models that statistics show reloaded, and the server's routes."""
        self.rotate({*names, *self._declared_beside(catalog)}, Cause.RELOAD)

    def _declared_beside(self, catalog: Catalog) -> list[str]:
        """Lists the upstream's routes, any of which a load may have changed."""
        declared = self._models.declared.items()
        return [name for name, each in declared if each.replicas.name == catalog.replicas.name]

    def _doubt_callers_of(self, changed: Collection[Model]) -> None:
        """Doubts the answers of the models that may call one that has changed.

        Any Python model on Triton may call another (BLS), and its config does not show it.
        """
        catalogs, known = {model.catalog for model in changed}, self._models.known.values()
        others = [model for model in known if model.catalog in catalogs and model not in changed]
        facts = (model.policy.facts for model in others)
        in_python = {each.name for each in facts if each and each.may_call_others}
        self.doubt(model for model in others if model.is_or_holds(in_python))

    def holding(self, names: Collection[str]) -> list[str]:
        """Lists these models, and the models that call them."""
        return sorted(
            name for name, model in self._models.known.items() if model.is_or_holds(names)
        )

    def ban_keys(self, keys: Mapping[str, Collection[bytes]]) -> list[str]:
        """Retires some keys of each model. Returns the models that were retired whole instead."""
        whole = []
        for name, bans in keys.items():
            if (model := self._models.known.get(name)) is None:
                continue
            if not model.policy.rule.cache:  # its rule may change back
                self._generations.rotate(name)
            elif bans and self._generations.ban(name, bans):
                self._models.update(model)
            else:
                whole.append(name)
        log.info("some answers retired", models=len(keys))
        return self.rotate(whole, Cause.PURGE)

    def ban_tenant(self, names: Collection[str], tag: bytes) -> list[str]:
        """Retires one tenant's answers. Returns the models that were retired whole instead."""
        known = self._models.known
        for trust in (known[name].trust for name in names):
            trust.varying_tenant = b"" if trust.varying_tenant == tag else trust.varying_tenant
        return self.ban_keys(
            {name: [next_tenant_ban(known[name].policy.bans, tag)] for name in names}
        )

    def suspend_tenant(self, model: Model, tag: bytes) -> None:
        """Retires one tenant's answers of a model, and bypasses its calls, as its answers vary."""
        self.ban_tenant([model.name], tag)
        model.trust.varying_tenant, model.trust.varying_since = tag, self._clock()
        self._models.update(model)
        log.warning("tenant bypassed", model=model.name, tenant=tag.hex(), why="its answers vary")

    def rebuild_models(self, settings: Settings) -> None:
        """Rebuilds the table of models, and retires the answers that its changes put in doubt."""
        suspended = [
            (model, Comparison.under(model.policy))
            for model in self._models.known.values()
            if model.trust.suspension or model.trust.varying_tenant or model.trust.rows_depend
        ]
        vanished, rolled_out, reconfigured, replaced, rerouted = self._models.rebuild(settings)
        # A verdict holds only for the tolerance and the ignored fields that it was reached with.
        judged_otherwise = [m.name for m, was in suspended if Comparison.under(m.policy) != was]
        if judged_otherwise or rerouted:
            self.rotate({*judged_otherwise, *rerouted}, Cause.SETTINGS)
        self._doubt_callers_of([self._models.known[name] for name in replaced])
        for name in vanished:
            self._generations.rotate(name)  # it may come back with other weights
        self._generations.keep_only(self._models.known)
        for name in rolled_out:
            self.rotate([name], Cause.ROLLOUT)
        if vanished or reconfigured:  # of the vanished, only their callers are left to rotate
            self.rotate({*vanished, *reconfigured}, Cause.RELOAD)

    def verify_soon(self, catalog: Catalog, names: Collection[str] | None) -> None:
        """Has the next hit on these models verified, or with None on each model of the catalog."""
        for model in self._models.known.values():
            if model.catalog is catalog and (names is None or model.is_or_holds(names)):
                model.trust.verify_at = self._clock()

    async def after_load(self, catalog: Catalog, name: str) -> None:
        """Retires a model's answers after a load or unload, and asks the upstream about it again.

        An ensemble's steps are retired too, as Triton loads them with it.
        """
        name = name.partition("\0")[0]  # Triton reads no further
        facts = catalog.models.get(name)
        names = {name, *(facts.steps if facts else ())}
        declared = self._declared_beside(catalog)
        rotated = self.rotate({*names, *declared}, Cause.LOAD)
        await catalog.refresh_after_load(names.union(rotated).difference(declared))
        if (facts := catalog.models.get(name)) and (new_steps := facts.steps - names):
            await catalog.refresh_after_load(self.rotate(new_steps, Cause.LOAD))
