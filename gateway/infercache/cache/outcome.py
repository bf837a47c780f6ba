"""A reply together with what the cache did about it, and the trailers that say so."""

from collections.abc import Awaitable
from dataclasses import dataclass
from functools import lru_cache

from infercache.protocol.response import with_id
from infercache.protocol.status import Code, Metadata, Reply, failure
from infercache.telemetry.outcomes import Reason, Status, label_of
from infercache_backends.entry import Entry

NOT_CACHED = failure(Code.NOT_FOUND, "the answer is not cached, and the call is only-if-cached")
_OK = Code.OK  # an enum's attributes are slow to look up
_OURS = b"infercache-"
_DISTANCE = _OURS + b"distance"


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Status
    reason: Reason | None
    tier: str
    age: int | None
    via: tuple[str, ...]
    label: str
    """What the call is counted under."""
    trailers: Metadata

    @property
    def is_exact(self) -> bool:
        """Whether the answer may be stored as the request's own."""
        return self.status not in (Status.STALE, Status.SIMILAR) and "normalize" not in self.via


@lru_cache(maxsize=4096)
def outcome(
    status: Status,
    reason: Reason | None = None,
    tier: str = "",
    age: int | None = None,
    via: tuple[str, ...] = (),
) -> Outcome:
    fields = {
        "status": status,
        "reason": reason,
        "tier": tier or None,
        "age": age,
        "via": ",".join(via) or None,
    }
    trailers = tuple(
        (_OURS + name.encode(), str(value).encode())
        for name, value in fields.items()
        if value is not None
    )
    return Outcome(status, reason, tier, age, via, label_of(status, reason), trailers)


@dataclass(slots=True)
class Answer(Reply):
    outcome: Outcome = outcome(Status.MISS)  # noqa: RUF009 (it is frozen)


def from_entry(entry: Entry, request_id: bytes, status: Status, tier: str, now: float) -> Answer:
    what = outcome(status, None, tier, int(now - entry.created) if now > entry.created else 0)
    return Answer(with_id(entry.body, request_id), what.trailers, (), _OK, "", what)


def labelled(reply: Reply, what: Outcome) -> Answer:
    # A gateway further upstream has labelled it too; two statuses would only confuse.
    trailers = tuple(header for header in reply.trailers if not header[0].startswith(_OURS))
    return Answer(
        reply.body, trailers + what.trailers, reply.initial, reply.code, reply.message, what
    )


def relabelled(answer: Answer, *, via: str = "", reason: Reason | None = None) -> Answer:
    """Adds to what an answer says of itself, and keeps its other trailers."""
    old = answer.outcome
    vias = tuple(sorted({*old.via, via} - {""}))
    answer.outcome = outcome(old.status, old.reason or reason, old.tier, old.age, vias)
    others = tuple(header for header in answer.trailers if header not in old.trailers)
    answer.trailers = others + answer.outcome.trailers
    return answer


def with_distance(answer: Answer, distance: float) -> Answer:
    answer.trailers += ((_DISTANCE, b"%.6g" % distance),)
    return answer


def distance_of(answer: Answer) -> float:
    return float(dict(answer.trailers).get(_DISTANCE, 0))


async def settled(answer: Answer | Awaitable[Answer]) -> Answer:
    """An answer, whether it was given at once or must be waited for."""
    return answer if isinstance(answer, Answer) else await answer
