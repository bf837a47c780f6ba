"""Finds nearest neighbours within partitions of vectors, on a thread of its own."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from infercache_backends.vectors.index import Vector, VectorIndex

VECTOR_OVERHEAD = 1100
"""The resident bytes that a vector takes beside its elements.

`loadtest.studies.index_turnover` measures the figure.
"""
PARTITION_OVERHEAD = 1200
_MAX_PARTITIONS = 4096
_MAX_BACKLOG = 512

_Result = TypeVar("_Result")


class Neighbour(NamedTuple):
    """The key of the nearest vector, and its distance from the query."""

    key: bytes
    distance: float


@dataclass(slots=True)
class _Partition:
    """Vectors that may be compared with each other."""

    dimensions: int
    index: VectorIndex
    """The vectors. Only the index's thread touches them."""
    keys: dict[int, bytes] = field(default_factory=dict)
    """The key of each label. Only the event loop changes this."""
    removed: deque[int] = field(default_factory=deque)
    """Labels that the thread has yet to take out of the index."""
    compacting: bool = False


class Vectors:
    """Finds the key with the nearest vector.

    While its thread lags behind, searches find nothing and `has_room` is false.
    """

    def __init__(self) -> None:
        self._partitions: dict[bytes, _Partition] = {}
        self._places: dict[bytes, tuple[bytes, int]] = {}
        self._labels = itertools.count()
        self._thread = ThreadPoolExecutor(1, "vectors")
        self._submitted = self._done = 0

    def __len__(self) -> int:
        return len(self._places)

    def weight(self, partition: bytes, vector: Vector) -> int:
        """Returns the bytes that adding a vector would take, including a new partition's."""
        first = partition not in self._partitions
        return vector.nbytes + VECTOR_OVERHEAD + PARTITION_OVERHEAD * first

    def has_room(self, partition: bytes) -> bool:
        """Whether the number of partitions and the thread's backlog allow more work."""
        known = partition in self._partitions or len(self._partitions) < _MAX_PARTITIONS
        return known and self._submitted - self._done < _MAX_BACKLOG

    async def nearest(self, partition: bytes, vector: Vector) -> Neighbour | None:
        part = self._partitions.get(partition)
        if part is None or part.dimensions != len(vector) or not self.has_room(partition):
            return None
        # Shielded, because work that was cancelled would never be counted as done.
        search = self._submit(lambda: part.index.nearest(vector))
        found = await asyncio.shield(asyncio.wrap_future(search))
        if found is None or found[0] not in part.keys:  # it was removed meanwhile
            return None
        return Neighbour(part.keys[found[0]], found[1])

    def add(self, partition: bytes, metric: str, key: bytes, vector: Vector) -> None:
        self.remove(key)
        if (part := self._partitions.get(partition)) is None:
            part = _Partition(len(vector), VectorIndex(metric, len(vector)))
            self._partitions[partition] = part
        if part.dimensions == len(vector):
            label = next(self._labels)
            part.keys[label], self._places[key] = key, (partition, label)
            # Removals are done in bulk, so this label's can overtake its addition.
            self._submit(lambda: part.index.add(label, vector) if label in part.keys else None)

    def remove(self, key: bytes) -> None:
        if (place := self._places.pop(key, None)) is None:
            return
        partition, label = place
        part = self._partitions[partition]
        del part.keys[label]
        if not part.keys:
            del self._partitions[partition]
            return
        part.removed.append(label)
        if len(part.removed) == 1:
            self._submit(lambda: self._take_out(part))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _take_out(self, part: _Partition) -> None:
        """Applies a partition's pending removals to its index, and starts compacting it."""
        while part.removed:
            part.index.remove(part.removed.popleft())
        if not part.compacting:
            self._compact(part)

    def _compact(self, part: _Partition) -> None:
        """Does one step of compaction, and queues the next behind any waiting searches."""
        part.compacting = bool(part.keys) and part.index.compact()
        if part.compacting:
            with contextlib.suppress(RuntimeError):  # closed
                self._thread.submit(self._compact, part)

    def _submit(self, work: Callable[[], _Result]) -> Future[_Result | None]:
        """Queues work for the thread, and counts it in the backlog until it is done."""

        def run() -> _Result:
            try:
                return work()
            finally:
                self._done += 1

        self._submitted += 1
        try:
            return self._thread.submit(run)
        except RuntimeError:  # closed, while calls and sweeps are still ending
            nothing: Future[_Result | None] = Future()
            nothing.set_result(None)
            return nothing
