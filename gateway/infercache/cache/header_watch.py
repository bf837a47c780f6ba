"""Finds the request headers that alone keep a model's calls from hitting."""

from collections.abc import Callable
from functools import lru_cache
from typing import Final

from infercache.cache.novelty import Novelty
from infercache.cache.plan import Query
from infercache.protocol.headers import KeyedHeaders, is_credential
from infercache.telemetry.counters import Culprit

_REMEMBERED: Final = 4096
_MAX_HEADERS: Final = 64
_LONGEST_NAME: Final = 64
_LARGEST_BATCH: Final = 64 << 10
"""The largest batch that is watched, in bytes, as watching one hashes it a second time."""

_Hashed = list[tuple[bytes, int]]
"""Headers with hashes for values, as those may be large or secret."""


class HeaderWatch:
    """Compares the headers of misses that have the same request and tenant."""

    def __init__(self) -> None:
        self._last_seen: Callable[[int], list[_Hashed]] = lru_cache(_REMEMBERED)(lambda _: [])
        """Gives the list that holds a content's last headers. Of LRUs, only this one is in C."""
        self._novelty = Novelty()
        self._no_headers = KeyedHeaders(())

    def note_miss(self, query: Query) -> None:
        """Blames the headers in which a miss differs from the last miss of the same request."""
        space, pairs = query.version.keyspace, query.call.keyed.pairs
        if not 0 < len(pairs) <= _MAX_HEADERS:
            return
        if query.batch and query.request.size > _LARGEST_BATCH:
            return
        chosen, counts = space.header_filter, query.model.counts
        keyed = [
            (n, hash(value)) for n, value in pairs if len(n) <= _LONGEST_NAME and chosen.keeps(n)
        ]
        identity = [each for each in keyed if each[0] in chosen.identities]
        one_off = [
            (name, value)
            for name, value in keyed
            if name != chosen.tenant_header
            and is_credential(name)
            and self._novelty.is_always_new(query.model.name, name, value)
        ]
        if len(identity) == len(keyed) and not one_off:
            return
        request = query.api.key(space, self._no_headers, query.request)
        if one_off and (names := self._differing(hash((request, query.tenant)), one_off)):
            counts.blame(Culprit.CREDENTIALS, names, len(query.keys))
        names = self._differing(hash((request, tuple(identity))), keyed)
        # These go into settings to paste, which must never drop a credential.
        if names and not any(is_credential(name.encode("latin-1")) for name in names):
            counts.blame(Culprit.HEADERS, names, len(query.keys))

    def _differing(self, content: int, hashed: _Hashed) -> tuple[str, ...]:
        """Names the headers that differ from those of the last miss with this content."""
        seen = self._last_seen(content)
        last = seen.pop() if seen else hashed
        seen.append(hashed)
        if last == hashed:
            return ()
        names = {name for name, _ in set(hashed) ^ set(last)}
        return tuple([name.decode("latin-1") for name in sorted(names)])
