"""Finds the headers that alone keep a model's calls from hitting."""

from typing import Final

from cachetools import LRUCache

from infercache.cache.plan import Query
from infercache.protocol.headers import KeyedHeaders, is_credential
from infercache.telemetry.logs import log

_REMEMBERED: Final = 4096
_MISSES_TO_WARN: Final = 50
_MAX_HEADERS: Final = 64
_LARGEST_BATCH: Final = 64 << 10
"""The largest batch that is watched, in bytes, as watching one hashes it a second time."""


class HeaderWatch:
    """Compares the headers of misses that have the same request, `authorization` and tenant."""

    def __init__(self) -> None:
        # Values are kept as hashes, as they may be large or secret.
        self._last_seen: LRUCache[int, frozenset[tuple[bytes, int]]] = LRUCache(_REMEMBERED)
        self._blamed: LRUCache[tuple[str, tuple[str, ...]], int] = LRUCache(_REMEMBERED)
        self._no_headers = KeyedHeaders(())

    def note_miss(self, query: Query) -> None:
        """Blames the headers in which a miss differs from the last miss of the same request."""
        space, pairs = query.version.keyspace, query.call.keyed.pairs
        if not 0 < len(pairs) <= _MAX_HEADERS:
            return
        chosen = space.header_filter
        keyed = [(name, hash(value)) for name, value in pairs if chosen.keeps(name)]
        identity = tuple([each for each in keyed if each[0] in chosen.identities])
        if len(identity) == len(keyed) or (query.batch and query.request.size > _LARGEST_BATCH):
            return
        headers = frozenset([(name[:64], value) for name, value in keyed])
        content = hash((query.api.key(space, self._no_headers, query.request), identity))
        differing = {name for name, _ in headers ^ self._last_seen.get(content, headers)}
        self._last_seen[content] = headers
        if differing:
            self._blame(query, sorted(differing))

    def _blame(self, query: Query, headers: list[bytes]) -> None:
        """Counts a miss against these headers, and warns once when they have caused many."""
        names = tuple([name.decode("latin-1") for name in headers])
        # What is counted becomes a line to paste, which must never drop a credential.
        if not any(is_credential(name) for name in headers):
            query.model.counts.note_header_misses(names, len(query.keys))
        suspect = query.model.name, names
        self._blamed[suspect] = self._blamed.get(suspect, 0) + 1
        if self._blamed[suspect] == _MISSES_TO_WARN:
            log.warning(
                "headers keep calls from hitting",
                model=query.model.name,
                header=", ".join(names),
                hint="if they are no identity and the model ignores them, use ignore_metadata",
            )
