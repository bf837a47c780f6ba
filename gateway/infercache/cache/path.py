"""Carries out a plan: a hit, a miss, a batch by rows, a bypass or a shadowed call.

A whole request is a batch of one key, so each step serves both. `fill.py` gets what is missing.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from time import monotonic
from typing import Final, Protocol

from cachetools import FIFOCache

from infercache.cache.asking import access_of, ask
from infercache.cache.fetch import ROWS_PER_TURN, Fetch
from infercache.cache.fill import NOT_CACHED, Filled, Filler
from infercache.cache.freshness import Freshness, is_near_expiry, judge
from infercache.cache.lookup import Lookup
from infercache.cache.plan import Plan, Query, ShadowQuery
from infercache.cache.shadow import Shadow
from infercache.models.credentials import Access
from infercache.protocol.outcome import Outcome, Pending, Reason, Status
from infercache.protocol.request import MixedAnswersError, UnsplittableError
from infercache_backends.entry import Entry
from infercache_backends.tiers.stack import LOCAL, Found, Tiers

FillMany = Callable[[Lookup, Fetch], Awaitable[Outcome | Filled]]
"""`Filler.fill_many`, or something that tries looser answers before it."""
Search = Callable[[list[bytes]], Awaitable[list[Found]]]
"""Looks keys up in the slow tiers."""

_LEAST_RECHECK_SECONDS = 2.0
_POPULAR_USES: Final = 3
_REFRESH_RETRY_SECONDS: Final = 5.0
_REFRESHES_REMEMBERED: Final = 16384


class Verification(Protocol):
    """The part of `coherence/sampling.py` that the path calls to have stored answers verified."""

    def note_hit(self, query: Query, bodies: list[bytes], created: float, now: float) -> None: ...

    def note_batch(self, query: Query) -> None: ...

    async def settle_doubt(self, query: Query, entry: Entry) -> None: ...

    async def trusted(self, query: Query, found: list[Found]) -> list[Found]: ...


class Migration(Protocol):
    """The part of `apis/old_keys.py` that finds answers stored under earlier releases' keys."""

    def may_hold(self, query: Query) -> bool: ...

    async def find(self, query: Query, keys: list[bytes], search: Search) -> list[Found]: ...

    async def are_believed(self, query: Query, entry: Entry) -> bool: ...


class Cache:
    """Answers a request from the tiers if it can, and through a fill if it must."""

    def __init__(
        self,
        tiers: Tiers,
        filler: Filler,
        verification: Verification,
        migration: Migration,
        clock: Callable[[], float],
    ) -> None:
        self._tiers = tiers
        self._filler = filler
        self._verification = verification
        self._migration = migration
        self._clock = clock
        self._shadow = Shadow(filler.fetcher, clock)
        self._refreshed_at: FIFOCache[tuple[bytes, float], float] = FIFOCache(_REFRESHES_REMEMBERED)

    def answer(self, query: Query, fetch: Fetch, fill_many: FillMany) -> Outcome | Pending:
        """Answers a query: at once if memory holds all of it, and otherwise with a coroutine.

        `fill_many` gets the answers that are missing, and `fetch` is how its flights compute them.
        """
        if isinstance(query, ShadowQuery):
            return self._shadowed(query)
        now, model, control = self._clock(), query.model, query.call.control
        local, keys = self._tiers.local, query.keys
        if len(keys) > ROWS_PER_TURN and query.call.streams:  # tensors' rows have a bound in bytes
            return self._in_turns(query, fetch, fill_many)
        stored = [local.get(keys[0], now)] if query.batch is None else local.get_many(keys, now)
        fresh = [
            entry
            for entry in stored
            if entry is not None and judge(entry, model, control, now) is Freshness.FRESH
        ]
        if len(fresh) == len(keys) and (outcome := self._hit(query, fresh, fetch, now)):
            return outcome
        lookup = Lookup(query)
        for entry in fresh:
            lookup.found[entry.key] = entry
        return self._miss(lookup, fetch, fill_many)

    async def _in_turns(self, query: Query, fetch: Fetch, fill_many: FillMany) -> Outcome:
        """Answers a large batch, and lets other calls run while its rows are read from memory."""
        return await self._miss(await self._read_in_turns(query), fetch, fill_many)

    async def _read_in_turns(self, query: Query) -> Lookup:
        """Reads a query's fresh entries from memory, some rows at a time. Each counts as a use."""
        lookup, model, control = Lookup(query), query.model, query.call.control
        for start in range(0, len(query.keys), ROWS_PER_TURN):
            now = self._clock()
            for entry in self._tiers.local.get_many(query.keys[start : start + ROWS_PER_TURN], now):
                if entry is not None and judge(entry, model, control, now) is Freshness.FRESH:
                    lookup.found[entry.key] = entry
            await asyncio.sleep(0)
        return lookup if query.is_current else Lookup(query)

    def _hit(self, query: Query, entries: list[Entry], fetch: Fetch, now: float) -> Outcome | None:
        """Serves a fresh entry for each key. Returns None if anything must be checked first."""
        created, saved = inf, 0.0
        for entry in entries:
            created, saved = min(created, entry.created), saved + entry.cost
        if query.is_in_doubt(created) or access_of(query) is not Access.ALLOWED:
            return None
        bodies = [entry.body for entry in entries]
        try:
            outcome = query.api.reply(query, bodies)
        except UnsplittableError:
            return None  # `_serve` will say why
        outcome.status, outcome.tier, outcome.age = Status.HIT, LOCAL, _age(created, now)
        outcome.answers_saved, outcome.seconds_saved = len(entries), saved
        if query.batch is not None:
            outcome.via, outcome.rows_hit = ("rows",), len(entries)
        self._verification.note_hit(query, bodies, created, now)
        if query.model.policy.refreshes_ahead:
            self._refresh_popular(query, entries, fetch, now)
        return outcome

    async def _miss(self, lookup: Lookup, fetch: Fetch, fill_many: FillMany) -> Outcome:
        """Searches the slow tiers, checks what is in doubt, and fills what is still missing."""
        query, started = lookup.query, monotonic()
        if self._tiers.slow:
            await self._search(lookup)
        lookup_seconds = monotonic() - started
        if query.model.trust.doubted_at and (doubted := _doubted_in(lookup)):
            await self._verification.settle_doubt(query, doubted)
            lookup = lookup if query.is_current else Lookup(query)
        if (access := access_of(query)) is Access.ALLOWED:
            result = await fill_many(lookup, fetch)
        else:
            lookup, result = await self._recheck(lookup, access, fetch, fill_many)
        if query.batch is not None and (lookup.computed or not lookup.found):
            self._verification.note_batch(query)
        outcome = self._serve(lookup, fetch) if result is Filled.COMPLETE else result
        if not isinstance(outcome, Outcome):
            outcome = await forward(query, Status.MISS, lookup.reason)
        outcome.lookup_seconds, outcome.insert_seconds = lookup_seconds, lookup.insert_seconds
        return outcome

    async def _recheck(
        self, stored: Lookup, access: Access, fetch: Fetch, fill_many: FillMany
    ) -> tuple[Lookup, Outcome | Filled]:
        """Fills every key, stored or not, so that the upstream judges the caller's credentials.

        Returns the lookup to serve from, and how the fill ended. That lookup is `stored` if the
        credentials were merely due for a check, and the upstream was too slow or unavailable.
        """
        query, lookup = stored.query, Lookup(stored.query)
        lookup.takes_stored = False
        # An upstream that is down, or hangs, cannot judge them. It refuses bad ones quickly.
        can_do_without = access is Access.UNCHECKED and not stored.missing()
        patience = query.patience(_LEAST_RECHECK_SECONDS) if can_do_without else None
        try:
            async with asyncio.timeout(patience):
                result = await fill_many(lookup, fetch)
        except TimeoutError:
            return stored, Filled.COMPLETE
        if not isinstance(result, Outcome):
            return lookup, result
        if access is Access.UNCHECKED and result.is_unavailable:
            stored.add_from(self._tiers.local, now := self._clock())
            if not stored.missing() or stored.take_stale(Freshness.STALE_IF_ERROR, now):
                result.discard()
                return stored, Filled.COMPLETE
        if stored.found:
            result.reason = result.reason or Reason.RECHECK
        return lookup, result

    async def _search(self, lookup: Lookup) -> None:
        """Looks in every tier for the missing keys, and adds fresh and expired entries alike."""
        query = lookup.query
        lookup.add_from(self._tiers.local, self._clock())
        if query.call.control.no_cache or not self._tiers.slow:
            return
        # Whoever began a fill has looked already, but memory may not have kept a stale answer.
        keys = [
            key
            for key in lookup.missing()
            if not self._filler.is_filling(key, query)
            or (query.model.policy.grace and key not in lookup.expired)
        ]
        stored = await self.search_slow_tiers(lookup, keys)
        self._promote(lookup, await self._verification.trusted(query, stored))
        old = await self._search_old_keys(lookup, [key for key in keys if key not in lookup.found])
        if old and await self._migration.are_believed(query, old[0].entry):
            self._promote(lookup, old)

    def _promote(self, lookup: Lookup, stored: list[Found]) -> None:
        """Adds entries from a slow tier to the lookup, and copies them to the faster tiers.

        An entry is not copied if memory already has one as new.
        """
        model, now = lookup.query.model, self._clock()
        for found in stored:
            in_memory = self._tiers.local.peek(found.entry.key, now)
            if in_memory is None or in_memory.created < found.entry.created:
                model.coordinator.promote(model, found.entry)
                self._tiers.copy_up(found)
            lookup.add(found, now)

    async def _search_old_keys(self, lookup: Lookup, keys: list[bytes]) -> list[Found]:
        """Looks in the slow tiers under the keys that earlier releases gave these answers."""
        if not (keys and self._migration.may_hold(lookup.query)):
            return []
        search = partial(self.search_slow_tiers, lookup)
        return await self._migration.find(lookup.query, keys, search)

    async def search_slow_tiers(self, lookup: Lookup, keys: list[bytes]) -> list[Found]:
        """Returns what the slow tiers hold for these keys, within a part of the call's deadline."""
        search = self._tiers.find(
            keys, lambda entry: lookup.judge(entry, self._clock()) is Freshness.FRESH
        )
        if (time_left := lookup.query.call.time_left()) is None:
            return await search
        # A store that hangs must leave the upstream time to answer.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(time_left / 4):
                return await search
        return []

    def _serve(self, lookup: Lookup, fetch: Fetch) -> Outcome | Filled:
        """Makes the outcome of a complete lookup; SEND_WHOLE if its rows must not be joined."""
        query, now = lookup.query, self._clock()
        if query.batch is not None and (
            not query.is_current or (lookup.fetched and _doubted_in(lookup))
        ):
            lookup.reason = Reason.RETIRED  # they could be from old and new weights
            return Filled.SEND_WHOLE
        try:
            outcome = assemble(lookup, now)
        except MixedAnswersError:
            query.model.coordinator.retire_changed(query.model, query.version.generation)
            lookup.reason = Reason.RETIRED
            return Filled.SEND_WHOLE
        except UnsplittableError as error:
            lookup.reason = query.note_unsplittable(error, Reason.ROWS_DIFFER)
            return Filled.SEND_WHOLE
        if outcome.status in (Status.HIT, Status.PARTIAL):
            created = min([entry.created for entry in lookup.found.values()])
            self._verification.note_hit(query, lookup.served(), created, now)
            if query.model.policy.refreshes_ahead:
                self._refresh_popular(query, list(lookup.found.values()), fetch, now)
        return outcome

    def _refresh_popular(self, query: Query, hits: list[Entry], fetch: Fetch, now: float) -> None:
        """Refreshes popular entries before they expire. One that fails is retried after a pause."""
        due = []
        for entry in hits:
            key = entry.key
            if is_near_expiry(entry, now) and self._tiers.local.uses(key) >= _POPULAR_USES:
                tried_at = self._refreshed_at.get((key, entry.created))
                if tried_at is None or now - tried_at >= _REFRESH_RETRY_SECONDS:
                    self._refreshed_at[key, entry.created] = now
                    due.append(key)
        self._filler.refresh(Lookup(query), due, fetch)

    async def _shadowed(self, query: ShadowQuery) -> Outcome:
        """Looks a call up as if the cache were in use, and then forwards it regardless."""
        if query.call.control.only_if_cached:
            return Outcome.of(NOT_CACHED, Status.BYPASS, Reason.SHADOW)
        lookup = await self._read_in_turns(query.trial)
        await self._search(lookup)
        if lookup.missing():
            lookup.take_stale(Freshness.STALE_WHILE_REFRESH, self._clock())
        if not lookup.found:
            self._filler.header_watch.note_miss(query.trial)
        return await self._shadow.forward(query.forwarded, lookup)

    async def preview(self, query: Query) -> Lookup:
        """Returns what `answer` would find, with nothing promoted, counted as used or filled."""
        lookup = Lookup(query)
        lookup.add_from(self._tiers.local, self._clock())
        for found in await self.search_slow_tiers(lookup, lookup.missing()):
            lookup.add(found, self._clock())
        for found in await self._search_old_keys(lookup, lookup.missing()):
            lookup.add(found, self._clock())
        if lookup.missing():
            lookup.take_stale(Freshness.STALE_WHILE_REFRESH, self._clock())
        return lookup


def _doubted_in(lookup: Lookup) -> Entry | None:
    """Returns a found entry that is from before the upstream may have changed, if there is one."""
    query = lookup.query
    return next((each for each in lookup.found.values() if query.is_in_doubt(each.created)), None)


def assemble(lookup: Lookup, now: float) -> Outcome:
    """Puts a complete lookup's answers together, and labels them. Raises UnsplittableError."""
    query = lookup.query
    cached, fresh, created, saved = 0, 0, inf, 0.0
    for key in query.keys:
        if (entry := lookup.stale.get(key) if lookup.stale else None) is None:
            entry = lookup.found.get(key)
            if entry is not None:
                fresh, saved = fresh + 1, saved + entry.cost
        if entry is not None:
            cached, created = cached + 1, min(created, entry.created)
    outcome = query.api.reply(query, lookup.served())
    outcome.reason = lookup.reason
    if lookup.distance is not None:
        outcome.status, outcome.distance = Status.SIMILAR, lookup.distance
    elif lookup.stale:
        outcome.status = Status.STALE
    elif cached:
        outcome.status = Status.PARTIAL if lookup.fetched else Status.HIT
    elif query.batch is None:
        outcome.status = Status.COALESCED
    if cached:
        outcome.tier = "" if lookup.fetched else lookup.tier
        outcome.age, outcome.seconds_saved = _age(created, now), saved
        outcome.answers_saved = fresh
    if query.batch is not None:
        outcome.via, outcome.rows_hit = ("rows",), cached
    return outcome


async def forward(plan: Plan, status: Status, reason: Reason | None) -> Outcome:
    """Sends the request upstream as it is, under its caller's deadline, and stores nothing."""
    if plan.call.control.only_if_cached:
        reason = reason if status is Status.BYPASS else Reason.ONLY_IF_CACHED
        return Outcome.of(NOT_CACHED, status, reason)
    _, reply = await ask(plan, is_fill=False)
    if not plan.call.streams:
        reply.discard()
    return Outcome.of(reply, status, reason)


def _age(created: float, now: float) -> int:
    return int(now - created) if now > created else 0
