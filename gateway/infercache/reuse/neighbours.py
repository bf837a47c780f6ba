"""What is kept beside an entry so that it can be a neighbour: its vector, and maybe its request."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol
from weakref import WeakKeyDictionary

from infercache.models.state import Lifetime, Model
from infercache.reuse.embedding import Vector
from infercache_backends.memory.store import MemoryStore

if TYPE_CHECKING:
    from infercache_backends.vectors.partitions import Vectors

_BYTES_PER_NEIGHBOUR = 512
"""The mean bytes kept of each request: every short text, or one image in a thousand."""
LARGEST_KEPT = 1 << 20
_OVERHEAD = 150


class Point(NamedTuple):
    """Where a request lies among those that it may be compared with."""

    partition: bytes
    metric: str
    vector: Vector


class Nearest(NamedTuple):
    """The stored answer whose request is closest to a point."""

    key: bytes
    distance: float
    message: bytes | None
    """Its request, if that was kept."""


class NeighbourIndex(Protocol):
    """Finds stored answers by their requests' vectors."""

    async def nearest(self, point: Point) -> Nearest | None: ...

    def add(self, model: Model, key: bytes, message: bytes, point: Point) -> None:
        """Indexes the entry under `key`, if it is stored. `message` is its request, or empty."""


class Neighbours:
    """Holds the vectors of stored answers, and some of their requests.

    The requests are kept so that serving their answers can set off verification.
    """

    def __init__(self) -> None:
        self.requests: dict[bytes, bytes] = {}
        self._overspent: WeakKeyDictionary[Lifetime, tuple[bytes, int]] = WeakKeyDictionary()
        """For each model, its generation, and the bytes of requests kept beyond its allowance."""

    @cached_property
    def vectors(self) -> "Vectors":
        from infercache_backends.vectors.partitions import Vectors  # usearch is an extra

        return Vectors()

    def allot(self, model: Model, message: bytes) -> int:
        """Decides whether to keep a new neighbour's request, for verifying it later.

        Returns the size to charge for keeping it, or 0 if it is not kept. Each neighbour earns a
        fixed allowance, so after a large request, none is kept until that one has been paid for.
        """
        policy, size = model.policy, len(message) + _OVERHEAD
        if policy.rule.verify_every == math.inf or not message:
            return 0
        generation, owed = self._overspent.get(model.lifetime, (b"", 0))
        owed = max(0, owed - _BYTES_PER_NEIGHBOUR) if generation == policy.generation else 0
        self._overspent[model.lifetime] = policy.generation, owed or size
        return 0 if owed else size

    def remove(self, key: bytes) -> None:
        self.vectors.remove(key)
        self.requests.pop(key, None)

    def close(self) -> None:
        if "vectors" in vars(self):
            self.vectors.close()


@dataclass
class Indexer:
    """Implements NeighbourIndex in this process.

    An entry pays for its vector from the local cache's budget.
    """

    _neighbours: Neighbours
    _local: MemoryStore
    _clock: Callable[[], float]

    async def nearest(self, point: Point) -> Nearest | None:
        found = await self._neighbours.vectors.nearest(point.partition, point.vector)
        return found and Nearest(*found, self._neighbours.requests.get(found.key))

    def add(self, model: Model, key: bytes, message: bytes, point: Point) -> None:
        now, vectors = self._clock(), self._neighbours.vectors
        entry = self._local.peek(key, now)
        if entry is None or entry.attached or not vectors.has_room(point.partition):
            return
        kept = self._neighbours.allot(model, message)
        attached = vectors.weight(point.partition, point.vector) + kept
        self._local.put(replace(entry, attached=attached), now)
        if self._local.peek(key, now):
            vectors.add(point.partition, point.metric, key, point.vector)
            if kept:
                self._neighbours.requests[key] = message
        else:
            self._local.put(entry, now)
