"""What is kept beside an entry so that it can be a neighbour: its vector, and maybe its request."""

import math
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from infercache.cache.plan import Query
from infercache.models.state import Lifetime

if TYPE_CHECKING:
    from infercache_backends.vectors.partitions import Vectors

_BYTES_PER_NEIGHBOUR = 512
"""On average: every short text is kept, and one image in a thousand."""
_LARGEST = 1 << 20
_OVERHEAD = 150


class Neighbours:
    """Some requests are kept, so that serving their answers can set off verification."""

    def __init__(self) -> None:
        self.requests: dict[bytes, bytes] = {}
        self._overspent: WeakKeyDictionary[Lifetime, tuple[bytes, int]] = WeakKeyDictionary()
        """In which generation, and by how many bytes."""

    @cached_property
    def vectors(self) -> "Vectors":
        from infercache_backends.vectors.partitions import Vectors  # usearch is an extra

        return Vectors()

    def allot(self, query: Query) -> int:
        """The bytes that keeping this new neighbour's request takes, or 0 if it is not to be."""
        policy, size = query.model.policy, len(query.request.message) + _OVERHEAD
        if policy.rule.verify_every == math.inf or size > _LARGEST:
            return 0
        generation, owed = self._overspent.get(query.model.lifetime, (b"", 0))
        owed = max(0, owed - _BYTES_PER_NEIGHBOUR) if generation == policy.generation else 0
        self._overspent[query.model.lifetime] = policy.generation, owed or size
        return 0 if owed else size

    def remove(self, key: bytes) -> None:
        self.vectors.remove(key)
        self.requests.pop(key, None)

    def close(self) -> None:
        if "vectors" in vars(self):
            self.vectors.close()
