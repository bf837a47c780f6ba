"""Warns when one header is all that keeps a model's calls from hitting."""

from collections import Counter

from infercache.cache.query import Query
from infercache.protocol.digest import HASHES
from infercache.protocol.head import Head
from infercache.protocol.key import derive_key
from infercache.telemetry.logs import log

_REMEMBERED = 1024
_MISSES_TO_WARN = 50
_MAX_HEADERS = 32
_NO_METADATA = Head((), HASHES["xxh3"])
_CREDENTIALS = (b"authorization",)


class HeaderWatch:
    def __init__(self) -> None:
        # Values are kept as hashes, as they may be large or secret.
        self._last_seen: dict[bytes, frozenset[tuple[bytes, int]]] = {}
        self._blamed: Counter[tuple[str, bytes]] = Counter()

    def note_miss(self, query: Query) -> None:
        space, keyed = query.scope.keyspace, query.call.head.keyed
        if not 0 < len(keyed) <= _MAX_HEADERS:
            return
        headers = frozenset(
            (name[:64], hash(value)) for name, value in keyed if name not in space.ignored_metadata
        )
        content = derive_key(space, _NO_METADATA, query.request)
        differing = {name for name, _ in headers ^ self._last_seen.pop(content, headers)}
        self._last_seen[content] = headers
        if len(self._last_seen) > _REMEMBERED:
            del self._last_seen[next(iter(self._last_seen))]
        if len(differing) == 1:
            self._blame(query, differing.pop())

    def _blame(self, query: Query, header: bytes) -> None:
        suspect = query.model.name, header
        if header in _CREDENTIALS or (
            suspect not in self._blamed and len(self._blamed) >= _REMEMBERED
        ):
            return
        self._blamed[suspect] += 1
        if self._blamed[suspect] == _MISSES_TO_WARN:
            log.warning(
                "one header keeps calls from hitting",
                model=query.model.name,
                header=header.decode("latin-1"),
                hint="if it is no identity and the model ignores it, add it to ignore_metadata",
            )
