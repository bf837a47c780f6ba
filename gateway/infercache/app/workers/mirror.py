"""Keeps a worker's catalogs, models and health as its supervisor's are."""

import secrets

from infercache.app.upstreams import Upstreams
from infercache.app.workers.state import ModelState, Reach, State, StateChanges
from infercache.config.settings import Rule
from infercache.models.policy import Policy
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.services.health import Health
from infercache.upstream.catalog import Catalog
from infercache.upstream.facts import ModelFacts
from infercache.upstream.replica import Fault
from infercache_backends.store import LocalCache


class Mirror:
    """Applies the supervisor's state to a worker.

    The worker makes its own policies from the same facts, and so has the same keys.
    """

    def __init__(
        self,
        state: State,
        upstreams: Upstreams,
        table: ModelTable,
        local: LocalCache,
        health: Health,
    ) -> None:
        self.state = state
        self._upstreams = upstreams
        self._table = table
        self._local = local
        self._health = health

    def generation_of(self, model: str) -> tuple[bytes, frozenset[bytes]]:
        """Returns a model's generation and bans, as the supervisor last gave them.

        If it gave none, the generation is random, so that nothing is found or stored under it.
        """
        known = self.state.models.get(model)
        return (known.generation, known.bans) if known else (secrets.token_bytes(), frozenset())

    def adopt(self, changes: StateChanges) -> None:
        """Applies changes of state. Only the models that they bear on are visited."""
        changed: dict[str, ModelState] = changes.get("models", {})
        self.state.models.update(changed)
        self.state = state = self.state._replace(**changes)._replace(models=self.state.models)
        upstreams = self._upstreams
        if "settings" in changes:
            upstreams.adopt(state.settings, upstreams.successors(state.settings))
        for side, reach in state.reach.items() if changes.keys() & {"settings", "reach"} else ():
            _adopt_reach(upstreams.by_side[side], reach)
        if changes.keys() & {"settings", "served", "homes", "key_schemes"}:
            self._rebuild_table()
            changed = state.models
        self._adopt_models(changed)
        self._table.limit_age(state.age_limit)
        if "pinned" in changes:
            self._local.pinned.clear()
            self._local.pinned.update(state.pinned)
        if state.draining and not self._health.draining:
            self._health.begin_draining()
        elif state.ready and not self._health.ready:
            self._health.become_ready()

    def _adopt_models(self, changed: dict[str, ModelState]) -> None:
        table = self._table
        models = [(table.known[name], new) for name, new in changed.items() if name in table.known]
        for model, new in models:
            trust = model.trust
            trust.standing, trust.since, trust.verify_at = new.standing, new.since, new.verify_at
            trust.doubted_at, trust.rows_depend = new.doubted_at, new.rows_depend
            trust.confirmed, trust.varying_tenant = new.confirmed, new.varying_tenant
            model.unsplittable.update(new.unsplittable)
            model.timing.cost = new.cost
        for model, _ in models:  # only now: an ensemble's policy depends on its steps' trust
            table.update(model)

    def _rebuild_table(self) -> None:
        """Copies what the upstreams serve into the catalogs, and makes every policy again."""
        table, state = self._table, self.state
        for side, served in state.served.items():
            catalog = self._upstreams.by_side[side]
            catalog.models, catalog.loaded, catalog.is_triton = served[:3]
            catalog.server_name, catalog.server_metadata = served[3:]
        table.homes.update(state.homes)
        table.key_schemes = state.key_schemes
        for name in table.rebuild(state.settings).vanished:
            state.models.pop(name, None)


class NoUpkeep:
    """The `Upkeep` of a worker's table. It does nothing, as the supervisor's does it all."""

    def rule_applies(self, model: Model, rule: Rule, facts: ModelFacts) -> None:
        pass

    def policy_changed(self, model: Model, old: Policy) -> None:
        pass

    def model_vanished(self, name: str) -> None:
        pass


def _adopt_reach(catalog: Catalog, reach: Reach) -> None:
    """Gives a catalog the replicas that the supervisor's has, and their health."""
    catalog.problem = reach.problem
    catalog.replicas.follow(reach.resolved)
    for replica in catalog.replicas.all:
        if (told := reach.replicas.get(replica.address)) is None:
            continue
        # One that has failed a call here stays out until the supervisor has seen it join again.
        if told.joined_at != replica.joined_at:
            replica.reachable, replica.connected_elsewhere, replica.joined_at = told[:3]
            replica.fault, replica.problem = Fault.UNREACHABLE, ""
        replica.takes_one_connection = told.takes_one_connection
        replica.reachable &= told.reachable
        replica.connected_elsewhere &= told.connected
    catalog.replicas.rescue_calls()
