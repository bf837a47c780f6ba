"""Warns when one header is all that keeps a model's calls from hitting."""

from typing import Final

from cachetools import LRUCache

from infercache.cache.plan import Query
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import derive_key
from infercache.telemetry.logs import log

_REMEMBERED: Final = 1024
_MISSES_TO_WARN: Final = 50
_MAX_HEADERS: Final = 32
_CREDENTIALS: Final = (b"authorization",)


class HeaderWatch:
    """Compares the headers of misses whose requests are the same."""

    def __init__(self) -> None:
        # Values are kept as hashes, as they may be large or secret.
        self._last_seen: LRUCache[bytes, frozenset[tuple[bytes, int]]] = LRUCache(_REMEMBERED)
        self._blamed: LRUCache[tuple[str, bytes], int] = LRUCache(_REMEMBERED)
        self._no_headers = KeyedHeaders(())

    def note_miss(self, query: Query) -> None:
        space, keyed = query.version.keyspace, query.call.keyed.pairs
        if query.batch is not None or not 0 < len(keyed) <= _MAX_HEADERS:
            return
        headers = frozenset(
            (name[:64], hash(value)) for name, value in keyed if space.keys_header(name)
        )
        content = derive_key(space, self._no_headers, query.request)
        differing = {name for name, _ in headers ^ self._last_seen.get(content, headers)}
        self._last_seen[content] = headers
        if len(differing) == 1 and (header := differing.pop()) not in _CREDENTIALS:
            self._blame(query, header)

    def _blame(self, query: Query, header: bytes) -> None:
        suspect = query.model.name, header
        self._blamed[suspect] = self._blamed.get(suspect, 0) + 1
        if self._blamed[suspect] == _MISSES_TO_WARN:
            log.warning(
                "one header keeps calls from hitting",
                model=query.model.name,
                header=header.decode("latin-1"),
                hint="if it is no identity and the model ignores it, add it to ignore_metadata",
            )
