"""Chooses the popular answers that are refreshed before they expire."""

from infercache.cache.freshness import is_near_expiry
from infercache_backends.entry import Entry
from infercache_backends.memory.store import MemoryStore

_POPULAR_USES = 3
_RETRY_SECONDS = 5.0
_MOST_REMEMBERED = 16384


class RefreshAhead:
    def __init__(self, local: MemoryStore) -> None:
        self._local = local
        self._tried: dict[bytes, tuple[float, float]] = {}
        """Which answer of each key, and when: a refresh that fails must not recur on every hit."""

    def claim(self, entry: Entry, now: float) -> bool:
        """True if the caller is to refresh it now."""
        if not is_near_expiry(entry, now) or self._local.uses(entry.key) < _POPULAR_USES:
            return False
        created, tried_at = self._tried.get(entry.key, (None, now))
        if created == entry.created and now - tried_at < _RETRY_SECONDS:
            return False
        if len(self._tried) >= _MOST_REMEMBERED:
            self._tried.clear()
        self._tried[entry.key] = entry.created, now
        return True
