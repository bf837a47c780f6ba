"""Nearest neighbours within partitions, on usearch. It works on one thread of its own."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from usearch.index import Index

Vector = NDArray[np.float32]

VECTOR_OVERHEAD = 600
"""Resident bytes that a vector takes beside its elements: its links, and our tables."""
PARTITION_OVERHEAD = 64 << 10
_MAX_PARTITIONS = 4096
_MAX_BACKLOG = 512
_METRICS = {"cosine": "cos", "l2": "l2sq"}


class Neighbour(NamedTuple):
    key: bytes
    distance: float


@dataclass(slots=True)
class _Partition:
    metric: str
    dimensions: int
    keys: dict[int, bytes] = field(default_factory=dict)
    index: Any = None
    """Only the thread touches it."""


class Vectors:
    """When the thread falls behind, searches find nothing and vectors are not added."""

    def __init__(self) -> None:
        self._partitions: dict[bytes, _Partition] = {}
        self._places: dict[bytes, tuple[bytes, int]] = {}
        self._labels = itertools.count()
        self._thread = ThreadPoolExecutor(1, "vectors")
        self._submitted = self._done = 0

    def __len__(self) -> int:
        return len(self._places)

    def weight(self, partition: bytes, vector: Vector) -> int:
        """What adding it would take. The first in a partition pays for the partition."""
        first = partition not in self._partitions
        return vector.nbytes + VECTOR_OVERHEAD + PARTITION_OVERHEAD * first

    def has_room(self, partition: bytes) -> bool:
        known = partition in self._partitions or len(self._partitions) < _MAX_PARTITIONS
        return known and self._submitted - self._done < _MAX_BACKLOG

    async def nearest(self, partition: bytes, vector: Vector) -> Neighbour | None:
        part = self._partitions.get(partition)
        if part is None or part.dimensions != len(vector) or not self.has_room(partition):
            return None
        found = await asyncio.shield(asyncio.wrap_future(self._submit(_search, part, vector)))
        if found is None or found[0] not in part.keys:  # it was removed meanwhile
            return None
        return Neighbour(part.keys[found[0]], found[1])

    def add(self, partition: bytes, metric: str, key: bytes, vector: Vector) -> None:
        self.remove(key)
        part = self._partitions.setdefault(partition, _Partition(metric, len(vector)))
        if part.dimensions == len(vector):
            label = next(self._labels)
            part.keys[label], self._places[key] = key, (partition, label)
            self._submit(_add, part, label, vector)

    def remove(self, key: bytes) -> None:
        if (place := self._places.pop(key, None)) is None:
            return
        partition, label = place
        part = self._partitions[partition]
        del part.keys[label]
        if part.keys:
            self._submit(_remove, part, label)
        else:
            del self._partitions[partition]

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _submit(self, work: Any, *arguments: object) -> Any:
        def run() -> Any:
            try:
                return work(*arguments)
            finally:
                self._done += 1

        self._submitted += 1
        return self._thread.submit(run)


def _add(part: _Partition, label: int, vector: Vector) -> None:
    if part.index is None:
        part.index = Index(ndim=part.dimensions, metric=_METRICS[part.metric], dtype="f32")
    part.index.add(label, vector, threads=1)


def _remove(part: _Partition, label: int) -> None:
    part.index.remove(label, threads=1)


def _search(part: _Partition, vector: Vector) -> tuple[int, float] | None:
    matches = part.index.search(vector, 1, threads=1)
    if not len(matches):
        return None
    distance = max(0.0, float(matches.distances[0]))
    return int(matches.keys[0]), distance**0.5 if part.metric == "l2" else distance
