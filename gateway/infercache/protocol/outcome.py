"""What became of an inference, in words that replies, metrics and logs all share."""

from collections.abc import Coroutine
from copy import copy
from enum import StrEnum
from typing import Any

from infercache.protocol.status import Reply


class Status(StrEnum):
    """Where the answer came from."""

    HIT = "hit"
    MISS = "miss"
    COALESCED = "coalesced"
    BYPASS = "bypass"
    STALE = "stale"
    PARTIAL = "partial"
    SIMILAR = "similar"


class Reason(StrEnum):
    """Why a call was bypassed, or its answer not stored."""

    NOT_ENABLED = "not-enabled"
    UNKNOWN_MODEL = "unknown-model"
    UNKNOWN_VERSION = "unknown-version"
    CONFIG_UNAVAILABLE = "config-unavailable"
    DECOUPLED = "decoupled"
    SEQUENCE = "sequence"
    REPLICAS_DIFFER = "replicas-differ"
    NONDETERMINISTIC = "nondeterministic"
    SHADOW = "shadow"
    SHARED_MEMORY = "shared-memory"
    UNKNOWN_FIELD = "unknown-field"
    INVALID_REQUEST = "invalid-request"
    UNTRANSLATABLE = "untranslatable"
    NO_STORE = "no-store"
    ONLY_IF_CACHED = "only-if-cached"
    RECHECK = "recheck"
    ERROR = "error"
    NO_OUTPUTS = "no-outputs"
    BAD_SHAPE = "bad-shape"
    OTHER_VERSION = "other-version"
    INEXACT = "inexact"
    UNCACHEABLE = "uncacheable"
    TOO_LARGE = "too-large"
    TOO_LARGE_TO_NORMALIZE = "too-large-to-normalize"
    FULL = "full"
    NOT_A_BATCH = "not-a-batch"
    BATCH_TOO_LARGE = "batch-too-large"
    ROWS_DIFFER = "rows-differ"
    ROWS_DEPEND = "rows-depend"
    STEPS_UNSUPPORTED = "steps-unsupported"
    STEP_FAILED = "step-failed"
    RETIRED = "retired"
    OFFLINE = "offline"
    OVERLOADED = "overloaded"
    ABANDONED = "abandoned"


class Outcome(Reply):
    """A reply, with what the cache did to get it. Front ends render it, and it is counted once."""

    tier: str = ""
    age: int | None = None
    via: tuple[str, ...] = ()
    """Which of `normalize`, `rows` and `steps` shaped it."""
    answers_saved: int = 0
    seconds_saved: float = 0.0
    """By the costs that they were stored with."""
    distance: float | None = None
    """Of a `similar` answer: how far its farthest neighbour was."""
    rows_hit: int | None = None
    would_match: bool | None = None
    """Under shadow, if the call would have hit: whether the stored answer was right."""
    lookup_seconds: float = 0.0
    insert_seconds: float = 0.0

    def __init__(
        self, body: bytes = b"", status: Status = Status.MISS, reason: Reason | None = None
    ) -> None:
        super().__init__(body)
        self.status = status
        self.reason = reason

    @staticmethod
    def of(reply: Reply, status: Status, reason: Reason | None = None) -> "Outcome":
        """Labels a reply. One that steps or another gateway have labelled keeps what it says."""
        if isinstance(reply, Outcome):
            outcome = copy(reply)
            outcome.status = status if reply.status is Status.MISS else reply.status
            outcome.reason = reply.reason or reason
            return outcome
        outcome = Outcome(reply.body, status, reason)
        outcome.trailers, outcome.initial = reply.trailers, reply.initial
        outcome.code, outcome.message = reply.code, reply.message
        outcome.verbatim = reply.verbatim
        return outcome

    def is_exact(self, by_rows: bool = False) -> bool:
        """Whether it may be stored as the model's own answer: whole, or else as rows."""
        allowed = {"steps", "rows"} if by_rows else {"steps"}
        return self.status not in (Status.STALE, Status.SIMILAR) and set(self.via) <= allowed


Pending = Coroutine[Any, Any, Outcome]


async def settled(outcome: Outcome | Pending) -> Outcome:
    """An outcome, whether it was given at once or must be waited for."""
    return outcome if isinstance(outcome, Outcome) else await outcome
