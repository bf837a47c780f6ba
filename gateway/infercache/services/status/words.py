"""Formats reasons, names and figures for a person to read."""

import math

from infercache.protocol.outcome import Reason

_REASONS: dict[str, str] = {
    Reason.NOT_ENABLED: "No rule caches this model",
    Reason.UNKNOWN_MODEL: "The upstream does not list the model",
    Reason.UNKNOWN_VERSION: "The upstream does not list the version asked for",
    Reason.CONFIG_UNAVAILABLE: "The upstream refuses to show the model's config",
    Reason.DECOUPLED: "The model streams its answers",
    Reason.SEQUENCE: "The answer depends on earlier calls in a sequence",
    Reason.REPLICAS_DIFFER: "The replicas disagree, as in a rollout",
    Reason.NONDETERMINISTIC: "The model gave different answers to one request",
    Reason.SHADOW: "On trial: every call is forwarded and compared",
    Reason.SHARED_MEMORY: "A tensor was in shared memory",
    Reason.UNKNOWN_FIELD: "A message had a field that the gateway does not know",
    Reason.INVALID_REQUEST: "The request was malformed",
    Reason.NO_STORE: "The caller asked to skip the cache",
    Reason.SAMPLED: "The call sampled, with no seed",
    Reason.STREAM: "The call asked for a stream",
    Reason.EXTERNAL_STATE: "The call depended on something outside its body",
    Reason.UNFINISHED: "The answer was empty or cut off, or held an error",
    Reason.ONLY_IF_CACHED: "The caller wanted a cached answer or none",
    Reason.RECHECK: "The caller's credentials were due to meet the upstream's check",
    Reason.ERROR: "The upstream call failed",
    Reason.NO_OUTPUTS: "The response had no outputs",
    Reason.BAD_SHAPE: "An output did not fit its shape",
    Reason.OTHER_VERSION: "Another version of the model answered",
    Reason.UNTRANSLATABLE: "A REST request could not be translated, and was relayed",
    Reason.INEXACT: "Another gateway gave an answer that was not exact",
    Reason.UNCACHEABLE: "The response was a stream, or was for its caller alone",
    Reason.TOO_LARGE: "The request or its answer was too large",
    Reason.TOO_LARGE_TO_NORMALIZE: "The request was too large to normalise",
    Reason.FULL: "The cache had no room",
    Reason.BUSY: "The supervisor was too far behind to store the answer",
    Reason.NOT_A_BATCH: "The request or its answer could not be cut into rows",
    Reason.BATCH_TOO_LARGE: "The batch was too large for the model, or to cut into rows",
    Reason.ROWS_DIFFER: "The rows' answers did not fit together, as with padding",
    Reason.ROWS_DEPEND: "The model's rows depend on each other",
    Reason.STEPS_UNSUPPORTED: "Only Triton can run this call of the ensemble",
    Reason.STEP_FAILED: "A step failed, so the whole ensemble was asked",
    Reason.RETIRED: "The model was purged or reloaded during the call",
    Reason.OFFLINE: "The gateway is offline, and the answer was not recorded",
    Reason.OVERLOADED: "Too many misses were waiting for the upstream",
    Reason.ABANDONED: "The caller cancelled or ran out of time",
}


def explained(reason: str, is_turned_off: bool) -> str:
    """Returns a reason as a sentence, or unchanged if the reason is unknown.

    `is_turned_off` says whether the model's rule has `cache: false`.
    """
    if is_turned_off and reason == Reason.NOT_ENABLED:
        return "Its rule turns caching off"
    return _REASONS.get(reason, reason)


def summary(problems: int) -> str:
    """Describes the health of a gateway that has this many problems."""
    return f"{problems:,} problem{'s' * (problems > 1)}" if problems else "Healthy"


def percent(ratio: float) -> str:
    return "\N{EN DASH}" if math.isnan(ratio) else f"{ratio:.1%}"
