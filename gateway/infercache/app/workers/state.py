"""Defines the state that a supervisor publishes, from which workers make policies and balance."""

import copyreg
from typing import Any, NamedTuple

from infercache.app.upstreams import Side
from infercache.config.settings import Settings
from infercache.models.trust import Standing
from infercache.protocol.outcome import Reason
from infercache.upstream.facts import ModelFacts
from infercache.upstream.identity import KeyScheme
from infercache_protos import inference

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
    """What the supervisor knows of one replica's health."""

    reachable: bool
    connected: bool
    joined_at: float
    takes_one_connection: bool


class Reach(NamedTuple):
    """What one catalog has learned of its upstream's replicas."""

    resolved: dict[str, list[str]]
    replicas: dict[str, ReplicaState]
    problem: str


class ModelState(NamedTuple):
    """One model's generation, what verification has made of it, and what it costs."""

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
    """All that a worker mirrors."""

    settings: Settings
    served: dict[Side, Served]
    homes: dict[str, str]
    """The upstream on which each model was last found."""
    key_schemes: dict[str, KeyScheme]
    reach: dict[Side, Reach]
    models: dict[str, ModelState]
    age_limit: float
    pinned: set[bytes]
    trace_level: int
    ready: bool
    draining: bool


StateChanges = dict[str, Any]
"""The fields of `State` that have changed. Its `models` has only the models that have."""


class Start(NamedTuple):
    """What a worker is told first."""

    number: int
    workers: int
    addresses: list[str]
    """The addresses of the ports that it serves."""
    state: State


def _config_from(data: bytes) -> inference.ModelConfig:
    return inference.ModelConfig.FromString(data)


# Protobuf's own way needs the class to be in its default pool.
copyreg.pickle(inference.ModelConfig, lambda config: (_config_from, (config.SerializeToString(),)))
