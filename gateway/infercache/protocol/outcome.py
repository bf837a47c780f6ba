"""What became of an inference, in words that replies, metrics and logs all share."""

from collections.abc import Coroutine
from copy import copy
from enum import StrEnum
from typing import Any

from infercache.protocol.status import Reply


class Status(StrEnum):
    """Where a call's answer came from."""

    HIT = "hit"
    """The cache held it."""
    MISS = "miss"
    """The cache did not, so the upstream was asked."""
    COALESCED = "coalesced"
    """An identical call was already asking the upstream."""
    BYPASS = "bypass"
    """The upstream was asked, and the cache was not."""
    STALE = "stale"
    """The cache held an expired answer, which the rule allows."""
    PARTIAL = "partial"
    """The cache held some of its rows or steps."""
    SIMILAR = "similar"
    """The cache held the answer to a nearby request."""


class Reason(StrEnum):
    """Why a call was bypassed, its answer was not stored, or part of its rule did not apply."""

    # The model is not cached.
    NOT_ENABLED = "not-enabled"
    """No rule caches the model."""
    UNKNOWN_MODEL = "unknown-model"
    """The upstream does not list the model, or one of its steps."""
    UNKNOWN_VERSION = "unknown-version"
    """The upstream does not list the version that the request asks for."""
    CONFIG_UNAVAILABLE = "config-unavailable"
    """The upstream refuses the model's config, which alone shows whether it is stateful."""
    DECOUPLED = "decoupled"
    """The model gives any number of replies to one request."""
    SEQUENCE = "sequence"
    """The model keeps state between requests, or the request belongs to a sequence."""
    REPLICAS_DIFFER = "replicas-differ"
    """The replicas have different versions, configs or answers, as in a rollout."""
    NONDETERMINISTIC = "nondeterministic"
    """Verification got different answers to one request."""
    SHADOW = "shadow"
    """The rule only counts what would have hit."""

    # The request is not cached.
    SHARED_MEMORY = "shared-memory"
    """A tensor is in shared memory, which the gateway cannot read."""
    UNKNOWN_FIELD = "unknown-field"
    """The request or the reply has a protobuf field that the gateway does not know."""
    INVALID_REQUEST = "invalid-request"
    """The request is malformed, or servers differ on what it means."""
    UNTRANSLATABLE = "untranslatable"
    """A REST inference was to be sent as gRPC, but has no single meaning there."""
    SAMPLED = "sampled"
    """A chat call has no `temperature: 0` or `seed`, and the rule does not say `sampled`."""
    STREAM = "stream"
    """The call is on a stream or asks for one, and the model's streams are not cached."""
    EXTERNAL_STATE = "external-state"
    """A chat call depends on something outside its body, such as a remote image."""
    NO_STORE = "no-store"
    """The caller sent `cache-control: no-store`."""

    # The upstream was not asked, or was asked although an answer was stored.
    ONLY_IF_CACHED = "only-if-cached"
    """The answer was not cached, and the caller forbade asking the upstream."""
    OFFLINE = "offline"
    """The answer was not recorded, and the gateway has no upstream."""
    OVERLOADED = "overloaded"
    """Too many misses were already waiting for the upstream."""
    ABANDONED = "abandoned"
    """The caller cancelled or timed out. Only metrics and the access log show this."""
    RECHECK = "recheck"
    """The caller's credentials were due to meet the upstream's check."""

    # The reply was not stored.
    ERROR = "error"
    """The reply is an error or a redirect."""
    UNFINISHED = "unfinished"
    """A chat answer is empty, was cut short, or holds an error."""
    NO_OUTPUTS = "no-outputs"
    """The reply is OK, but has no outputs."""
    BAD_SHAPE = "bad-shape"
    """An output contradicts its shape, or has an unknown datatype."""
    OTHER_VERSION = "other-version"
    """The reply is from another version of the model than the key is for."""
    INEXACT = "inexact"
    """A step, or a gateway further upstream, gave a stale, similar or otherwise loose answer."""
    UNCACHEABLE = "uncacheable"
    """The reply is for its own caller alone: its headers say so, or it quotes the call."""
    TOO_LARGE = "too-large"
    """The request is too large to be read, or the reply to be stored."""
    FULL = "full"
    """No tier had room for the reply."""
    BUSY = "busy"
    """The supervisor was too far behind to store the reply in time."""
    RETIRED = "retired"
    """The model was purged, reloaded or suspended during the call."""

    # Rows, steps or normalising did not apply.
    NOT_A_BATCH = "not-a-batch"
    """The request, or the model's replies to such requests, have no rows."""
    BATCH_TOO_LARGE = "batch-too-large"
    """The batch has more rows than the model takes, or is too large to cut."""
    ROWS_DIFFER = "rows-differ"
    """The rows' answers do not fit together, as when they are padded to different lengths."""
    ROWS_DEPEND = "rows-depend"
    """Verification found that a row's answer depends on the rest of its batch."""
    STEPS_UNSUPPORTED = "steps-unsupported"
    """The gateway cannot run the ensemble's steps for this request just as Triton would."""
    STEP_FAILED = "step-failed"
    """A step failed, so the ensemble was asked, to get Triton's own error."""
    TOO_LARGE_TO_NORMALIZE = "too-large-to-normalize"
    """The request was keyed as it came, as rewriting it would have taken too long."""


class Outcome(Reply):
    """A reply, with what the cache did to get it. Front ends render it, and it is counted once."""

    head: bytes = b""
    """The header lines that go with `body`, in an answer that an HTTP API has put together."""
    pieces: list[bytes | memoryview] | None = None
    """Stands in for a `body` that would be slow to join. Only a call that `streams` gets it."""
    may_compress: bool = False
    """Whether the server compressed that answer, so its caller should get it compressed too."""
    tier: str = ""
    age: int | None = None
    via: tuple[str, ...] = ()
    """Which of `normalize`, `rows` and `steps` shaped it."""
    tokens: int = 0
    """The tokens that an engine took to make it, if it was put together from a stored answer."""
    answers_saved: int = 0
    """How many of its answers came from the cache; or under shadow, how many would have."""
    seconds_saved: float = 0.0
    """The model time that cached answers saved, by the costs that they were stored with."""
    distance: float | None = None
    """Of a `similar` answer: how far its farthest neighbour was."""
    rows_hit: int | None = None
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
        """Labels a reply. Labels that steps or another gateway have given it are kept."""
        if isinstance(reply, Outcome):
            outcome = copy(reply)
            outcome.status = status if reply.status is Status.MISS else reply.status
            outcome.reason = reply.reason or reason
            return outcome
        outcome = Outcome(reply.body, status, reason)
        outcome.trailers, outcome.initial = reply.trailers, reply.initial
        outcome.code, outcome.message = reply.code, reply.message
        outcome.http = reply.http
        return outcome

    def is_exact(self, by_rows: bool = False) -> bool:
        """Whether the reply may be stored as the model's own answer: whole, or else as rows."""
        allowed = {"steps", "rows"} if by_rows else {"steps"}
        return self.status not in (Status.STALE, Status.SIMILAR) and set(self.via) <= allowed


Pending = Coroutine[Any, Any, Outcome]


async def settled(outcome: Outcome | Pending) -> Outcome:
    """Returns an outcome, waiting for it if it is pending."""
    return outcome if isinstance(outcome, Outcome) else await outcome
