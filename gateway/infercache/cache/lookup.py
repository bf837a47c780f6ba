"""What one call has gathered so far for each of its keys."""

from infercache.cache.freshness import Freshness, judge
from infercache.cache.plan import Query
from infercache.protocol.outcome import Reason
from infercache_backends.entry import Entry
from infercache_backends.store import LocalCache
from infercache_backends.tiers.stack import LOCAL, Found


class Lookup:
    """The answers that one call has gathered.

    It is complete once each key has an entry in `found` or `stale`, or an answer in `fetched`.
    """

    distance: float | None = None
    """How far away the furthest similar answer in `found` is; None if all are exact."""
    reason: Reason | None = None
    """Why an answer that was fetched was not stored."""
    insert_seconds: float = 0.0
    takes_stored: bool = True
    """False while the caller's credentials must meet the upstream's check."""
    takes_stale: bool = True
    """False once the upstream has refused the request, which ends its answers' grace."""

    def __init__(self, query: Query) -> None:
        self.query = query
        self.tier = LOCAL
        """The tier to report: a slow one if any entry came from one."""
        self.found: dict[bytes, Entry] = {}
        """Fresh entries, and neighbours' that stand in for them."""
        self.expired: dict[bytes, Found] = {}
        """Entries that are too old for this call, but may yet be served as stale."""
        self.stale: dict[bytes, Entry] = {}
        """The expired entries that are being served."""
        self.fetched: dict[bytes, bytes] = {}
        """Answers from the flights that this call joined, or launched for some of its rows."""
        self.computed: dict[bytes, bytes] = {}
        """The sound answers that this call's own flight brought."""

    def served(self) -> list[bytes]:
        """Returns the answer for each key of a complete lookup, in order."""
        entries = self.found | self.stale if self.stale else self.found
        keys = self.query.keys
        return [entries[key].body if key in entries else self.fetched[key] for key in keys]

    def missing(self) -> list[bytes]:
        """Lists the keys with no fresh or fetched answer, once each, in the batch's order."""
        if len(self.found) == len(keys := self.query.keys):
            return []
        if len(keys) > 1:
            keys = list(dict.fromkeys(keys))
        return [key for key in keys if key not in self.found and key not in self.fetched]

    def judge(self, entry: Entry, now: float) -> Freshness:
        """Says what an entry is good for to this call, which during a recheck is nothing."""
        if not self.takes_stored:
            return Freshness.TOO_OLD
        return judge(entry, self.query.model, self.query.call.control, now)

    def add(self, found: Found, now: float) -> None:
        """Takes a stored entry, as fresh or as expired. Of two expired ones, the newer is kept."""
        entry, other = found.entry, self.expired.get(found.entry.key)
        if self.judge(entry, now) is Freshness.FRESH:
            self.found[entry.key] = entry
            self.tier = self.tier if found.tier == LOCAL else found.tier
        elif other is None or entry.created > other.entry.created:
            self.expired[entry.key] = found

    def add_from(self, memory: LocalCache, now: float) -> None:
        """Takes what memory holds for the missing keys."""
        for key in self.missing():
            if (entry := memory.peek(key, now)) is not None and self.query.is_current:
                self.add(Found(entry, LOCAL), now)

    def take_stale(self, allowed: Freshness, now: float) -> bool:
        """Lets expired entries stand in for the missing keys, and returns whether they do.

        They do only if every missing key has one that is no staler than `allowed`.
        """
        if not (self.expired and self.takes_stale and self.query.is_current):
            return False
        stale = [self.expired.get(key) for key in self.missing()]
        if not all(each and self.judge(each.entry, now) <= allowed for each in stale):
            return False
        for entry, tier in filter(None, stale):
            self.stale[entry.key] = entry
            self.tier = self.tier if tier == LOCAL else tier
        return True
