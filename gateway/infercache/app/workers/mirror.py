"""Keeps a worker's catalogs, models and health as its supervisor's are."""

import secrets
from typing import Any

from infercache.app.serving import Serving
from infercache.app.workers.state import ModelState, Reach, State
from infercache.config.settings import Rule
from infercache.models.policy import Policy
from infercache.models.state import Model
from infercache.upstream.catalog import Catalog
from infercache.upstream.facts import ModelFacts


class Mirror:
    """The worker makes its own policies from the same facts, and so has the same keys."""

    def __init__(self, worker: Serving, state: State) -> None:
        self.state = state
        self._worker = worker

    def generation_of(self, model: str) -> tuple[bytes, frozenset[bytes]]:
        """Without the supervisor's, one that finds nothing and under which nothing is stored."""
        known = self.state.models.get(model)
        return (known.generation, known.bans) if known else (secrets.token_bytes(), frozenset())

    def adopt(self, changes: dict[str, Any]) -> bool:
        """Returns True, which tells the supervisor that it has not failed."""
        worker, table, old = self._worker, self._worker.models, self.state
        changed: dict[str, ModelState] = changes.get("models", {})
        self.state = state = old._replace(**changes)._replace(models=old.models | changed)
        for catalog, reach in zip(worker.every_catalog(), changes.get("reach", ()), strict=False):
            _adopt_reach(catalog, reach)
        if changes.keys() & {"settings", "served", "homes", "key_schemes"}:
            self._rebuild()
            changed = self.state.models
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
        table.limit_age(state.age_limit)
        if "pinned" in changes:
            worker.tiers.local.pinned.clear()
            worker.tiers.local.pinned.update(state.pinned)
        if state.draining and not worker.health.draining:
            worker.health.begin_draining()
        elif state.ready and not worker.health.ready:
            worker.health.become_ready()
        return True

    def _rebuild(self) -> None:
        worker, state = self._worker, self.state
        for catalog, served in zip(worker.every_catalog(), state.served, strict=True):
            catalog.models, catalog.loaded, catalog.is_triton = served[:3]
            catalog.server_name, catalog.server_metadata = served[3:]
        worker.models.homes.update({n: worker.catalogs[home] for n, home in state.homes.items()})
        worker.models.key_schemes = state.key_schemes
        for name in worker.models.rebuild(state.settings).vanished:
            state.models.pop(name, None)

    # As the table's Upkeep, it leaves everything to the supervisor's.

    def rule_applies(self, model: Model, rule: Rule, facts: ModelFacts) -> None:
        pass

    def policy_changed(self, model: Model, old: Policy) -> None:
        pass

    def model_vanished(self, name: str) -> None:
        pass


def _adopt_reach(catalog: Catalog, reach: Reach) -> None:
    catalog.problem = reach.problem
    catalog.replicas.follow(reach.resolved)
    for replica in catalog.replicas.all:
        if (told := reach.replicas.get(replica.address)) is None:
            continue
        # One that has failed a call here stays out until the supervisor has seen it join again.
        if told.joined_at != replica.joined_at:
            replica.reachable, replica.connected_elsewhere, replica.joined_at = told
        replica.reachable &= told.reachable
        replica.connected_elsewhere &= told.connected
    catalog.replicas.rescue_calls()
