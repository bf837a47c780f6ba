"""Nearest neighbours by key, within partitions. The work is done on one thread of its own."""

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
"""Resident bytes of a vector beside its elements; see `loadtest.studies.index_turnover`."""
PARTITION_OVERHEAD = 1200
_MAX_PARTITIONS = 4096
_MAX_BACKLOG = 512

_Result = TypeVar("_Result")


class Neighbour(NamedTuple):
    key: bytes
    distance: float


@dataclass(slots=True)
class _Partition:
    """Vectors that may be compared with each other."""

    dimensions: int
    index: VectorIndex
    """Only the thread touches it."""
    keys: dict[int, bytes] = field(default_factory=dict)
    """By label. Only the loop changes it."""
    removed: deque[int] = field(default_factory=deque)
    """Labels that the thread has yet to take out of the index."""
    compacting: bool = False


class Vectors:
    """Finds the key with the nearest vector. While its thread lags, it finds and takes nothing."""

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
        while part.removed:
            part.index.remove(part.removed.popleft())
        if not part.compacting:
            self._compact(part)

    def _compact(self, part: _Partition) -> None:
        """Each step goes to the back of the queue, so that searches go on meanwhile."""
        part.compacting = bool(part.keys) and part.index.compact()
        if part.compacting:
            with contextlib.suppress(RuntimeError):  # closed
                self._thread.submit(self._compact, part)

    def _submit(self, work: Callable[[], _Result]) -> Future[_Result | None]:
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
