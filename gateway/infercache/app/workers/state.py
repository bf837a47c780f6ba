"""What a supervisor tells its workers: all that their policies and their balancing follow from."""

import copyreg
from typing import TYPE_CHECKING, Any, NamedTuple

from infercache.config.settings import Settings
from infercache.models.state import Model
from infercache.models.trust import Standing
from infercache.protocol.outcome import Reason
from infercache.upstream.catalog import Catalog
from infercache.upstream.facts import ModelFacts
from infercache.upstream.identity import KeyScheme
from infercache_protos import inference

if TYPE_CHECKING:
    from infercache.app.parts import Parts

TICK_SECONDS = 0.25
"""A supervisor is heard from this often, whether or not anything has changed."""


class Served(NamedTuple):
    """What one catalog has learned of its upstream's models."""

    models: dict[str, ModelFacts]
    loaded: bool
    is_triton: bool
    server_name: str
    server_metadata: bytes


class ReplicaState(NamedTuple):
    reachable: bool
    connected: bool
    joined_at: float


class Reach(NamedTuple):
    """What one catalog has learned of its upstream's replicas."""

    resolved: dict[str, list[str]]
    replicas: dict[str, ReplicaState]
    problem: str


class ModelState(NamedTuple):
    generation: bytes
    bans: frozenset[bytes]
    standing: Standing
    since: float
    verify_at: float
    doubted_at: float
    rows_depend: bool
    confirmed: frozenset[str]
    varying_tenant: bytes
    unsplittable: dict[int, Reason]
    cost: float


class State(NamedTuple):
    """Lists are in the order of `every_catalog`."""

    settings: Settings
    served: list[Served]
    homes: dict[str, str]
    """The upstream on which each model was last found."""
    key_schemes: dict[str, KeyScheme]
    reach: list[Reach]
    models: dict[str, ModelState]
    age_limit: float
    pinned: set[bytes]
    trace_level: int
    ready: bool
    draining: bool


class Start(NamedTuple):
    """What a worker is told first."""

    number: int
    workers: int
    addresses: list[str]
    """Of the ports that it serves."""
    state: State


def state_of(parts: "Parts") -> State:
    models, catalogs = parts.models, parts.every_catalog()
    return State(
        models.settings,
        [
            Served(each.models, each.loaded, each.is_triton, each.server_name, each.server_metadata)
            for each in catalogs
        ],
        {name: home.replicas.name for name, home in list(models.homes.items())},
        dict(models.key_schemes),
        list(map(_reach_of, catalogs)),
        {name: _state_of_model(model) for name, model in models.known.items()},
        models.age_limit,
        set(parts.local.pinned),
        parts.trace.level,
        parts.health.ready,
        parts.health.draining,
    )


def changes_between(old: State, new: State) -> dict[str, Any]:
    """The fields that differ. Of `models`, only those that do."""
    changes = {
        name: now
        for name, then, now in zip(State._fields, old, new, strict=True)
        if then is not now and then != now
    }
    if "models" in changes:
        changes["models"] = {n: m for n, m in new.models.items() if old.models.get(n) != m}
    return changes


def _reach_of(catalog: Catalog) -> Reach:
    replicas = {
        each.address: ReplicaState(each.reachable, each.connected, each.joined_at)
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
        float(f"{model.timing.cost:.2g}"),  # or it would be news at every tick
    )


def _config_from(data: bytes) -> inference.ModelConfig:
    return inference.ModelConfig.FromString(data)


# Protobuf's own way needs the class to be in its default pool.
copyreg.pickle(inference.ModelConfig, lambda config: (_config_from, (config.SerializeToString(),)))
