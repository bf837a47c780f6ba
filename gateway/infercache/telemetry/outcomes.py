"""The words for what became of a call: the same in code, trailers, metrics and logs."""

import sys
from enum import StrEnum


class Status(StrEnum):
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
    NO_STORE = "no-store"
    ONLY_IF_CACHED = "only-if-cached"
    ERROR = "error"
    NO_OUTPUTS = "no-outputs"
    BAD_SHAPE = "bad-shape"
    OTHER_VERSION = "other-version"
    TOO_LARGE = "too-large"
    FULL = "full"
    NOT_A_BATCH = "not-a-batch"
    BATCH_TOO_LARGE = "batch-too-large"
    ROWS_DIFFER = "rows-differ"
    ROWS_DEPEND = "rows-depend"
    STEPS_UNSUPPORTED = "steps-unsupported"
    STEP_FAILED = "step-failed"
    RETIRED = "retired"
    OVERLOADED = "overloaded"
    ABANDONED = "abandoned"


class Cause(StrEnum):
    """Why a model's answers were retired."""

    PURGE = "purge"
    LOAD = "load"
    RELOAD = "reload"
    VERIFICATION = "verification"
    ROLLOUT = "rollout"
    COOL_OFF = "cool-off"


class Verdict(StrEnum):
    """What verifying a hit showed."""

    SAME = "same"
    CHANGED = "changed"
    NONDETERMINISTIC = "nondeterministic"
    REPLICAS_DIFFER = "replicas-differ"
    ROWS_DEPEND = "rows-depend"
    INCONCLUSIVE = "inconclusive"


def label_of(status: Status, reason: Reason | None = None) -> str:
    """One interned string for the pair, because nothing is quicker to count under."""
    return sys.intern(f"{status} {reason or ''}")


def split_label(label: str) -> tuple[str, str]:
    status, _, reason = label.partition(" ")
    return status, reason
