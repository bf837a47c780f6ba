"""Keeps some neighbours' requests, so that serving their answers can set off verification."""

import math
from weakref import WeakKeyDictionary

from infercache.cache.query import Query
from infercache.coherence.verification import Verifier
from infercache.models.state import Model
from infercache.protocol.request import RequestReader
from infercache_backends.entry import Entry

_BYTES_PER_NEIGHBOUR = 512
"""On average: every short text is kept, and one image in a thousand."""
_LARGEST = 1 << 20
_OVERHEAD = 150


class Witnesses:
    def __init__(self, verifier: Verifier, reader: RequestReader) -> None:
        self._verifier = verifier
        self._reader = reader
        self._messages: dict[bytes, bytes] = {}
        self._overspent: WeakKeyDictionary[Model, tuple[bytes, int]] = WeakKeyDictionary()
        """In which generation, and by how many bytes."""

    def allot(self, query: Query) -> int:
        """The bytes that keeping this new neighbour's request takes, or 0 if it is not to be."""
        model, size = query.model, len(query.request.message) + _OVERHEAD
        if model.rule.verify_every == math.inf or size > _LARGEST:
            return 0
        generation, owed = self._overspent.get(model, (b"", 0))
        owed = max(0, owed - _BYTES_PER_NEIGHBOUR) if generation == model.generation else 0
        self._overspent[model] = model.generation, owed or size
        return 0 if owed else size

    def keep(self, query: Query) -> None:
        self._messages[query.key] = query.request.message

    def drop(self, key: bytes) -> None:
        self._messages.pop(key, None)

    def note_served(self, query: Query, neighbour: Entry, now: float) -> None:
        """It is asked again with this caller's metadata, which is equal in all that is keyed."""
        model = query.model
        wanted = model.wants_verified(neighbour.created, now)
        if wanted and (message := self._messages.get(neighbour.key)):
            asked = Query(query.call, self._reader.read(message), model, query.scope, neighbour.key)
            self._verifier.note_hit(asked, neighbour, now)
