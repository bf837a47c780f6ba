"""One batch's rows as they are gathered, and what its reply says of where they came from."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from infercache.cache.freshness import is_fresh
from infercache.cache.outcome import Answer, labelled, outcome, with_distance
from infercache.cache.query import Query
from infercache.models.state import Model, Scope
from infercache.protocol.call import Call
from infercache.protocol.request import Request
from infercache.protocol.rows import Batch
from infercache.protocol.status import Reply
from infercache.telemetry.outcomes import Reason, Status
from infercache_backends.entry import Entry
from infercache_backends.tiers.stack import LOCAL

_VIA = ("rows",)


@dataclass(slots=True)
class Assembly:
    call: Call
    model: Model
    scope: Scope
    batch: Batch
    keys: list[bytes]
    hits: dict[bytes, Entry]
    tier: str = LOCAL
    fetched: dict[bytes, bytes] = field(default_factory=dict)
    expired: dict[bytes, Entry] = field(default_factory=dict)
    is_stale: bool = False
    reason: Reason | None = None
    distance: float | None = None
    """The farthest of the rows that were answered by a neighbour, if any was."""

    @property
    def is_current(self) -> bool:
        return self.query(b"", self.batch.request).is_current

    def places(self, wanted: Collection[bytes]) -> dict[bytes, int]:
        """Each of these rows, with its first place in the batch."""
        places: dict[bytes, int] = {}
        for index, key in enumerate(self.keys):
            if key in wanted:
                places.setdefault(key, index)
        return places

    def missing(self) -> dict[bytes, int]:
        return self.places(set(self.keys).difference(self.hits, self.fetched))

    def queries(self) -> list[Query]:
        """One for each missing row."""
        return [self.query(key, self.batch.row(index)) for key, index in self.missing().items()]

    def query(self, key: bytes, request: Request) -> Query:
        return Query(self.call, request, self.model, self.scope, key)

    def with_stale(self, grace: float, now: float) -> "Assembly | None":
        """A whole copy, if an expired answer may stand in for every row that is missing."""
        if not (self.expired and self.is_current and (missing := self.missing())):
            return None
        stale = {
            key: entry
            for key, entry in self.expired.items()
            if key in missing and is_fresh(entry, self.model, self.call.head.control, now, grace)
        }
        whole = len(stale) == len(missing)
        return replace(self, hits=self.hits | stale, is_stale=True) if whole else None

    def answer(self, reply: Reply, hit: int, age: int = 0) -> Answer:
        """Labels and counts the reply, `hit` of whose rows came from the cache."""
        size, counts = self.batch.size, self.model.counts
        counts.rows += size
        counts.rows_hit += hit
        self.scope.counts.seconds_saved += hit * self.model.cost
        if self.distance is not None:
            what = outcome(Status.SIMILAR, self.reason, "", None, _VIA)
        elif self.is_stale:
            what = outcome(Status.STALE, self.reason, self.tier, age, _VIA)
        elif hit == size:
            what = outcome(Status.HIT, None, self.tier, age, _VIA)
        elif hit:
            what = outcome(Status.PARTIAL, self.reason, "", age, _VIA)
        else:
            what = outcome(Status.MISS, self.reason, "", None, _VIA)
        answer = labelled(reply, what)
        answer.trailers += ((b"infercache-rows-hit", b"%d" % hit),)
        return answer if self.distance is None else with_distance(answer, self.distance)
