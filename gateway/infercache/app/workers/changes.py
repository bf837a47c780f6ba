"""Works out, in the supervisor, what its workers have yet to be told."""

from infercache.app.local_control import LocalControlPlane
from infercache.app.workers.state import (
    ModelState,
    Reach,
    ReplicaState,
    Served,
    State,
    StateChanges,
)
from infercache.models.state import Model
from infercache.upstream.catalog import Catalog


class ChangeTracker:
    """Keeps the state that was last published, and finds how the control plane differs from it.

    Changes are taken after every verification and at every tick, so they must cost nothing for an
    idle model. Only the models that were noted are compared, unless `note_any_change` was called.
    """

    def __init__(self, control: LocalControlPlane) -> None:
        self._control = control
        self._noted: set[str] = set()
        self._compares_all = True
        self.state = self._read_state({}, {})
        """What a worker knows once it has adopted every change that has been taken."""

    def note_change(self, model: str) -> None:
        """Has one model compared when the changes are next taken."""
        self._noted.add(model)

    def note_any_change(self) -> None:
        """Has every model compared when the changes are next taken."""
        self._compares_all = True

    def take_changes(self) -> StateChanges:
        """Brings `state` up to date, and returns what that changed."""
        table, old = self._control.models, self.state
        names, homes = self._noted, old.homes
        if self._compares_all:
            names = {*table.known, *old.models}
            homes = dict(list(table.homes.items()))
        self._noted, self._compares_all = set(), False
        self.state = self._read_state(homes, old.models)
        changes: StateChanges = {
            name: now
            for name, then, now in zip(State._fields, old, self.state, strict=True)
            # Equal settings may differ in the order of their upstreams, or in which were given.
            if then is not now and (name == "settings" or then != now)
        }
        if models := self._update_models(names):
            changes["models"] = models
        return changes

    def _update_models(self, names: set[str]) -> dict[str, ModelState]:
        """Updates these models in `state`, and returns those that differed."""
        published, changed = self.state.models, {}
        for name in names:
            if (model := self._control.models.known.get(name)) is None:
                published.pop(name, None)
            elif (state := _state_of_model(model)) != published.get(name):
                published[name] = changed[name] = state
        return changed

    def _read_state(self, homes: dict[str, str], models: dict[str, ModelState]) -> State:
        """Reads the part of the state that is not kept for each model, and adds the rest to it."""
        control, runtime = self._control, self._control.runtime
        table, catalogs = control.models, control.upstreams.by_side.items()
        return State(
            table.settings,
            {side: _served_by(catalog) for side, catalog in catalogs},
            homes,
            dict(table.key_schemes),
            {side: _reach_of(catalog) for side, catalog in catalogs},
            models,
            table.age_limit,
            set(control.stores.local.pinned),
            runtime.trace.level,
            runtime.health.ready,
            runtime.health.draining,
        )


def _served_by(each: Catalog) -> Served:
    return Served(each.models, each.loaded, each.is_triton, each.server_name, each.server_metadata)


def _reach_of(catalog: Catalog) -> Reach:
    replicas = {
        each.address: ReplicaState(
            each.reachable, each.connected, each.joined_at, each.takes_one_connection
        )
        for each in catalog.replicas.all
    }
    return Reach(dict(catalog.replicas.resolved), replicas, catalog.problem)


def _state_of_model(model: Model) -> ModelState:
    trust, unsplittable = model.trust, dict(model.unsplittable) if model.unsplittable else {}
    policy = model.policy
    return ModelState(
        policy.generation,
        policy.bans,
        trust.standing,
        trust.since,
        trust.verify_at,
        trust.doubted_at,
        trust.rows_depend,
        trust.confirmed,
        trust.varying_tenant,
        unsplittable,
        float(f"{model.timing.cost:.2g}"),  # rounded, or it would be news at every tick
    )
