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

from infercache.cache.fill import NOT_CACHED, Fetch, Filler
from infercache.cache.freshness import Freshness, is_near_expiry, judge
from infercache.cache.lookup import Lookup
from infercache.cache.plan import Mode, Plan, Query
from infercache.models.credentials import Access
from infercache.protocol.kserve.columns import BatchTooLargeError, UnsplittableError
from infercache.protocol.kserve.compare import answers_agree
from infercache.protocol.kserve.response import with_id
from infercache.protocol.kserve.rows import join_replies
from infercache.protocol.outcome import Outcome, Pending, Reason, Status
from infercache.telemetry.logs import log
from infercache_backends.entry import Entry
from infercache_backends.tiers.stack import LOCAL, Found, Tiers

FillMany = Callable[[Lookup, Fetch], Awaitable[Outcome | None]]
"""`Filler.fill_many`, or something that tries looser answers before it."""

_POPULAR_USES: Final = 3
_REFRESH_RETRY_SECONDS: Final = 5.0
_REFRESHES_REMEMBERED: Final = 16384


class Verification(Protocol):
    """What holds stored answers against the upstream's."""

    def note_hit(self, query: Query, body: bytes, created: float, now: float) -> None: ...

    def note_batch(self, query: Query) -> None: ...

    def note_change(self, query: Query) -> None: ...

    async def settle_doubt(self, query: Query, entry: Entry) -> None: ...

    async def trusted(self, query: Query, found: list[Found]) -> list[Found]:
        """Those of these entries from slow tiers that may be served."""


class Migration(Protocol):
    """What finds the answers that earlier releases stored under other keys."""

    def may_hold(self, query: Query) -> bool: ...

    async def find(
        self,
        query: Query,
        keys: list[bytes],
        search: Callable[[list[bytes]], Awaitable[list[Found]]],
    ) -> list[Found]: ...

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
        self._refreshed_at: FIFOCache[tuple[bytes, float], float] = FIFOCache(_REFRESHES_REMEMBERED)

    def answer(self, query: Query, fetch: Fetch, fill_many: FillMany) -> Outcome | Pending:
        """What memory holds is answered at once; anything else must be awaited."""
        if query.mode is Mode.SHADOW:
            return self._shadow(query)
        now, model, control = self._clock(), query.model, query.call.control
        local, keys = self._tiers.local, query.keys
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

    def _hit(self, query: Query, entries: list[Entry], fetch: Fetch, now: float) -> Outcome | None:
        """The commonest call of all: what `_serve` does, when memory holds every answer."""
        created, saved, model = inf, 0.0, query.model
        for entry in entries:
            created, saved = min(created, entry.created), saved + entry.cost
        if created < model.trust.doubted_at or model.access(query.call) is not Access.ALLOWED:
            return None
        try:
            outcome = _joined(query, [entry.body for entry in entries])
        except UnsplittableError:
            return None  # `_serve` will say why
        outcome.seconds_saved = saved
        outcome.status, outcome.tier, outcome.age = Status.HIT, LOCAL, _age(created, now)
        outcome.answers_saved, served = len(entries), entries[0].body
        if query.batch is not None:
            outcome.rows_hit, served = len(entries), outcome.body
        self._verification.note_hit(query, served, created, now)
        if query.model.policy.refreshes_ahead:
            self._refresh_popular(query, entries, fetch, now)
        return outcome

    async def _miss(self, lookup: Lookup, fetch: Fetch, fill_many: FillMany) -> Outcome:
        """Memory lacks some answer, which may be in a slow tier, or else must be filled."""
        query, started = lookup.query, monotonic()
        if self._tiers.slow:
            await self._search(lookup)
        lookup_seconds = monotonic() - started
        if query.model.trust.doubted_at and (doubted := _doubted_in(lookup)):
            await self._verification.settle_doubt(query, doubted)
            lookup = lookup if query.is_current else Lookup(query)
        if (access := query.model.access(query.call)) is Access.ALLOWED:
            outcome = await fill_many(lookup, fetch)
        else:
            lookup, outcome = await self._recheck(lookup, access, fetch, fill_many)
        if query.batch is not None and lookup.computed:
            self._verification.note_batch(query)
        may_be_mixed = not query.is_current or bool(lookup.fetched and _doubted_in(lookup))
        if outcome is None and query.batch is not None and may_be_mixed:
            # Or rows from old and new weights could be joined.
            outcome = await forward(query, Status.MISS, Reason.RETIRED)
        outcome = outcome or self._serve(lookup, fetch)
        outcome = outcome or await forward(query, Status.MISS, lookup.reason)
        outcome.lookup_seconds, outcome.insert_seconds = lookup_seconds, lookup.insert_seconds
        return outcome

    async def _recheck(
        self, stored: Lookup, access: Access, fetch: Fetch, fill_many: FillMany
    ) -> tuple[Lookup, Outcome | None]:
        """Fills every key, stored or not, so that the upstream judges the caller's credentials."""
        lookup = Lookup(stored.query)
        lookup.takes_stored = False
        outcome = await fill_many(lookup, fetch)
        if access is Access.UNCHECKED and outcome is not None and outcome.is_outage:
            stored.add_from(self._tiers.local, now := self._clock())
            if not stored.missing() or stored.take_stale(Freshness.STALE_IF_ERROR, now):
                return stored, None
        if stored.found and outcome is not None:
            outcome.reason = outcome.reason or Reason.RECHECK
        return lookup, outcome

    async def _search(self, lookup: Lookup) -> None:
        """Looks in every tier for the missing keys. An expired entry is noted too."""
        query = lookup.query
        lookup.add_from(self._tiers.local, self._clock())
        if query.call.control.no_cache or not self._tiers.slow:
            return
        # Whoever began a fill has looked already, but memory may not have kept a stale answer.
        keys = [
            key
            for key in lookup.missing()
            if not self._filler.is_filling(key)
            or (query.model.policy.grace and key not in lookup.expired)
        ]
        stored = await self.search_slow_tiers(lookup, keys)
        for found in await self._verification.trusted(query, stored):
            self._tiers.promote(found, self._clock())
            lookup.add(found, self._clock())
        old = await self._search_old_keys(lookup, [key for key in keys if key not in lookup.found])
        if old and await self._migration.are_believed(query, old[0].entry):
            for found in old:
                self._tiers.promote(found, self._clock())
                lookup.add(found, self._clock())

    async def _search_old_keys(self, lookup: Lookup, keys: list[bytes]) -> list[Found]:
        if not (keys and self._migration.may_hold(lookup.query)):
            return []
        search = partial(self.search_slow_tiers, lookup)
        return await self._migration.find(lookup.query, keys, search)

    async def search_slow_tiers(self, lookup: Lookup, keys: list[bytes]) -> list[Found]:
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

    def _serve(self, lookup: Lookup, fetch: Fetch) -> Outcome | None:
        """The outcome of a complete lookup; None if it is not to be had from its rows."""
        query, now = lookup.query, self._clock()
        if lookup.missing() and not lookup.stale:
            return None
        try:
            outcome = assemble(lookup, now)
        except UnsplittableError as error:
            if query.model.policy.is_route and not isinstance(error, BatchTooLargeError):
                self._verification.note_change(query)
                lookup.reason = Reason.RETIRED
            else:
                lookup.reason = query.note_misfit(error, Reason.ROWS_DIFFER)
            return None
        if outcome.status in (Status.HIT, Status.PARTIAL):
            created = min([entry.created for entry in lookup.found.values()])
            self._verification.note_hit(query, outcome.body, created, now)
            if query.model.policy.refreshes_ahead:
                self._refresh_popular(query, list(lookup.found.values()), fetch, now)
        return outcome

    def _refresh_popular(self, query: Query, hits: list[Entry], fetch: Fetch, now: float) -> None:
        """Refreshes them before they expire. One that fails must not recur on every hit."""
        due = []
        for entry in hits:
            key = entry.key
            if is_near_expiry(entry, now) and self._tiers.local.uses(key) >= _POPULAR_USES:
                tried_at = self._refreshed_at.get((key, entry.created))
                if tried_at is None or now - tried_at >= _REFRESH_RETRY_SECONDS:
                    self._refreshed_at[key, entry.created] = now
                    due.append(key)
        self._filler.refresh(Lookup(query), due, fetch)

    async def _shadow(self, query: Query) -> Outcome:
        """Forwards the call, keeps the cache as if it were in use, and compares the two."""
        if query.call.control.only_if_cached:
            return Outcome.of(NOT_CACHED, Status.BYPASS, Reason.SHADOW)
        (key,), model, lookup = query.keys, query.model, Lookup(query)
        self._tiers.local.get(key, self._clock())  # counts as a use
        await self._search(lookup)
        if key not in lookup.found:
            self._filler.header_watch.note_miss(query)
        asked, sent = self._clock(), monotonic()
        replica, reply = await model.infer(query.call, query.request)
        outcome = Outcome.of(reply, Status.BYPASS, Reason.SHADOW)
        body, fault = query.storable(reply)
        if entry := lookup.found.get(key):
            outcome.would_match = True  # until an answer shows otherwise
        if body is None or fault:
            return outcome
        model.tally(replica, query.version, sent, 1)
        if entry:
            outcome.seconds_saved = entry.cost
            outcome.would_match = await answers_agree(entry.body, body, model.policy.rule.tolerance)
            if outcome.would_match:
                return outcome
            log.warning("a cached answer would have differed", model=model.name)
        self._filler.store(query, key, body, asked, reply)
        if self._filler.receipts is not None:
            await self._filler.receipts.confirm(query, None)
        return outcome

    async def preview(self, query: Query) -> Lookup:
        """What `answer` would find, with nothing promoted, counted as used or filled."""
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
    """An answer that was found, and is from before the upstream may have changed."""
    doubted_at = lookup.query.model.trust.doubted_at
    return next((entry for entry in lookup.found.values() if entry.created < doubted_at), None)


def assemble(lookup: Lookup, now: float) -> Outcome:
    """Puts a complete lookup's answers together, and labels them. Raises UnsplittableError."""
    query, bodies = lookup.query, []
    cached, fresh, created, saved = 0, 0, inf, 0.0
    for key in query.keys:
        if (entry := lookup.stale.get(key) if lookup.stale else None) is None:
            entry = lookup.found.get(key)
            if entry is not None:
                fresh, saved = fresh + 1, saved + entry.cost
        if entry is None:
            bodies.append(lookup.fetched[key])
        else:
            bodies.append(entry.body)
            cached, created = cached + 1, min(created, entry.created)
    outcome = _joined(query, bodies)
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
        outcome.rows_hit = cached
    return outcome


def _joined(query: Query, bodies: list[bytes]) -> Outcome:
    """The caller's reply, from an answer for each key. Raises UnsplittableError."""
    if query.batch is None:
        return Outcome(with_id(bodies[0], query.request.id))
    outcome = Outcome(join_replies(bodies, query.request.id))
    outcome.via = ("rows",)
    return outcome


async def forward(plan: Plan, status: Status, reason: Reason | None) -> Outcome:
    """Sends the request upstream as it is, under its caller's deadline, and stores nothing."""
    if plan.call.control.only_if_cached:
        reason = reason if status is Status.BYPASS else Reason.ONLY_IF_CACHED
        return Outcome.of(NOT_CACHED, status, reason)
    _, reply = await plan.model.infer(plan.call, plan.request.relayed())
    return Outcome.of(reply, status, reason)


def _age(created: float, now: float) -> int:
    return int(now - created) if now > created else 0
