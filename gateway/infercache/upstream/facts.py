"""What the gateway needs to know about each model, worked out from what replicas report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import numpy as np
import xxhash
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from infercache.config.routes import Route
from infercache.protocol.digest import length_prefixed
from infercache.protocol.outcome import Reason
from infercache_protos import inference

_MAX_CONFIG_DEPTH = 8


@dataclass(frozen=True, slots=True)
class Served:
    """One model as one replica reports it."""

    versions: frozenset[str]
    """Empty if the server names none."""
    description: bytes | None
    """A digest of its config, or of its metadata on servers without configs. None if refused."""
    config: inference.ModelConfig | None = field(default=None, compare=False)
    exact: bytes = b""
    """A digest that also tells apart the configs whose descriptions are the same."""
    metadata: bytes = field(default=b"", compare=False)

    @classmethod
    def by_config(cls, versions: frozenset[str], config: inference.ModelConfig) -> "Served":
        """Describes a model by its versions and its config."""
        exact = xxhash.xxh3_128_digest(_canonical(_settled(config).SerializeToString()))
        return cls(versions, describe_config(config), config, exact)


@dataclass(frozen=True)
class ModelFacts:
    """One model as all of an upstream's replicas report it."""

    name: str
    versions: frozenset[str]
    latest: str
    fingerprint: bytes
    """A digest of its config or metadata, and of its steps', which its keys hold."""
    steps: frozenset[str] = frozenset()
    """The models in an ensemble, at any depth."""
    obstacle: Reason | None = None
    """Why the model cannot be cached, whatever the rules say."""
    culprit: str = ""
    """The model that has the obstacle: this one, or one of its steps."""
    config: inference.ModelConfig | None = field(default=None, compare=False)
    exact: bytes = b""
    """If this changes under one fingerprint, only a new generation can retire its answers."""
    api: str = ""
    """Set if the model is a route."""
    metadata: bytes = field(default=b"", compare=False)
    """Its ModelMetadataResponse, for an offline gateway to give."""
    ignored_response_headers: frozenset[bytes] = frozenset()
    route: Route | None = None
    """The route's settings, if the model is a route."""

    @property
    def opted_in(self) -> bool:
        """Whether the model's config enables Triton's `response_cache`."""
        return self.config is not None and self.config.response_cache.enable

    @property
    def may_call_others(self) -> bool:
        """Whether the model runs on Triton's Python backend, and so may call others (BLS)."""
        return self.config is not None and self.config.backend == "python"

    @property
    def max_batch_size(self) -> int | None:
        """The most rows that the model takes: 0 if unbatched, None if the server does not say."""
        return self.config.max_batch_size if self.config else None

    @cached_property
    def has_unbatched_tensors(self) -> bool:
        """Whether the model has shape tensors or ragged inputs, which have no rows."""
        config = self.config or inference.ModelConfig()
        is_ragged = any(each.allow_ragged_batch or each.is_shape_tensor for each in config.input)
        return is_ragged or any(each.is_shape_tensor for each in config.output)


def describe_config(config: inference.ModelConfig) -> bytes:
    """Hashes a config alike on every replica and in every poll. Stored keys hold the digest."""
    settled = _settled(config)
    # Maps among fields that we do not declare come in any order, so they count as a bag of bytes.
    bag = np.bincount(np.frombuffer(settled.SerializeToString(), np.uint8), minlength=256)
    settled.DiscardUnknownFields()
    known = settled.SerializeToString(deterministic=True)
    return xxhash.xxh3_128_digest(length_prefixed(known, bag.astype("<u8").tobytes()))


def _settled(config: inference.ModelConfig) -> inference.ModelConfig:
    """Returns a copy of a config without the parts that differ between replicas."""
    settled = inference.ModelConfig()
    settled.CopyFrom(config)
    settled.ClearField("instance_group")  # names each machine's own GPUs
    return settled


def _canonical(data: bytes, depth: int = 0) -> bytes:
    """Rewrites a serialised message with its maps in order, for hashing.

    Maps are known by their shape, as a newer Triton may add some.
    """
    parts = []
    for number, run in groupby(_fields(data, depth), key=lambda each: each[0]):
        values = [value for _, value in run]
        items = [_canonical(value, depth + 1) for value in values]
        is_map = len(values) > 1 and all(
            [n for n, _ in _fields(value, depth)] in ([1], [2], [1, 2]) for value in values
        )
        parts.append(length_prefixed(b"%d" % number, *(sorted(items) if is_map else items)))
    return b"message" + length_prefixed(*parts) if parts else b"bytes" + data


def _fields(data: bytes, depth: int) -> list[tuple[int, bytes]]:
    """Lists a message's field numbers and values; empty if the bytes are not a message."""
    try:
        found = UnknownFieldSet(Empty.FromString(data if depth < _MAX_CONFIG_DEPTH else b""))
    except DecodeError:
        return []
    fields = [(found[at].field_number, found[at].data) for at in range(len(found))]
    if not all(isinstance(value, bytes | int) for _, value in fields):
        return []
    # A number is spelt so that it cannot be taken for a message.
    return [(n, value if isinstance(value, bytes) else b"\0%d" % value) for n, value in fields]


def derive_facts(reports: Sequence[Mapping[str, Served]]) -> dict[str, ModelFacts]:
    """Merges the reports of an upstream's replicas."""
    by_replica = [{name: _facts(name, report, ()) for name in report} for report in reports]
    merged = {name: facts for known in reversed(by_replica) for name, facts in known.items()}
    for name, facts in merged.items():
        if facts.obstacle is None and any(known.get(name) != facts for known in by_replica):
            merged[name] = replace(facts, obstacle=Reason.REPLICAS_DIFFER, culprit=name)
    return merged


def _facts(name: str, report: Mapping[str, Served], within: tuple[str, ...]) -> ModelFacts:
    """Works out one model's facts from one replica's report, following an ensemble's steps.

    `within` names the ensembles that led here, so that a cycle ends.
    """
    served = report.get(name)
    if served is None or name in within:
        return ModelFacts(name, frozenset(), "", b"", frozenset(), Reason.UNKNOWN_MODEL, name)
    obstacle, culprit = _own_obstacle(served), name
    parts = [served.description or b""]
    exact = [served.exact]
    steps: set[str] = set()
    for step in served.config.ensemble_scheduling.step if served.config else ():
        inner = _facts(step.model_name, report, (*within, name))
        version = inner.latest if step.model_version == -1 else str(step.model_version)
        parts += [inner.fingerprint, version.encode()]
        exact.append(inner.exact)
        steps |= {inner.name, *inner.steps}
        if inner.obstacle and obstacle in (None, inner.obstacle):
            obstacle, culprit = inner.obstacle, inner.culprit
    return ModelFacts(
        name=name,
        versions=served.versions,
        latest=max(served.versions, key=_newness, default=""),
        fingerprint=xxhash.xxh3_128_digest(length_prefixed(*parts)),
        steps=frozenset(steps),
        obstacle=obstacle,
        culprit=culprit if obstacle else "",
        config=served.config,
        metadata=served.metadata,
        exact=xxhash.xxh3_128_digest(length_prefixed(*exact)),
    )


def _own_obstacle(served: Served) -> Reason | None:
    """Says why a model cannot be cached, leaving its steps aside, or returns None."""
    if served.description is None:
        return Reason.CONFIG_UNAVAILABLE
    if served.config and served.config.model_transaction_policy.decoupled:
        return Reason.DECOUPLED
    if served.config and served.config.HasField("sequence_batching"):
        return Reason.SEQUENCE
    return None


def _newness(version: str) -> tuple[bool, int, str]:
    """Returns the key by which a model's latest version sorts last.

    Numbers order as numbers. On MLServer a model with no version outranks all that have one.
    """
    return version == "", int(version) if version.isascii() and version.isdigit() else -1, version
