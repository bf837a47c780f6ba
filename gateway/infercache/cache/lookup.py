"""Looks for an answer in every tier, once memory has failed to give it at once."""

import asyncio
import contextlib
from collections.abc import Callable

from infercache.cache.fill import Filler
from infercache.cache.freshness import is_fresh
from infercache.cache.query import Query
from infercache.coherence.verification import Verifier
from infercache_backends.entry import Entry
from infercache_backends.tiers.stack import LOCAL, Found, Tiers


class Lookup:
    def __init__(
        self, tiers: Tiers, filler: Filler, verifier: Verifier, clock: Callable[[], float]
    ) -> None:
        self._tiers = tiers
        self._filler = filler
        self._verifier = verifier
        self._clock = clock

    async def find(self, query: Query, *, counts_as_use: bool = False) -> Found | None:
        """A fresh entry if there is one, or else the newest."""
        control = query.call.head.control

        def fresh(entry: Entry) -> bool:
            return is_fresh(entry, query.model, control, self._clock())

        if control.no_cache:
            return None
        if counts_as_use:
            self._tiers.local.get(query.key, self._clock())
        held = self._in_memory(query)
        if not self._tiers.slow or (held and fresh(held.entry)):
            return held
        # Whoever began the fill has looked already, but memory may not have kept what was found.
        wants_stale = not held and query.model.grace
        if self._filler.is_filling(query) and not wants_stale:
            return held
        found = await self._in_slow_tiers(query, fresh)
        if found and await self._verifier.vouches_for(query, found.entry) and query.is_current:
            self._tiers.promote(found, self._clock())
            if fresh(found.entry) or not held or found.entry.created > held.entry.created:
                return found
        return self._in_memory(query)  # a fill may have landed meanwhile

    def _in_memory(self, query: Query) -> Found | None:
        entry = self._tiers.local.peek(query.key, self._clock())
        return Found(entry, LOCAL) if entry and query.is_current else None

    async def _in_slow_tiers(self, query: Query, fresh: Callable[[Entry], bool]) -> Found | None:
        if (time_left := query.call.time_left()) is None:
            return await self._tiers.find(query.key, fresh)
        # A store that hangs must leave the upstream time to answer.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(time_left / 4):
                return await self._tiers.find(query.key, fresh)
        return None
